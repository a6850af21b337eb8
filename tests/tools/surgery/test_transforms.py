"""What each transform rewrites, and what it must leave."""

import ml_dtypes
import numpy as np
import pytest

import jst
from tests.graph.helpers import normal, parse
from tests.tools.surgery.helpers import (
    PIPELINE,
    assert_4d_inside,
    attribute,
    only,
    operated,
    ops,
    tensors,
    weights,
)

PAIR = ["QuantizeLinear", "DequantizeLinear"]
FINE = {"s": np.float32(2**-12), "z": np.int16(0)}


def pairs(count, **constants):
    lines = (
        f"q{i} = QuantizeLinear(t{i}, s, z)  t{i + 1} = DequantizeLinear(q{i}, s, z)"
        for i in range(count)
    )
    text = f"g (float[8] x) => (float[8] y) {{ t0 = Neg(x) {' '.join(lines)} y = Neg(t{count}) }}"
    return parse(text, 21, **constants)


def test_remove_qdq_stops_at_its_chain_limit():
    model = pairs(7, s=np.float32(2**-15), z=np.int16(0))
    sample = {"x": normal(8) / 4}
    assert ops(operated("remove_qdq", model, sample, 1e-4))[1:-1] == ["Clip", *2 * PAIR]
    assert ops(operated("remove_qdq", model, sample, 1e-4, qdq_chain_limit=7))[1:-1] == ["Clip"]


@pytest.mark.parametrize(
    ("scale", "left"), [(2**-14, ["Clip"]), (np.linspace(1, 1.5, 8) / 2**14, ["Max", "Min"])]
)
def test_remove_qdq_keeps_saturation_that_its_check_never_reaches(scale, left):
    text = """g (float[8,2] x) => (float[8,2] y) {
        q = QuantizeLinear<axis=0>(x, s, z)  y = DequantizeLinear<axis=0>(q, s, z) }"""
    model = parse(text, 21, s=np.float32(scale), z=np.full(np.shape(scale), 9, np.int16))
    assert ops(operated("remove_qdq", model, {"x": 9 * normal(8, 2)}, 1e-4)) == left


def test_remove_qdq_is_refused_where_only_a_small_column_changes():
    model = pairs(1, s=np.float32(2**-15), z=np.int16(0))
    data = np.clip(normal(16, 8), -1, 0.9) * np.float32([1e-4, *[1] * 7])
    with pytest.raises(jst.ModelError, match="column 0 of 'y' is off"):
        jst.run_graph_surgery("remove_qdq", model, data=data)


def test_remove_qdq_takes_8_bits_only_when_asked_and_allowed():
    model = pairs(1, s=np.float32(0.1), z=np.int8(0))
    assert ops(operated("remove_qdq", model))[1:-1] == PAIR
    with pytest.raises(jst.ModelError, match="changed the outputs"):
        jst.run_graph_surgery("remove_qdq", model, qdq_types=["int8"])
    result = operated("remove_qdq", model, close=0.05, qdq_types=["int8"], tolerance=0.1)
    assert ops(result) == ["Neg", "Clip", "Neg"]


def test_remove_qdq_keeps_the_relu_that_an_unsigned_pair_stands_for():
    model = pairs(1, s=np.float32(2**-14), z=np.uint16(0))
    assert ops(operated("remove_qdq", model, close=1e-4, qdq_clip="none")) == ["Neg", "Clip", "Neg"]


def test_remove_qdq_leaves_a_pair_that_rescales():
    text = """g (float[8] x) => (float[8] y) {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, other, z) }"""
    assert ops(operated("remove_qdq", parse(text, 21, other=np.float32(1), **FINE))) == PAIR


def test_remove_qdq_casts_between_types():
    text = """g (float[8] x) => (float16[8] y) {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, half, z) }"""
    model = parse(text, 21, half=np.float16(FINE["s"]), **FINE)
    assert ops(operated("remove_qdq", model, close=2e-3)) == ["Cast", "Clip"]


@pytest.mark.parametrize(
    ("op", "dtype", "kept"),
    [
        ("Conv", ml_dtypes.int4, True),
        ("Conv", np.int16, False),
        ("ConvTranspose", np.int8, True),
        ("ConvTranspose", ml_dtypes.int4, False),
        ("MatMul", np.int8, False),
    ],
)
def test_remove_deqlin_keeps_what_a_layer_can_use(op, dtype, kept):
    text = f"""g (float[1,2,2,2] x) => (float[?,?,?,?] y) {{
        w = DequantizeLinear(q, s)  y = {op}(x, w) }}"""
    model = parse(text, 21, q=(2 * normal(2, 2, 2, 2)).astype(dtype), s=np.float32(0.5))
    assert ops(operated("remove_deqlin", model)) == ["DequantizeLinear"] * kept + [op]


def test_blocked_4_bit_matmul_weights_reach_the_conv_quantized():
    text = """g (float[2,4] x) => (float[2,3] y) {
        w = DequantizeLinear<axis=0, block_size=2>(q, s)  y = MatMul(x, w) }"""
    model = parse(text, 21, q=(2 * normal(4, 3)).astype(ml_dtypes.int4), s=normal(2, 3))
    result = operated(PIPELINE, model)
    assert only(result, "Conv").input[1] == only(result, "DequantizeLinear").output[0]


def test_weights_behind_dequantize_and_transpose_reach_a_conv():
    text = """g (float[2,4] x) => (float[2,3] y) {
        w = DequantizeLinear(q, s)  t = Transpose(w)  y = MatMul(x, t) }"""
    model = parse(text, q=(9 * normal(3, 4)).astype(np.int8), s=np.float32(0.1))
    assert "MatMul" not in ops(operated(PIPELINE, model))


@pytest.mark.parametrize(
    ("source", "through", "end", "retargeted"),
    [
        ("int8", 7, 1, True),
        ("bool", 6, 7, True),
        ("float16", 11, 1, True),
        ("int32", 7, 7, False),
        ("int16", 7, 3, False),
        ("int32", 3, 1, False),
    ],
)
def test_cast_to_fp32_needs_every_value_to_survive(source, through, end, retargeted):
    kind = {1: "float", 3: "int8", 7: "int64"}[end]
    text = f"""g ({source}[2,2] x) => ({kind}[2,2] y) {{
        a = Cast<to={through}>(x)  b = Transpose(a)  y = Cast<to={end}>(b) }}"""
    x = np.array([[2**24 + 1, 300], [-129, 0]]) if "int" in source else np.eye(2)
    result = operated("cast_to_fp32", parse(text), {"x": x.astype(source)}, close=0)
    assert attribute(result.graph.node[0], "to") == (1 if retargeted else through)


def test_cast_to_fp32_leaves_gather_indices():
    text = "g (int8[2] x) => (float[2] y) { i = Cast<to=6>(x)  y = Gather(table, i) }"
    result = operated("cast_to_fp32", parse(text, table=normal(4)), {"x": np.int8([3, -2])})
    assert attribute(only(result, "Cast"), "to") == 6


@pytest.mark.parametrize(("end", "kind", "casts"), [(1, "float", 2), (11, "double", 1)])
def test_unsqueeze_moves_integers_as_floats_if_nothing_can_tell(end, kind, casts):
    text = f"""g (int64[2] x) => ({kind}[2,1] y) {{
        u = Unsqueeze(x, a)  t = Transpose(u)  y = Cast<to={end}>(t) }}"""
    result = operated("unsqueeze", parse(text, a=[0]), {"x": np.array([2**24 + 1, -3])}, close=0)
    assert ops(result).count("Cast") == casts


@pytest.mark.parametrize("name", ["5d_reshape_to_4d", PIPELINE])
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("body", "dims"),
    [
        ("y = ReduceMean<keepdims=0>(d, two)", "?,?,?,?"),
        ("p = Transpose<perm=[0,2,1,4,3]>(d)  e = Clip(p, low)  y = Reshape(e, flat)", "?,?"),
    ],
)
def test_5d_chains_become_4d_branches(name, batch, body, dims):
    text = f"""g (float[{batch},6,4,5] x) => (float[{dims}] y) {{
        r = Reshape(x, five)  c = Clip(r, low)
        q = QuantizeLinear(c, s)  d = DequantizeLinear(q, s)  {body} }}"""
    constants = {"five": [batch, 2, 3, 4, 5], "two": [2], "flat": [batch, -1]}
    model = parse(text, low=np.float32(0.2), s=np.float32([0.1, 0.03]), **constants)
    result = operated(name, model)
    assert all(len(shape) < 5 for _, shape in tensors(result).values())
    assert ("Concat" in ops(result)) == (batch > 1)


@pytest.mark.parametrize(
    "body", ["y = ReduceSum(r, first)", "y = ReduceSum(r, both)", "y = Transpose(r)"]
)
def test_other_5d_chains_are_refused(body):
    text = f"g (float[2,6,4,5] x) => (float[?,?,?,?,?] y) {{ r = Reshape(x, five)  {body} }}"
    with pytest.raises(jst.ModelError, match="5D tensor"):
        jst.make_dla_compatible(parse(text, five=[2, 2, 3, 4, 5], first=[0], both=[1, 2]))


@pytest.mark.parametrize("shape", ["2,4", "2,5,4", "1,2,5,4", "N,5,4"])
def test_matmul_becomes_a_conv_between_transposes(shape):
    text = f"g (float[{shape}] x) => (float[{shape[:-1]}3] y) {{ y = MatMul(x, w) }}"
    sample = {"x": normal(*map(int, shape.replace("N", "7").split(",")))}
    result = operated("matmul_to_conv", parse(text, w=normal(4, 3)), sample)
    assert [op for op in ops(result) if "queeze" not in op] == ["Transpose", "Conv", "Transpose"]
    assert weights(result)[only(result, "Conv").input[1]].shape == (3, 4, 1, 1)


@pytest.mark.parametrize("zeros", [(), (4,), (2, 3, 4)])
@pytest.mark.parametrize("branches", ["t, zeros", "zeros, t"])
def test_where_becomes_a_product(branches, zeros):
    text = f"""g (float[3,4] x, bool[4] c) => (float[{"2," * (len(zeros) == 3)}3,4] y) {{
        t = Tanh(x)  y = Where(c, {branches}) }}"""
    sample = {"x": normal(3, 4), "c": np.array([True, False, False, True])}
    result = operated("where", parse(text, zeros=np.zeros(zeros, np.float32)), sample)
    assert "Where" not in ops(result)


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("c = Greater(x, zero)  t = Log(x)", {}),
        ("c = Greater(x, zero)  u = Div(x, x)  t = Relu(u)", {}),
        ("c = Greater(x, zero)  t = Add(x, mask)", {}),
        ("n = IsNaN(x)  c = Not(n)  t = Relu(x)", {}),
        ("c = Greater(x, zero)  t = Neg(x)", {"finite_inputs": False}),
    ],
)
def test_where_that_may_hide_a_nan_stays(body, options):
    text = f"g (float[4] x) => (float[4] y) {{ {body}  y = Where(c, t, zero) }}"
    model = parse(text, zero=np.float32(0), mask=np.float32([0, -np.inf, 0, 0]))
    sample = {"x": np.float32([2, -1, 0, np.nan])}
    assert "Where" in ops(operated("where", model, sample, **options))


def test_not_of_zeros_and_ones_needs_no_boolean():
    text = """g (float[5] x) => (float[5] y) {
        g = Greater(x, zero)  i = Cast<to=6>(g)  b = Cast<to=9>(i)  n = Not(b)
        y = Where(n, x, zero) }"""
    result = operated(PIPELINE, parse(text, zero=np.float32(0)))
    assert ops(result)[1:-1] == ["Greater", "Cast", "Clip", "Sub", "Mul"]


@pytest.mark.parametrize("right", ["w", "large"])
def test_greater_of_wide_integers_stays(right):
    text = f"g (int64[1] x, int64[1] w) => (bool[1] y) {{ y = Greater(x, {right}) }}"
    sample = {"x": np.array([2**24 + 1]), "w": np.array([2**24])}
    assert ops(operated("greater", parse(text, large=2**24), sample)) == ["Greater"]


@pytest.mark.parametrize("name", ["decompose_lstm", PIPELINE])
@pytest.mark.parametrize(("direction", "n"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)])
def test_lstm_in_any_direction(name, direction, n):
    text = f"""g (float[3,2,4] x, float[{n},2,5] h0, float[{n},2,5] c0)
        => (float[3,{n},2,5] y, float[{n},2,5] h, float[{n},2,5] c) {{
        y, h, c = LSTM<hidden_size=5, direction="{direction}">(x, w, r, b, "", h0, c0) }}"""
    result = operated(name, parse(text, w=normal(n, 20, 4), r=normal(n, 20, 5), b=normal(n, 40)))
    assert "Conv" in ops(result) and not {"LSTM", "MatMul", "Gemm"} & set(ops(result))
    assert sum(array.shape == (20, 5, 1, 1) for array in weights(result).values()) == n
    if name == PIPELINE:
        assert_4d_inside(result)


def test_lstm_of_unknown_length_is_refused():
    text = "g (float[T,1,4] x) => (float[T,1,1,5] y) { [cell] y = LSTM<hidden_size=5>(x, w, r) }"
    model = parse(text, w=normal(1, 20, 4), r=normal(1, 20, 5))
    with pytest.raises(jst.ModelError, match=r"'cell' .* not static"):
        jst.run_graph_surgery("decompose_lstm", model)
    operated("decompose_lstm", model, {"x": normal(3, 1, 4)}, input_shapes={"x": (3, 1, 4)})


def test_each_input_is_unsqueezed_once_and_each_output_reshaped_once():
    text = """g (float[2,6] x) => (float[2,6] a, float[4,3] b) {
        r = Relu(x)  a = Identity(r)  t = Reshape(x, shape)  b = Tanh(t) }"""
    result = operated(PIPELINE, parse(text, shape=[4, 3]))
    assert ops(result) == ["Unsqueeze", "Relu", "Squeeze", "Reshape", "Tanh", "Squeeze"]


def test_only_inner_squeezes_become_reshapes():
    text = """g (float[N,3] x) => (float[N,3] y) {
        a = Unsqueeze(x, first)  b = Relu(a)  c = Unsqueeze(b, first)  y = Squeeze(c, both) }"""
    model = parse(text, first=[0], both=[0, 1])
    result = operated("remove_intermediary_squeeze", model, {"x": normal(4, 3)})
    assert ops(result) == ["Unsqueeze", "Relu", "Reshape", "Squeeze"]


def test_a_static_reshape_chain_collapses():
    text = "g (float[2,6] x) => (float[4,3] y) { t = Reshape(x, a)  y = Reshape(t, b) }"
    assert ops(operated("remove_reshape_chains", parse(text, a=[12], b=[4, 3]))) == ["Reshape"]


def test_unused_initializers_go_and_the_opset_stays():
    model = parse("g (float[3] x) => (float[3] y) { y = Add(x, a) }", 9, a=normal(3), b=normal(3))
    result = operated("remove_unused_initializers", model)
    assert list(weights(result)) == ["a"] and result.opset_import[0].version == 9
