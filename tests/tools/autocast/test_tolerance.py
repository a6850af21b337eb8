"""No conversion is written beyond its tolerance, and little stays FP32 to meet it."""

import math
import re

import numpy as np
import onnx
import pytest

import jst
from jst.tools.autocast.tolerance import MOST_TRIALS, nodes_to_raise
from tests.tools.autocast.helpers import LOW, build, converted, fp32_nodes, run, uniform
from tests.tools.autocast.test_command import CANCELS, invoke

CUSTOM = ', "my": 1'


def autocast(model, folder, data=None, **options):
    output = folder / "low.onnx"
    return jst.autocast_model(model, output, data=data, options=jst.AutocastOptions(**options))


@pytest.mark.parametrize("low", LOW)
@pytest.mark.parametrize("data", [None, uniform(1, 4), uniform(100, 4)])
def test_by_default_only_the_nodes_where_the_error_enters_stay(low, data):
    result = converted(build(CANCELS, big=[400.1]), low_precision_type=low, calibration_data=data)
    assert fp32_nodes(result) == {"up", "down"}


def test_the_in_memory_entry_is_held_to_the_tolerance_too():
    model = build(CANCELS, big=[400.1])
    assert fp32_nodes(converted(model, entry=jst.convert_to_f16)) == {"up", "down"}
    assert not fp32_nodes(jst.convert_to_f16(model, tolerance=1))


def test_the_error_shows_rounding_that_a_cpu_skips(tmp_path):
    result = autocast(build(CANCELS, big=[400.1]), tmp_path, uniform(20, 4), tolerance=1)
    assert not result.fp32_nodes and 0.03 < result.accuracy.error < 0.3


def test_an_overflow_stays_fp32_and_says_why(tmp_path):
    model = build("(float[1] x) => (float[1] y) { s = Mul(x, x) r = Sqrt(s) y = Neg(r) }")
    result = autocast(model, tmp_path, np.float32([1000]), data_max=math.inf)
    why = "the tolerance 0.01 needs it: in fp16 the error was inf"
    assert result.fp32_nodes == {"s": why, "r": why} and result.accuracy.error == 0


def test_a_small_column_is_judged_by_its_own_size():
    text = """(float[1,1] x) => (float[1,2] y) { up = Add(x, big) down = Sub(up, big)
        price = Mul(x, big) y = Concat<axis=1>(price, down) }"""
    result = converted(build(text, big=[400.1]), calibration_data=uniform(16, 1))
    assert fp32_nodes(result) == {"up", "down"}


def test_labels_beside_accurate_scores_must_agree():
    text = """(float[1,4] x) => (float[1,4] up, int64[1,1] label) {
        up = Add(x, big) label = ArgMax<axis=1>(up) }"""
    model, data = build(text, big=[400.1]), uniform(80, 4)
    result = jst.convert_to_mixed_precision(
        model, "bf16", calibration_data=data, keep_io_types=True
    )
    assert fp32_nodes(result) == {"up"}
    assert all(run(result, {"x": x[None]})["label"] == x.argmax() for x in data)


def test_a_fault_on_a_sample_that_the_first_search_skips_is_found():
    text = """(float[1,2] x) => (float[1,2] y) { a = Mul(x, first) b = Mul(a, a) c = Sqrt(b)
        d = Mul(x, second) e = Mul(d, d) f = Sqrt(e) y = Add(c, f) }"""
    model, data = build(text, first=[1, 0], second=[0, 1]), uniform(100, 2)
    data[80], data[90] = (300, 0), (0, 300)
    result = jst.convert_to_mixed_precision(model, calibration_data=data, data_max=math.inf)
    assert fp32_nodes(result) == {"b", "c", "e", "f"}


def test_a_model_that_gives_nan_below_zero_is_measured_above():
    text = """(float[1,4] x) => (float[1,1] y) { up = Add(x, big) down = Sub(up, big)
        half = Add(down, down) logs = Sqrt(half) sum = ReduceSum(logs) y = Neg(sum) }"""
    model = build(text.replace("[1,4]", "[1,32]"), big=[400.1])
    result = jst.convert_to_mixed_precision(model, "bf16")
    assert {"up", "down"} <= fp32_nodes(result)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [(["--tolerance", 1e-6], "--keep-io-types"), (["-ni", "up"], "include fewer")],
)
def test_a_refusal_writes_nothing_and_names_a_tolerance_that_works(tmp_path, words, remedy):
    path = tmp_path / "model.onnx"
    onnx.save(build(CANCELS, big=[400.1]), path)
    refused = invoke(path, *words)
    message = " ".join(refused.stderr.split())
    assert refused.exit_code == 1 and remedy in message and list(tmp_path.iterdir()) == [path]
    enough = float(re.search(r"--tolerance (\S+) would accept", message)[1])
    assert invoke(path, *words, "--tolerance", enough / 1.2).exit_code == 1
    assert invoke(path, *words, "--tolerance", enough).exit_code == 0


def test_inputs_that_overflow_are_refused(tmp_path):
    model, data = build("(float[1] x) => (float[1] y) { y = Sqrt(x) }"), np.float32([1e6])
    with pytest.raises(jst.ModelError, match=r"add --keep-io-types\. --tolerance inf would"):
        autocast(model, tmp_path, data)
    assert autocast(model, tmp_path, data, keep_io_types=True).accuracy.error == 0


@pytest.mark.parametrize("last", ["float[1,64] y", "int8[1,64] q"])
def test_a_quantized_model_is_held_to_its_own_jumps(tmp_path, last):
    text = f"""(float[1,64] x) => ({last}) {{ up = Add(x, big) down = Sub(up, big) a = Sin(down)
        q = QuantizeLinear(a, s, z) y = DequantizeLinear(q, s, z) }}"""
    model, data = build(text, 19, big=[400.1], s=0.05, z=np.int8(0)), uniform(64, 64)
    result = autocast(model, tmp_path, data, low_precision_type="bf16")
    step = 1 / round(math.sin(1) / 0.05)
    assert result.tolerance == pytest.approx(0.05 + step) and result.accuracy.error < 1.2 * step
    assert {"up", "down"} <= set(result.fp32_nodes)


def test_a_fine_quantizer_excuses_no_cancellation(tmp_path):
    text = """(float[1,64] x) => (float[1,64] y) { up = Add(x, big)
        q = QuantizeLinear(up, s, z) d = DequantizeLinear(q, s, z) y = Sub(d, big) }"""
    model = build(text, 21, big=[400.1], s=0.01, z=np.uint16(0))
    result = autocast(model, tmp_path, uniform(16, 64), low_precision_type="bf16")
    assert result.tolerance == pytest.approx(0.06, abs=1e-3) and result.accuracy.error < 0.02


def test_the_parts_on_either_side_of_an_unknown_operator_are_measured(tmp_path):
    text = """(float[4] x) => (float[4] y) <float[4] b> { a = Add(x, big) c = Sub(a, big)
        n = Neg(c) b = my.Op(n) d = Add(b, big) e = Sub(d, big) y = Sin(e) }"""
    result = autocast(build(text, 18, CUSTOM, big=[400.1]), tmp_path)
    assert result.low_nodes == ["n", "y"] and result.accuracy is None


def test_what_cannot_be_measured_behind_an_unknown_operator_stays(tmp_path):
    text = """(float[4] x) => (float[4] y) <float[] b> {
        a = Neg(x) b = my.Op(a) y = Cos(b) }"""
    result = autocast(build(text, 18, CUSTOM), tmp_path)
    assert result.low_nodes == ["a"] and "cannot be measured" in result.fp32_nodes["y"]


@pytest.mark.parametrize(
    "culprits",
    [{8000, 8001}, {*range(3, 20_000, 50), *range(4, 20_000, 50)}],
    ids=["once", "often"],
)
def test_few_trials_find_the_culprits_in_a_long_graph(culprits):
    kinds, trials = {str(i): i % 50 for i in range(20_000)}, []
    culprits = set(map(str, culprits))

    def error(low):
        trials.append(len(low))
        return len(culprits.intersection(low))

    raised = nodes_to_raise(kinds, error, 0.5)
    assert culprits <= set(raised) and len(raised) <= 2 * len(culprits)
    assert len(trials) <= MOST_TRIALS + 1
