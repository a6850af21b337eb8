import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.tools.autocast.helpers import (
    FP16,
    FP32,
    LOW,
    build,
    converted,
    fp32_nodes,
    input_types,
    nodes,
    run,
    tensor_types,
    uniform,
    weights,
)

both_interfaces = pytest.mark.parametrize("keep", [True, False])


def io_types(model):
    return [v.type.tensor_type.elem_type for v in (*model.graph.input, *model.graph.output)]


@both_interfaces
@pytest.mark.parametrize("low", LOW)
def test_a_cast_chain_that_produces_an_output(keep, low):
    model = build("(float[4] x) => (float[4] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }")
    result = converted(model, keep_io_types=keep, low_precision_type=low)
    assert [(n.op_type, *n.input, *n.output) for n in nodes(result)] == [("Cast", "x", "y")]
    assert io_types(result) == [FP32 if keep else LOW[low]] * 2


@both_interfaces
@pytest.mark.parametrize("excluded", [[], ["f"], ["z"], ["f", "z"]])
def test_an_existing_cast_to_fp32_agrees_with_its_declaration(keep, excluded):
    model = build(
        "(int64[3] i) => (float[3] y, float[3] z) <float[3] f> {"
        " n = Neg(i) f = Cast<to=1>(n) z = Sin(f) y = Cast<to=1>(n) }"
    )
    result = converted(model, {"i": [1, 2, 300]}, keep_io_types=keep, nodes_to_exclude=excluded)
    types = tensor_types(result)
    assert all(types[cast.output[0]] == cast.attribute[0].i for cast in nodes(result, "Cast"))
    assert input_types(result, "n") == [TensorProto.INT64]


def test_integers_reach_an_fp32_node_unrounded():
    model = build("(int64[1] i) => (float[1] y) { f = Cast<to=1>(i) y = Neg(f) }")
    converted(model, {"i": [4097]}, keep_io_types=True, nodes_to_exclude=["y"], within=1e-9)


def test_a_cast_to_integers_reads_fp32_unrounded():
    model = build("(float[1] x) => (int64[1] y) { n = Neg(x) y = Cast<to=7>(n) }")
    converted(model, {"x": [300.99]}, keep_io_types=True, nodes_to_exclude=["n"])


def test_boundary_casts_are_shared_and_come_first():
    model = build(
        "(float[N,4] x, bool[1] c) => (float[N,4] a, float[N,4] y) {"
        " a = Relu(x) b = Sin(x) d = Where(c, a, b) e = Cos(a) y = Add(d, e) }"
    )
    result = converted(model, keep_io_types=True, nodes_to_exclude=["e"])
    assert result.graph.input == model.graph.input and result.graph.output == model.graph.output
    assert nodes(result)[0].op_type == "Cast"
    assert len(nodes(result, "Cast")) == 4  # x down, a up for both readers, e down, y up


@both_interfaces
def test_adjacent_fp32_nodes_share_an_fp32_tensor(keep):
    model = build(
        "(float[4] x) => (float[4] a, float[4] y) {"
        " a = Add(x, w) h = Cast<to=10>(a) f = Cast<to=1>(h) y = Sub(f, w) }",
        w=[400],
    )
    plain = build(
        "(float[4] x) => (float[4] a, float[4] y) { a = Add(x, w) y = Identity(x) }", w=[400]
    )
    result = converted(
        model, keep_io_types=keep, nodes_to_exclude=["a", "y"], tolerance=0.3, within=0.3
    )
    add, sub = nodes(result, "Add")[0], nodes(result, "Sub")[0]
    assert sub.input[0] == add.output[0]
    assert io_types(result) == [FP32 if keep else FP16] * 3
    feed = {"x": uniform(4)}
    np.testing.assert_allclose(run(result, feed)["y"], run(plain, feed)["y"], atol=1e-3)


@both_interfaces
def test_outputs_that_are_inputs_or_weights(keep):
    model = build(
        "(float[2] x) => (float[2] x, float[2] w, float[2] y) { y = Add(x, w) }", w=[0.1, 2]
    )
    assert io_types(converted(model, keep_io_types=keep)) == [FP32 if keep else FP16] * 4


SHARED = "(float[4] x) => (float[4] y) { a = Mul(x, w) b = Add(a, w) c = Sub(b, w) y = Mul(c, w) }"


def test_weights_are_converted_offline_and_keep_their_names():
    result = converted(build(SHARED, w=uniform(4)))
    assert not nodes(result, "Cast")
    assert {name: array.dtype for name, array in weights(result).items()} == {"w": np.float16}


def test_mixed_readers_get_two_copies():
    result = converted(build(SHARED, w=uniform(4)), nodes_to_exclude=["b", "c"])
    assert sorted(array.dtype.name for array in weights(result).values()) == ["float16", "float32"]
    np.testing.assert_array_equal(weights(result)["w"], uniform(4))


@pytest.mark.parametrize(("limit", "casts"), [(16, 0), (15, 1)])
def test_large_weights_get_one_runtime_cast(limit, casts):
    result = converted(build(SHARED, w=uniform(4)), init_conversion_max_bytes=limit)
    assert len(nodes(result, "Cast")) == casts
    assert weights(result)["w"].dtype == (np.float32 if casts else np.float16)


def test_constants_take_the_type_of_each_reader():
    body = SHARED.replace("{", "{ w = Constant<value = float[1] {0.3}>()")
    result = converted(build(body), nodes_to_exclude=["y"], keep_io_types=True)
    constants = {node.output[0] for node in nodes(result, "Constant")}
    assert len(constants) == 2
    assert not constants & {cast.input[0] for cast in nodes(result, "Cast")}


def test_generated_tensors_need_no_cast():
    model = build(
        "(float[4] x) => (float[4] y) { s = Shape(x) z = ConstantOfShape(s) y = Max(x, z) }"
    )
    assert not nodes(converted(model), "Cast")


@pytest.mark.parametrize(("excluded", "casts"), [([], 0), (["y"], 3)])
def test_a_cast_of_stored_weights_stays_until_it_is_idle(excluded, casts):
    model = build(
        "(float[4] x) => (float[4] y) { f = Cast<to=1>(w) y = Mul(x, f) }", w=np.float16([0.3])
    )
    result = converted(model, nodes_to_exclude=excluded)
    assert len(nodes(result, "Cast")) == casts
    assert [array.dtype for array in weights(result).values()] == [np.float16]


def test_fp16_weights_stay_finite_and_keep_their_sign(caplog):
    stored = [1e6, -1e6, 1e-10, -1e-10, 0, 0.5]
    model = build(
        "(float[6] x) => (float[6] y) { a = Max(x, w) y = Min(a, v) }", w=stored, v=stored
    )
    result = converted(model, nodes_to_include=[".*"], within=1, tolerance=math.inf)
    expected = [65504, -65504, 2.0**-24, -(2.0**-24), 0, 0.5]
    assert run(result, {"x": np.zeros(6)})["y"].tolist() == expected
    assert (caplog.text.count("too large"), caplog.text.count("too small")) == (1, 1)


def test_bf16_weights_only_round(caplog):
    stored = np.float32([1e6, -1e-10, 1.01171875, 0.3])
    result = converted(
        build(SHARED, w=stored),
        low_precision_type="bf16",
        nodes_to_include=[".*"],
        tolerance=math.inf,
    )
    assert weights(result)["w"].tobytes() == stored.astype(ml_dtypes.bfloat16).tobytes()
    assert not caplog.text


@both_interfaces
@pytest.mark.parametrize(
    ("first", "second"), [("fp16", "fp16"), ("bf16", "bf16"), ("fp16", "bf16"), ("bf16", "fp16")]
)
def test_converting_a_converted_model(keep, first, second):
    options = {"keep_io_types": keep, "nodes_to_exclude": ["b$"], "data_max": math.inf}
    once = converted(build(SHARED, w=uniform(4)), low_precision_type=first, **options)
    twice = converted(once, low_precision_type=second, within=0.05, **options)
    assert fp32_nodes(twice) == {"b"} and io_types(twice) == io_types(once)
    if first == second:
        assert len(nodes(twice)) == len(nodes(once))
        feed = {"x": uniform(4)}
        np.testing.assert_array_equal(run(twice, feed)["y"], run(once, feed)["y"])


def test_sequences_keep_their_type():
    model = build(
        "(float[4] x) => (float[4] y) { a = Sin(x) s = SequenceConstruct(a, x)"
        " b = SequenceAt(s, i) y = Cos(b) }",
        i=np.int64(0),
    )
    assert fp32_nodes(converted(model)) == {"b"}


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_with_random_choices(seed):
    rng = np.random.default_rng(seed)
    names, lines = ["x", "w"], []
    forms = ["Sin({a})", "Add({a}, {b})", "Max({a}, {b}, w)", "Cast<to=1>({a})", "Identity({a})"]
    for index in range(10):
        lines.append(
            f"t{index} = " + rng.choice(forms).format(a=rng.choice(names), b=rng.choice(names))
        )
        names.append(f"t{index}")
    outputs = ", ".join(f"float[4] {name}" for name in rng.choice(names, 4, replace=False))
    converted(
        build(f"(float[4] x) => ({outputs}) {{ {' '.join(lines)} }}", w=uniform(4, seed=9)),
        nodes_to_exclude=[name for name in names[2:] if rng.random() < 0.4],
        keep_io_types=bool(seed % 2),
        init_conversion_max_bytes=None if seed % 3 else 0,
        within=1e-2,
    )
