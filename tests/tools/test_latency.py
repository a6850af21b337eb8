import random
from dataclasses import replace

import numpy as np
import onnx
import pytest

import jst
from jst.autotune.objective import Point, stage_of
from jst.autotune.store import PatternCache
from jst.data.samples import random_samples
from jst.graph.io import check_model, input_specs, load_model, to_proto
from jst.graph.nodes import all_values
from jst.graph.regions import Region, RegionError, RegionPattern, Wiring, find_regions
from jst.tools.latency import objective
from jst.tools.latency.insert import Inserter
from jst.tools.latency.objective import choose_parent, mutate
from jst.tools.latency.points import Edge, EligibleEdges, imported_tensors, read
from jst.tools.ranges import Range
from tests.autotune.helpers import images, leaves, model_of, residual_net
from tests.graph.helpers import normal, ops, parse, run_plain

OPTIONS = jst.AutotuneOptions(
    objective="latency", schemes_per_region=5, warmup_runs=0, timing_runs=1
)


def sites_of(model, small=()):
    computed = (v.name for v in all_values(model.graph) if not v.is_initializer())
    return EligibleEdges({name: Range(-1, 1, (7,) if name in small else (8,)) for name in computed})


def all_edges(model):
    return [Edge(node, slot) for node in model.graph for slot in range(len(node.inputs))]


def named(edges):
    return {f"{read(edge).name}>{edge.node.op_type}" for edge in edges}


def quantized(proto, choose=lambda _: True, **changes):
    model = load_model(proto)
    samples = random_samples(input_specs(model), 4)
    inserter = Inserter(model, samples, replace(OPTIONS, **changes))
    edges = filter(inserter.eligible.eligible, all_edges(inserter.model))
    result = inserter.build(set(filter(choose, edges)))
    check_model(result)
    return result, samples[0]


def test_eligible_edges():
    body = """a = Conv(x, k, z) b = BatchNormalization(a, z, z, z, z) c = Relu(b)
        d = Resize(c, z, z) e = Transpose(d)
        f = MatMul(e, z) g = Add(f, k) h = Exp(g) y = Relu(h)"""
    model = model_of(body, k=1.0)
    eligible = filter(sites_of(model, small=["h"]).eligible, all_edges(model))
    assert named(eligible) == {"x>Conv", "c>Resize", "e>MatMul", "f>Add", "g>Exp"}


def test_integers_are_not_quantized():
    text = "g (int64[16] n) => (float[16] y) { m = Add(n, n) f = Cast<to=1>(m) y = Exp(f) }"
    assert ops(quantized(parse(text))[0]) == [
        *("Add", "Cast", "QuantizeLinear", "DequantizeLinear", "Exp")
    ]


def test_a_point_follows_a_swapped_operand():
    model = model_of("a = Exp(x) b = Add(a, z) c = Exp(b) y = Add(z, c)")
    wiring, eligible = Wiring(model.graph), sites_of(model)
    first, second, other = (Region(wiring, nodes) for nodes in ([0, 1], [2, 3], [1, 2]))
    pattern = RegionPattern.of(first)
    chosen = [named(eligible.of(pattern.match(r))[Point("input", 1, 1)]) for r in (first, second)]
    assert chosen == [{"a>Add"}, {"c>Add"}]
    with pytest.raises(RegionError):
        pattern.match(other)


def test_later_regions_and_parents_override():
    model = model_of("a = Exp(x) b = Sin(a) c = Cos(a) y = Add(b, c)")
    wiring, eligible = Wiring(model.graph), sites_of(model)
    first, rest = Region(wiring, [0]), Region(wiring, [1, 2, 3])
    regions = [first, rest, Region(wiring, children=[first, rest])]
    regions.append(Region(wiring, children=[first, rest], root=True))
    head, tail, parent, whole = (stage_of(RegionPattern.of(r), [r]) for r in regions)
    plan = {head: {Point("output", 0, 0)}}
    assert named(eligible.select(plan)) == {"a>Sin", "a>Cos"}
    plan[tail] = {Point("input", 0, 0)}
    assert named(eligible.select(plan)) == {"a>Sin"}
    plan[parent] = {Point("child", 1, 0)}
    assert named(eligible.select(plan)) == {"a>Sin", "a>Cos"}
    assert named(eligible.select({whole: set(eligible.of(whole.matches[0])), tail: set()})) == {
        "x>Exp"
    }


@pytest.mark.parametrize(("readers", "pairs"), [("Sin Cos Exp", 1), ("Sin Cos", 2)])
def test_only_all_readers_share_a_pair(readers, pairs):
    text = "g (float[8] x) => (float[8] y) { a = Sin(x) b = Cos(x) c = Exp(x) y = Sum(a, b, c) }"
    model, _ = quantized(parse(text), lambda edge: edge.node.op_type in readers.split())
    assert ops(model).count("QuantizeLinear") == pairs


@pytest.mark.parametrize(
    ("call", "x", "w", "axis"),
    [
        ("Conv", "1,2,4,4", (3, 2, 3, 3), 0),
        ("ConvTranspose", "1,2,4,4", (2, 3, 3, 3), 1),
        ("Gemm<transB=1>", "1,8", (3, 8), 0),
        ("Gemm", "1,8", (8, 3), 1),
        ("MatMul", "1,8", (8, 3), 1),
    ],
)
@pytest.mark.parametrize(("quant_type", "error"), [("int8", 0.04), ("fp8", 0.15)])
def test_weights_get_a_scale_per_output_channel(call, x, w, axis, quant_type, error):
    spread = np.moveaxis(np.moveaxis(normal(*w), axis, -1) * np.float32([1, 1e2, 1e4]), -1, axis)
    y = ",".join("?" * len(w))
    proto = parse(f"g (float[{x}] x) => (float[{y}] y) {{ y = {call}(x, w) }}", 11, w=spread)
    model, sample = quantized(proto, quant_type=quant_type)
    assert "w" not in model.graph.initializers
    wanted, got = (run_plain(each, sample)["y"] for each in (proto, to_proto(model)))
    for channel in range(3):
        size = np.abs(spread.take(channel, axis)).max() * 2
        assert 0 < np.abs(wanted - got)[:, channel].max() < error * size


def test_each_kernel_keeps_its_sum():
    w = normal(6, 4, 3, 3)
    model, _ = quantized(
        parse("g (float[1,4,3,3] x) => (float[1,6,1,1] y) { y = Conv(x, w) }", w=w)
    )
    stored, scale = (model.graph.initializers[f"w/{n}"].const_value for n in ("quantized", "scale"))
    errors = stored.numpy() - w / scale.numpy().reshape(-1, 1, 1, 1)
    assert np.abs(errors).max() < 1 and np.abs(errors.sum(axis=(2, 3))).max() <= 0.501


def test_half_precision_gets_half_scales():
    proto = parse("g (float16[8] x) => (float16[8] y) { y = Mul(x, x) }")
    model, sample = quantized(proto)
    assert model.graph.initializers["x/scale"].dtype.numpy() == np.float16
    np.testing.assert_allclose(run_plain(to_proto(model), sample)["y"], sample["x"] ** 2, atol=0.02)


def test_importing_traces_pairs_back_and_reports_strangers(caplog):
    placed, _ = quantized(residual_net(), lambda edge: edge.node.name == "conv1")
    assert sorted(jst.dequantized_tensors(placed)) == ["r1/QuantizeLinear", "w1/quantized"]
    model = load_model(residual_net())
    assert imported_tensors(placed, model.graph) == {"r1"} and not caplog.text
    block = leaves(find_regions(model.graph))[2]
    scheme = sites_of(model).touching(RegionPattern.of(block).match(block), {"r1"})
    assert scheme == {Point("input", 0, 0), Point("input", 1, 1)}
    assert not imported_tensors(placed, model_of("y = Relu(x)").graph)
    assert "'r1'" in caplog.text


def test_parents_are_fast_and_children_are_near():
    rng, points = random.Random(0), [Point("input", i, 0) for i in range(200)]
    scores = {frozenset([point]): float(point.position) for point in points}
    parents = {min(choose_parent(scores, rng)).position for _ in range(400)}
    assert parents == set(range(20))
    parent = frozenset(points[:9])
    children = [mutate(parent, points, rng) for _ in range(400)]
    changes = {(len(child - parent), len(parent - child)) for child in children}
    assert changes == {(a, b) for a in range(4) for b in range(4)} - {(0, 0)}


@pytest.fixture
def clock(monkeypatch):
    """Replaces time by a function of the number of Q/DQ pairs."""

    def install(milliseconds):
        build = objective.Latency.session

        def session(self, plan):
            made = build(self, plan)
            made.pairs = ops(self.model(plan)).count("QuantizeLinear")
            return made

        monkeypatch.setattr(objective.Latency, "session", session)
        monkeypatch.setattr(objective, "median_ms", lambda made, *_: milliseconds(made.pairs))

    return install


def tune(folder, tolerance, data=images(12), **changes):  # noqa: B008
    options, quantize = replace(OPTIONS, **changes), jst.QuantizeOptions(tolerance=tolerance)
    model = residual_net(batch="N")
    result = jst.autotune_model(model, folder, data=data, options=options, quantize=quantize)
    return result, onnx.load(result.path)


def pairs(proto):
    return sum(node.op_type == "QuantizeLinear" for node in proto.graph.node)


def test_a_faster_placement_wins_and_keeps_its_batch_dimension(tmp_path, clock):
    clock(lambda count: 20.0 - count)
    result, best = tune(tmp_path, tolerance=0.1)
    assert (result.baseline, result.best) == (20, 20 - pairs(best)) and pairs(best) >= 8
    wanted, got = (run_plain(m, {"x": images(12)})["y"] for m in (residual_net(batch="N"), best))
    assert 0 < np.abs(wanted - got).max() <= 0.1 * np.abs(wanted).max()


@pytest.mark.parametrize(("gain", "tolerance"), [(1.019, 0.1), (2, 1e-5)])
def test_a_small_or_inaccurate_gain_leaves_the_float_model(tmp_path, clock, gain, tolerance):
    clock(lambda count: 1 / gain if count else 1.0)
    result, best = tune(tmp_path, tolerance)
    assert result.best == result.baseline and result.trials > 5
    assert best == onnx.load(tmp_path / "baseline.onnx") and not pairs(best)


def test_a_gain_that_does_not_repeat_is_no_win(tmp_path, clock):
    lucky = iter([0.5])
    clock(lambda count: next(lucky, 1.0) if count else 1.0)
    assert not pairs(tune(tmp_path, tolerance=0.1)[1])
    assert "True" not in (tmp_path / "trials.csv").read_text()


def test_failed_trials_do_not_end_the_search(tmp_path, clock):
    def milliseconds(count):
        if count > 2:
            raise jst.ModelError("The provider refuses.")
        return 10.0 - count

    clock(milliseconds)
    assert pairs(tune(tmp_path, tolerance=0.1)[1]) == 2


def test_an_imported_placement_is_tried_first(tmp_path, clock):
    placed, _ = quantized(residual_net(), lambda edge: edge.node.name == "fc")
    onnx.save(to_proto(placed), tmp_path / "placed.onnx")
    clock(lambda count: 1.0 if count == 1 else 2.0)
    _, best = tune(tmp_path, 0.1, qdq_baseline=tmp_path / "placed.onnx", schemes_per_region=1)
    assert [node.input[0] for node in best.graph.node if node.op_type == "QuantizeLinear"] == ["f"]


def test_guessed_scales_never_reach_the_best_model(tmp_path, clock):
    clock(lambda count: 20.0 - count)
    result, best = tune(tmp_path, 0.1, data=None)
    assert not pairs(best) and result.best == 20 - pairs(onnx.load(result.timing_only)) < 20


@pytest.mark.parametrize(
    "outputs", ["float[1,2] y", "float[1,8] wide, int64[1,1] label"], ids=["column", "label"]
)
def test_a_placement_is_held_to_every_measure(tmp_path, clock, outputs):
    """One scale serves a column of 100 and seven of 0.1, which keeps only the overall error low.

    The labels are judged on too few samples for the columns to count.
    """
    last = "y = MatMul(x, pick)"
    if "label" in outputs:
        last = (
            "wide = MatMul(x, eye) small = Slice(wide, one, end, one) label = ArgMax<axis=1>(small)"
        )
    model = parse(
        f"g (float[1,8] x) => ({outputs}) {{ {last} }}",
        pick=np.eye(8, 2, dtype=np.float32),
        eye=np.eye(8, dtype=np.float32),
        one=[1],
        end=[8],
    )
    data = normal(9 if "label" in outputs else 16, 8) * np.float32([100, *[0.1] * 7])
    clock(lambda count: 20.0 - count)
    quantize = jst.QuantizeOptions(tolerance=0.05)
    result = jst.autotune_model(model, tmp_path, data=data, options=OPTIONS, quantize=quantize)
    assert min(each.error for each in result.trade_off if each.cost < 20) < 0.05
    assert not pairs(onnx.load(result.path))


def test_scales_do_not_give_away_the_extremes_of_the_data():
    model = load_model(parse("g (float[8] x) => (float[8] y) { y = Mul(x, x) }"))

    def written(low, high):
        inserter = Inserter(model, [{"x": np.linspace(low, high, 8, dtype=np.float32)}], OPTIONS)
        return to_proto(inserter.build(all_edges(inserter.model)))

    assert written(-3, 87_500) == written(-2.1, 130_000) != written(-3, 132_000)


def test_a_given_cache_adds_to_the_one_in_the_folder(tmp_path, clock):
    clock(lambda count: 20.0 - count)
    path = tmp_path / "autotuner_state_pattern_cache.yaml"
    schemes = [frozenset(Point("input", i, side) for i in range(4)) for side in (0, 1)]
    for scheme, file in zip(schemes, (path, tmp_path / "given.yaml"), strict=True):
        cache = PatternCache("latency")
        cache.add("elsewhere", 4, "", [(scheme, 1.0)])
        cache.save(file)
    tune(tmp_path, 0.1, pattern_cache=tmp_path / "given.yaml")
    assert PatternCache.load(path, "latency").schemes("elsewhere") == schemes[::-1]


def test_real_timing_resumes(tmp_path):
    first, _ = tune(tmp_path, 0.1, data=None)
    state = (tmp_path / "autotuner_state.yaml").read_text()
    assert tune(tmp_path, 0.1, data=None)[0].trials == first.trials > 0
    assert (tmp_path / "autotuner_state.yaml").read_text() == state


def test_an_unknown_provider_is_refused(tmp_path):
    with pytest.raises(jst.JstError, match="no 'abacus' provider"):
        tune(tmp_path, 0.1, providers=["abacus"])
