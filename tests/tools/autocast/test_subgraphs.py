import numpy as np
import pytest

from tests.tools.autocast.helpers import (
    FP16,
    FP32,
    LOW,
    build,
    converted,
    graphs,
    input_types,
    nodes,
)

BRANCHES = """(float[2] x, bool c) => (float[2] y) {
    a = Relu(x)
    m = Mul(a, w)
    r = If(c) <
        then_branch = t () => (float[2] t3) <float[2] k = {0.5, 0.25}> {
            t1 = Add(k, k) t2 = Mul(t1, a) t3 = Add(t2, w) },
        else_branch = e () => (float[2] e1) {
            e1 = If(c) <
                then_branch = et () => (float[2] et1) { et1 = Neg(m) },
                else_branch = ee () => (float[2] ee2) <float[2] j = {3, 4}> {
                    ee1 = Neg(j) ee2 = Add(ee1, m) }> }>
    y = Neg(r)
}"""


@pytest.mark.parametrize("low", LOW)
@pytest.mark.parametrize("condition", [True, False])
def test_only_nodes_on_local_weights_go_low(low, condition):
    result = converted(build(BRANCHES, w=[1, 2]), {"c": condition}, low_precision_type=low)
    assert {input_types(result, name)[0] for name in ("a", "m", "t1", "y")} == {LOW[low]}
    assert {
        *input_types(result, "t2"),
        *input_types(result, "t3"),
        *input_types(result, "ee1"),
    } == {FP32}
    branch = next(graph for graph in graphs(result.graph) if graph.name == "t")
    assert ["a"] in [list(node.input) for node in branch.node if node.op_type == "Cast"]


def test_a_body_is_fp32_under_an_fp32_parent():
    result = converted(build(BRANCHES, w=[1, 2]), {"c": True}, op_types_to_exclude=["If"])
    assert input_types(result, "t1") == [FP32, FP32]


def test_a_cast_that_only_a_body_reads():
    model = build("""(float[2] x, bool c) => (float[2] y) {
        h = Cast<to=10>(x)
        y = If(c) <then_branch = t () => (float[2] a) { a = Cast<to=1>(h) },
                   else_branch = e () => (float[2] b) { n = Neg(h) b = Cast<to=1>(n) }> }""")
    for condition in (True, False):
        converted(model, {"c": condition}, keep_io_types=True)
        converted(model, {"c": condition})


@pytest.mark.parametrize(
    "loop",
    [
        """v, all = Loop(n, go, a) <body = b (int64 i, bool c, float[2] s)
            => (bool d, float[2] t, float[2] u) {
            d = Identity(c) t = Add(s, a) u = Neg(t) }>""",
        """v, all = Scan(a, rows) <num_scan_inputs = 1, body = b (float[2] s, float[2] r)
            => (float[2] t, float[2] u) {
            t = Add(s, a) u = Mul(t, r) }>""",
    ],
)
def test_loops_carry_fp32(loop):
    model = build(
        f"(float[2] x) => (float[2] y, float[3,2] all) {{ a = Sin(x) {loop} y = Neg(v) }}",
        n=np.int64(3),
        go=np.bool_(True),
        rows=np.float32([[1, 2], [3, 4], [5, 6]]),
    )
    result = converted(model)
    assert input_types(result, "t") == [FP32, FP32] and input_types(result, "y") == [FP16]
    assert nodes(result, "Sin")
