import numpy as np
import pytest

from jst.graph.passes.base import why_left
from jst.graph.prepare import prepare
from tests.graph.helpers import normal, ops, parse, prepared

BRANCHES = """
    <then_branch = a () => (float[2,3] t) { t = Relu(x) },
     else_branch = b () => (float[2,3] e) <float k = {3}> { e = Mul(x, k) }>"""


@pytest.mark.parametrize(("rows", "op"), [(2, "Relu"), (5, "Mul")])
def test_if_on_a_shape(rows, op):
    text = f"""g (float[2,3] x) => (float[2,3] y) <int64[1] n = {{{rows}}}> {{
        s = Shape<end = 1>(x)  c = Equal(s, n)  y = If(c) {BRANCHES} }}"""
    assert ops(prepared(parse(text))) == [op]


def test_if_on_data_is_left_and_so_is_what_follows():
    text = f"""g (float[2,3] x, bool c) => (float[2,3] z) {{
        y = If(c) {BRANCHES}  z = Tanh(y) }}"""
    model = prepare(parse(text))
    assert [why_left(node) for node in model.graph] == [
        "its condition depends on the input (fix a setting with --fix-input)",
        None,
    ]


def loop(most, condition, *, start="yes", outputs="float[2,2] y, float[N,2,2] all"):
    text = f"""g (float[2,2] x) => ({outputs})
        <int64 most = {{{most or 0}}}, bool yes = {{1}}, bool no = {{0}}, int64 zero = {{0}},
         int64 one = {{1}}, float big = {{9}}> {{
        y, n, all = Loop({"most" if most is not None else '""'}, {start}, x, zero) <body = b
            (int64 i, bool go, float[2,2] h, int64 k)
            => (bool on, float[2,2] h2, int64 k2, float[2,2] s) {{
            wt = Transpose(w)  f = Cast<to = 1>(i)  p = MatMul(h, wt)  q = Add(p, f)  h2 = Tanh(q)
            k2 = Add(k, one)  s = Mul(h2, x)  {condition} }}> }}"""
    return parse(text, w=normal(2, 2))


@pytest.mark.parametrize(
    ("most", "condition", "start", "steps"),
    [
        (3, "on = Identity(go)", "yes", 3),
        (3, "on = Identity(go)", '""', 3),
        (3, "on = Constant<value = bool {1}>()", "yes", 3),
        (3, "on = Constant<value = bool {0}>()", "yes", 1),
        (None, "size = Size(x)  on = Less(k2, size)", "yes", 4),
        (2**63 - 1, "on = Less(i, one)", "yes", 2),
    ],
)
def test_loop_with_a_fixed_count(most, condition, start, steps):
    model = prepared(loop(most, condition, start=start))
    assert ops(model).count("MatMul") == steps
    assert len({node.inputs[1] for node in model.graph if node.op_type == "MatMul"}) == 1


def test_loop_that_never_runs():
    assert ops(prepared(loop(3, "on = Identity(go)", start="no", outputs="float[2,2] y"))) == [
        "Identity"
    ]


def test_loop_that_stops_on_data_is_left():
    model = prepare(loop(3, "m = ReduceMax<keepdims = 0>(h2)  on = Less(m, big)"))
    assert why_left(model.graph[-1]) == "the number of its steps depends on the input"


def test_nested_loops_with_a_branch_on_the_counter():
    text = """g (float[2] x) => (float[2] y) <int64 n = {3}, int64 one = {1}> {
        y = Loop(n, "", x) <body = outer (int64 i, bool a, float[2] h) => (bool a2, float[2] h2) {
            a2 = Identity(a)
            h2 = Loop(i, "", h) <body = inner (int64 j, bool b, float[2] u)
                => (bool b2, float[2] v) {
                b2 = Identity(b)  first = Less(j, one)
                v = If(first) <then_branch = t () => (float[2] p) { p = Add(u, x) },
                               else_branch = e () => (float[2] q) { q = Mul(u, h) }> }> }> }"""
    assert ops(prepared(parse(text, 11))) == ["Add", "Add", "Mul"]


def scan(attributes):
    text = f"""g (float[3] h0, float[3,3] x) => (float[3] h, float[3,3] all) {{
        h, all = Scan(h0, x) <num_scan_inputs = 1{attributes},
            body = b (float[3] s, float[3] item)
            => (float[3] s2, float[3] out) {{
                t = Add(s, item)  s2 = Tanh(t)  out = Mul(s, s2) }}> }}"""
    return parse(text, 11)


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", scan_input_axes = [1], scan_input_directions = [1]",
        ", scan_input_axes = [-1], scan_output_axes = [-1], scan_output_directions = [1]",
    ],
)
def test_scan(attributes):
    assert "Scan" not in ops(prepared(scan(attributes)))


def test_list_built_in_a_loop():
    text = """g (float[3,2] x) => (float[2,3] y) <int64 zero = {0}> {
        rows = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(rows)  empty = SequenceEmpty()
        full = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float) s)
            => (bool c2, seq(float) s2) {
            c2 = Identity(c)  row = SequenceAt(rows, i)  r = Tanh(row)
            s2 = SequenceInsert(s, r, zero) }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(full) }"""
    assert not any("Sequence" in op for op in ops(prepared(parse(text))))


@pytest.mark.parametrize("split", [np.array(2), np.array([1, 3, 1])])
def test_split_to_sequence(split):
    text = """g (float[5,2] x) => (float[N,2] y) <int64 last = {-1}, int64 one = {1}> {
        s = SplitToSequence(x, split)  t = SequenceErase(s, one)  y = SequenceAt(t, last) }"""
    assert "Slice" in ops(prepared(parse(text, split=split)))


FUNCTIONS = """g (float[4] x) => (float[4] y, float[4] z) {
        y = local.Twice<slope = 0.5>(x)  z = local.Leak(y) }
    <domain: "local", opset_import: ["": 11, "local": 1]>
    Twice <slope> (a) => (c) { b = local.Leak<by: float = @slope>(a)  c = Clip(b) }
    <domain: "local", opset_import: ["": 11]>
    Leak <by: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @by>(a) }"""


def test_local_functions_with_attributes_and_defaults():
    model = prepared(parse(FUNCTIONS, 11))
    assert [node.attributes.get_float("alpha") for node in model.graph] == [0.5, None, 0.25]


@pytest.mark.parametrize(
    "call",
    ["Mish(x)", "Celu<alpha = 2.0>(x)", "Shrink(x)", "MeanVarianceNormalization<axes = [1]>(x)"],
)
def test_operators_expand_on_request(call):
    proto, op = (
        parse(f"g (float[2,5] x) => (float[2,5] y) {{ y = {call} }}"),
        call.split("<")[0].split("(")[0],
    )
    assert ops(prepared(proto)) == [op]
    assert op not in ops(prepared(proto, expand=lambda node: node.op_type == op))


def test_a_body_written_for_an_older_opset_is_converted():
    text = """g (float[2,5] x) => (uint8[2,5] q, float scale, uint8 zero) {
        q, scale, zero = DynamicQuantizeLinear(x) }"""
    model = prepared(parse(text), expand=lambda node: node.op_type == "DynamicQuantizeLinear")
    assert "ReduceMin" in ops(model)
