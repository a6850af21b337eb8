"""Graphs on which a careless rewrite crashes or changes the result."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import jst
from jst.tools.surgery import registry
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

INT8_MATRIX = (40 * normal(4, 3)).astype(np.int8)
SCALES = np.array([0.01, 0.02, 0.04], np.float32)


def lstm(attributes="", inputs="x, w, r, b", after="", outputs="float[3,1,2,5] y", **more):
    text = f"""g (float[3,2,4] x) => ({outputs}) {{
        [cell] y, h, c = LSTM<hidden_size=5 {attributes}>({inputs})
        {after} }}"""
    return parse(text, w=normal(1, 20, 4), r=normal(1, 20, 5), b=normal(1, 40), **more)


def inject(monkeypatch, damage):
    """Register a surgery called "faulty" that applies `damage` to the graph."""

    class Faulty(ir.passes.InPlacePass):
        def call(self, model):
            damage(model.graph)
            return ir.passes.PassResult(model, True)

    faulty = registry.Surgery("faulty", "", lambda _: [Faulty()])
    monkeypatch.setitem(registry.SURGERIES, "faulty", faulty)


def test_removing_qdq_rewires_both_operands_of_an_add():
    model = parse(
        """g (float[2,3] x) => (float[2,3] y, float[2,3] z, float[2,3] w) {
            t = Tanh(x)  y = Add(t, t)
            q = QuantizeLinear(t, s, zero)  z = DequantizeLinear(q, s, zero)  w = Add(z, z) }""",
        21,
        s=np.float32(1 / 32000),
        zero=np.int16(0),
    )
    result = operated("remove_qdq", model, close=1e-4)
    assert ops(result) == ["Tanh", "Add", "Identity", "Add"]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constant_becomes_dense(indices):
    model = parse("g (float[2,3] x) => (float[2,3] y) { y = Add(x, c) }")
    make = onnx.numpy_helper.from_array
    sparse = onnx.helper.make_sparse_tensor(
        make(np.float32([7, 9]), "c"), make(np.int64(indices)), [2, 3]
    )
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    result = operated("constants_to_initializers", model)
    assert ops(result) == ["Add"] and weights(result)["c"].tolist() == [[0, 7, 0], [0, 0, 9]]


@pytest.mark.parametrize("name", ["unsqueeze", PIPELINE])
def test_an_integer_unsqueeze_needs_no_consumer(name):
    text = "g (int64[2] x) => (int64[1,2] y) { y = Unsqueeze(x, a)  unused = Unsqueeze(x, a) }"
    operated(name, parse(text, a=[0]), {"x": np.array([2**40 + 1, -3])})


def test_qdq_clip_copes_with_an_absent_or_computed_zero_point():
    text = """g (float[4] x) => (float[4] y) {
        q = QuantizeLinear<output_dtype=5>(x, s)  y = DequantizeLinear(q, s) }"""
    scale, sample = np.float32(2**-15), {"x": np.float32([-3, -0.5, 0.5, 3])}
    result = operated("remove_qdq", parse(text, 21, s=scale), sample, qdq_clip="inputs")
    assert [weights(result)[end] for end in only(result, "Clip").input[1:]] == [-1, 1 - scale]

    text = """g (float[4] x, int16 z) => (float[4] y) {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    sample["z"] = np.array(9000, np.int16)
    result = operated("remove_qdq", parse(text, 21, s=scale), sample, qdq_clip="inputs")
    assert ops(result) == ["QuantizeLinear", "DequantizeLinear"]


def test_unnamed_not_nodes_get_unique_names():
    model = parse("""g (float[6] x) => (bool[6] y, bool[6] z) {
        a = Cast<to=9>(x)  y = Not(a)  b = Cast<to=9>(x)  z = Not(b) }""")
    assert "Not" not in ops(operated("not", model, {"x": np.float32([0, 1, -1, 0.5, 2, np.nan])}))


@pytest.mark.parametrize("name", ["remove_reshape_chains", "graph_cleanup"])
def test_reshape_chain_with_a_symbolic_end_is_untouched(name):
    text = "g (float[N,6] x) => (float[N,3,2] y) { t = Reshape(x, a)  y = Reshape(t, b) }"
    model = parse(text, a=[0, 2, 3], b=[0, 3, 2])
    result = operated(name, model, {"x": normal(5, 6)})
    assert [list(node.input) for node in result.graph.node] == [["x", "a"], ["t", "b"]]


@pytest.mark.parametrize(
    ("squeezed", "added", "wanted"),
    [
        ("two", "two", ["Squeeze", "Unsqueeze"]),
        ("a", "one", ["Squeeze", "Unsqueeze"]),
        ("one", "last", ["Reshape"]),
    ],
)
def test_only_single_constant_axes_are_rewritten(squeezed, added, wanted):
    text = f"""g (float[1,3,1,2] x, int64[1] a) => (float[?,?,?,?] y) {{
        t = Squeeze(x, {squeezed})  y = Unsqueeze(t, {added}) }}"""
    sample = {"x": normal(1, 3, 1, 2), "a": np.array([2])}
    model = parse(text, one=[0], last=[-1], two=[0, 2])
    assert ops(operated("squeeze_unsqueeze_to_reshape", model, sample, data=sample)) == wanted


def test_a_shared_operand_is_cast_once():
    text = """g (int64[4] x) => (bool[4] a, bool[4] b, bool[4] c) {
        a = Greater(x, x)  b = Greater(x, k)  c = Greater(k, x) }"""
    result = operated("greater", parse(text, k=3), {"x": np.array([3, 4, -(2**50), 2**24 + 1])})
    assert ops(result) == ["Cast", "Greater", "Greater", "Greater"]


@pytest.mark.parametrize("name", ["not", "cast_to_fp32", PIPELINE])
def test_and_still_receives_bool(name):
    model = parse("""g (int32[4] x, bool[4] m) => (bool[4] y, bool[4] z) {
        b = Cast<to=9>(x)  y = Not(b)  z = And(b, m) }""")
    sample = {"x": np.int32([0, 1, -1, 2]), "m": np.array([True, True, True, False])}
    result = operated(name, model, sample)
    assert {tensors(result)[name][0] for name in only(result, "And").input} == {np.dtype(bool)}


def test_conv_weights_with_another_consumer_stay_quantized():
    text = """g (float[1,3,2,2] x) => (float[4,3,1,1] z, float[1,4,2,2] y) {
        w = DequantizeLinear(q, s)  z = Relu(w)  y = Conv(x, w) }"""
    result = operated("remove_deqlin", parse(text, q=INT8_MATRIX[..., None, None], s=SCALES[0]))
    assert ops(result) == ["DequantizeLinear", "Relu", "Conv"]


def test_default_quantization_axis_is_shifted():
    text = """g (float[3,3] x) => (float[3,3] y) {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    result = operated("handle_qdq", parse(text, s=SCALES, z=np.int8([0, 5, -5])))
    for op_type in ("QuantizeLinear", "DequantizeLinear"):
        assert attribute(only(result, op_type), "axis") == 3
    assert_4d_inside(result)


@pytest.mark.parametrize(
    ("kind", "limit", "x"),
    [
        ("float16", np.float16(0.1), [0.1, 0.1001, 0]),
        ("double", np.float64(0.1), [0.1, 0.1 + 1e-15, np.nan]),
        ("int8", np.int8(3), [3, 4, -128]),
    ],
)
def test_greater_has_two_float_operands(kind, limit, x):
    model = parse(f"g ({kind}[3] x) => (bool[3] y) {{ y = Greater(x, k) }}", k=limit)
    result = operated("greater", model, {"x": np.array(x, limit.dtype)})
    assert [tensors(result)[name][0] for name in only(result, "Greater").input] == [np.float32] * 2


def test_half_instance_norm_is_declared_half():
    text = "g (float16[2,3,5] x) => (float16[2,3,5] y) { y = InstanceNormalization(x, s, b) }"
    model = parse(text, s=np.float16([1, 2, 3]), b=np.float16([0, 1, -1]))
    result = operated("instancenorm", model, close=2e-3)
    node = only(result, "InstanceNormalization")
    declared = {value.name: value.type.tensor_type.elem_type for value in result.graph.value_info}
    assert declared[node.input[0]] == declared[node.output[0]] == onnx.TensorProto.FLOAT16
    assert tensors(result)[node.input[0]][1] == (2, 3, 5, 1)


def test_a_cast_that_is_an_output_agrees_with_its_declaration():
    model = parse("g (float16[3] x) => (double[3] y) { y = Cast<to=11>(x) }")
    result = operated("cast_to_fp32", model)
    assert attribute(only(result, "Cast"), "to") == 11
    assert result.graph.output[0].type == model.graph.output[0].type


def test_transpose_without_perm_reverses():
    model = parse("g (float[2,3,4] x) => (float[4,3,2] y) { y = Transpose(x) }")
    result = operated("convert_ops_to_4d", model)
    assert attribute(only(result, "Transpose"), "perm") == [0, 3, 2, 1]


@pytest.mark.parametrize("name", ["decompose_lstm", PIPELINE])
@pytest.mark.parametrize(
    ("attributes", "inputs", "why"),
    [
        (", layout=1", "x, w, r", "layout=1"),
        ("", "x, w, r, b, n", "sequence_lens"),
        ("", 'x, w, r, b, "", "", "", p', "peepholes"),
        (", clip=1.0", "x, w, r", "clip"),
        (", input_forget=1", "x, w, r", "input_forget"),
        (', activations=["Sigmoid", "Relu", "Tanh"]', "x, w, r", "custom activations"),
        (", activation_alpha=[0.5]", "x, w, r", "activation_alpha"),
        (", activation_beta=[0.5]", "x, w, r", "activation_beta"),
    ],
)
def test_an_unusual_lstm_is_refused_by_name(name, attributes, inputs, why, tmp_path):
    model = lstm(attributes, inputs, n=np.int32([3, 1]), p=normal(1, 15))
    with pytest.raises(jst.ModelError, match=f"LSTM node 'cell' .*{why}"):
        jst.run_graph_surgery(name, model, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("batch", "made"), [(1, "Conv"), (2, "MatMul")])
def test_shared_matmul_weights_are_unchanged_for_others(batch, made):
    text = f"""g (float[{batch},2,5,4] x, float[4,3] v) => (float[{batch},2,5,3] y, float[4,3] z) {{
        y = MatMul(x, w)  z = Add(v, w) }}"""
    result = operated("matmul_to_conv", parse(text, w=normal(4, 3)))
    assert weights(result)[only(result, made).input[1]].ndim == 4
    assert np.array_equal(weights(result)[only(result, "Add").input[1]], normal(4, 3))


@pytest.mark.parametrize(("shape", "tiled", "repeats"), [("3", "6", [2]), ("2,3", "6,6", [3, 2])])
def test_tile_has_four_repeats(shape, tiled, repeats):
    model = parse(f"g (float[{shape}] x) => (float[{tiled}] y) {{ y = Tile(x, r) }}", r=repeats)
    result = operated("convert_ops_to_4d", model)
    assert weights(result)[only(result, "Tile").input[1]].tolist() == [1, 1, 1, *repeats][-4:]


@pytest.mark.parametrize(("batch", "made", "axis"), [(2, "MatMul", 3), (1, "Conv", 0)])
def test_per_channel_weights_keep_their_axis(batch, made, axis):
    text = f"""g (float[{batch},2,5,4] x) => (float[{batch},2,5,3] y) {{
        w = DequantizeLinear<axis=1>(q, s)  y = MatMul(x, w) }}"""
    result = operated("matmul_to_conv", parse(text, q=INT8_MATRIX, s=SCALES))
    node = only(result, "DequantizeLinear")
    assert attribute(node, "axis") == axis and only(result, made).input[1] == node.output[0]


@pytest.mark.parametrize("bias", [(), (3,), (1, 3), (2, 3), (2, 1)])
@pytest.mark.parametrize("matrix", ["w", "d"])
def test_gemm_alpha_and_beta_are_folded(bias, matrix):
    text = f"""g (float[4,2] x) => (float[2,3] y) {{
        d = DequantizeLinear(q, s)  y = Gemm<alpha=0.5, beta=-3.0, transA=1>(x, {matrix}, c) }}"""
    model = parse(text, w=normal(4, 3), q=INT8_MATRIX, s=SCALES, c=normal(*bias))
    found = ops(operated("matmul_to_conv", model))
    assert "Conv" in found and "Gemm" not in found


def test_a_shared_lstm_initializer_survives():
    model = lstm(after="z = Neg(w)", outputs="float[3,1,2,5] y, float[1,20,4] z")
    result = operated("decompose_lstm", model)
    assert "LSTM" not in ops(result) and np.array_equal(weights(result)["w"], normal(1, 20, 4))


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_slice_without_axes_cuts_the_original_dimensions(kind):
    text = "g (float[4,5,6] x) => (float[2,3,6] y) { y = Slice(x, a, b) }"
    result = operated("convert_ops_to_4d", parse(text, a=kind([1, 2]), b=kind([3, 5])))
    assert weights(result)[only(result, "Slice").input[3]].tolist() == [1, 2]


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean"])
def test_reducing_everything_gives_a_scalar(op, opset):
    model = parse(f"g (float[2,3] x) => (float y) {{ y = {op}<keepdims=0>(x) }}", opset)
    result = operated("convert_ops_to_4d", model)
    assert tensors(result)["y"][1] == ()
    assert_4d_inside(result)


def test_the_pipeline_saves_and_returns_the_model(tmp_path):
    model = parse("g (float[2,4] x) => (float[2,3] y) { y = MatMul(x, w) }", w=normal(4, 3))
    path = tmp_path / "new" / "folder" / "out.onnx"
    assert jst.make_dla_compatible(model, output_path=path) == onnx.load(path)
    assert operated(PIPELINE, model) == onnx.load(path)


def test_a_5d_chain_that_fans_out_leaves_nothing_dangling():
    text = """g (float[2,6,4,5] x) => (float[2,3,4,5] y, float[?,?,?,?,?] z) {{
        [split] t = Reshape(x, shape)  y = ReduceMax<keepdims=0>(t, one)  z = {} }}"""
    constants = {"shape": [2, 2, 3, 4, 5], "one": [1], "last": [-1]}
    result = operated("5d_reshape_to_4d", parse(text.format("ReduceSum(t, last)"), **constants))
    assert [name for name, (_, shape) in tensors(result).items() if len(shape) == 5] == ["z"]
    with pytest.raises(jst.ModelError, match="Reshape node 'split' makes a 5D tensor for Relu"):
        jst.run_graph_surgery("5d_reshape_to_4d", parse(text.format("Relu(t)"), **constants))


def test_an_invalid_result_raises_and_writes_nothing(monkeypatch, tmp_path):
    inject(monkeypatch, lambda graph: setattr(graph[0], "op_type", "Add"))
    model = parse("g (float[3] x) => (float[3] y) { y = Relu(x) }")
    with pytest.raises(jst.ModelError, match=r"faulty broke the model.*not valid"):
        jst.run_graph_surgery("faulty", model, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_a_changed_output_type_raises(monkeypatch):
    def widen(graph):
        graph[0].attributes["to"] = ir.AttrInt64("to", 11)
        graph.outputs[0].dtype = ir.DataType.DOUBLE

    inject(monkeypatch, widen)
    model = parse("g (int8[3] x) => (float[3] y) { y = Cast<to=1>(x) }")
    with pytest.raises(jst.ModelError, match="type of the output 'y'"):
        jst.run_graph_surgery("faulty", model)


@pytest.mark.parametrize(
    ("output", "body", "wrong"),
    [
        ("int64[3,1]", "y = ArgMax<axis=1>(x)", "ArgMin"),
        ("bool[3,4]", "y = GreaterOrEqual(x, x)", "Greater"),
        ("int64[3,4]", "i = Cast<to=7>(x)  a = Add(i, large)  y = Add(a, one)", "Sub"),
    ],
)
def test_integer_and_boolean_outputs_are_compared_exactly(monkeypatch, output, body, wrong):
    model = parse(f"g (float[3,4] x) => ({output} y) {{ {body} }}", large=2**60, one=1)
    assert_4d_inside(operated(PIPELINE, model))
    inject(monkeypatch, lambda graph: setattr(graph[-1], "op_type", wrong))
    with pytest.raises(jst.ModelError, match=r"'y' differs .* must match exactly"):
        jst.run_graph_surgery("faulty", model, tolerance=1e9)


@pytest.mark.parametrize("name", ["topk", PIPELINE])
@pytest.mark.parametrize("axis", [1, 2])
def test_topk_chain_matches_on_axis_1_only(name, axis):
    text = f"""g (float[1,6] s, float[1,6,6] x) => (float[1,3,6] y, float[1,3] v) {{
        v, i = TopK(s, k)  c = Cast<to=7>(i)  r = Reshape(c, column)  t = Tile(r, repeats)
        y = GatherElements<axis={axis}>(x, t) }}"""
    result = operated(name, parse(text, k=[3], column=[1, -1, 1], repeats=[1, 1, 6]))
    assert ("GatherElements" in ops(result), "Tile" in ops(result)) == (axis == 2, axis == 2)
    if axis == 1:
        assert tensors(result)[only(result, "TopK").input[0]][1] == (1, 6, 1, 1)
        assert tensors(result)[only(result, "Gather").input[1]][0] == np.int32


@pytest.mark.parametrize("name", ["cast_to_fp32", "graph_cleanup", PIPELINE])
@pytest.mark.parametrize("through", [6, 7, 9, 10])
def test_lossy_casts_keep_their_values(name, through):
    text = f"g (float[5] x) => (float[5] y) {{ t = Cast<to={through}>(x)  y = Cast<to=1>(t) }}"
    result = operated(name, parse(text), {"x": np.float32([0, 0.7, -2.7, 1000.3, 5])}, close=0)
    assert [attribute(n, "to") for n in result.graph.node if n.op_type == "Cast"] == [through, 1]


@pytest.mark.parametrize("axis", ["", "<axis=0>", "<axis=1, p=1>", "<axis=2>", "<axis=-3>"])
def test_lp_normalization_keeps_its_values_on_any_axis(axis):
    model = parse(f"g (float[2,3,4] x) => (float[2,3,4] y) {{ y = LpNormalization{axis}(x) }}")
    assert_4d_inside(operated(PIPELINE, model))


@pytest.mark.parametrize("name", ["decompose_lstm", PIPELINE])
def test_a_transpose_after_an_lstm_keeps_its_values(name):
    after = "t = Transpose<perm=[2,0,3,1]>(y)  u = Transpose<perm=[2,0,1]>(h)"
    result = operated(name, lstm(after=after, outputs="float[2,3,5,1] t, float[5,1,2] u"))
    assert "LSTM" not in ops(result)


def test_dequantize_is_folded_along_axis_1_by_default():
    text = "g (float[3,3] x) => (float[3,3] y) { w = DequantizeLinear(q, s)  y = Add(x, w) }"
    result = operated("remove_deqlin", parse(text, q=INT8_MATRIX[:3], s=SCALES))
    assert ops(result) == ["Add"]
    assert np.array_equal(weights(result)["w"], INT8_MATRIX[:3] * SCALES)
