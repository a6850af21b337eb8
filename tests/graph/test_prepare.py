import numpy as np
import onnx
import onnx_ir as ir
import pytest

from jst.errors import ModelError
from jst.graph.constants import constant_of
from jst.graph.io import input_specs, load_model, to_proto
from jst.graph.passes.base import why_left
from jst.graph.passes.casts import is_lossless
from jst.graph.passes.cleanup import CollapseReshapes
from jst.graph.passes.shapes import InferShapes
from jst.graph.prepare import prepare
from jst.graph.runtime import Session
from tests.graph.helpers import normal, ops, parse, prepared


def test_shape_subgraph_folds_and_unknown_batch_is_one():
    text = """g (float[N,2,3] x) => (float[N,6] y) {
        s = Shape(x)  zero = Constant<value = int64 {0}>()  n = Gather(s, zero)
        u = Unsqueeze<axes = [0]>(n)  rest = Constant<value = int64[1] {-1}>()
        to = Concat<axis = 0>(u, rest)  y = Reshape(x, to) }"""
    model = prepared(parse(text, 10))
    assert ops(model) == ["Reshape"] and model.graph.outputs[0].shape == (1, 6)


TWO_INPUTS = "g (float[N,L] x, float[N,L] m) => (float[N,L] y) { y = Mul(x, m) }"


def test_a_named_dimension_is_given_once():
    model = prepared(parse(TWO_INPUTS), input_shapes={"x": (2, 7)})
    assert [spec.shape for spec in input_specs(model)] == [(2, 7), (2, 7)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "--input-shape x=1,SIZE"),
        ({"z": (1, 2)}, "Its inputs are 'x', 'm'"),
        ({"x": (1, 2, 3)}, "does not fit"),
        ({"x": (1, 0)}, "does not fit"),
    ],
)
def test_bad_input_shapes(shapes, message):
    with pytest.raises(ModelError, match=message):
        prepare(parse(TWO_INPUTS), input_shapes=shapes)


def test_stale_declared_shapes_are_not_believed():
    text = """g (float[N,3] x) => (int64[2] y) <float[9,3] r> { r = Relu(x)  y = Shape(r) }"""
    assert constant_of(prepare(parse(text)).graph.outputs[0]).tolist() == [1, 3]


def test_weights_leave_the_inputs():
    proto = parse("g (float[3] x, float[3] w) => (float[3] y) { y = Add(x, w) }", w=normal(3))
    assert [value.name for value in prepared(proto).graph.inputs] == ["x"]


def test_outputs_that_are_inputs_constants_or_each_other():
    text = """g (float[3] x) => (float[3] x, float[3] a, float[3] b, float[3] c, float[3] k) {
        a = Relu(x)  b = Identity(a)  c = Cast<to = 1>(x)  k = Neg(w) }"""
    assert ops(prepared(parse(text, w=normal(3)))) == ["Relu", "Identity", "Cast"]


def test_what_folds_and_what_stays():
    text = """g (float[600,600] x) => (float[600,600] y, float[2] r)
        <int64[2] dims = {600, 600}, float s = {0.5}, float f = {3}, int16 i = {2}, int16 j = {5}> {
        big = ConstantOfShape<value = float[1] {2}>(dims)  q = QuantizeLinear(f, s)
        d = DequantizeLinear(q, s)  a = Mul(x, big)  y = Add(a, d)
        m = Max(i, j)  like = CastLike(m, x)  n = RandomNormal<shape = [2]>()  r = Mul(n, like) }"""
    model = prepare(parse(text))
    assert ops(model) == ["DequantizeLinear", "Mul", "Add", "RandomNormal", "Mul"]
    assert constant_of(model.graph[0].inputs[0]) == np.uint8(6)
    assert constant_of(model.graph[-1].inputs[1]) == np.float32(5)


def test_problems_are_left_to_be_listed_together():
    text = """g (float[3] x) => (float[3] y, float[2,N] z, float[3] b, int64 q)
        <int64 one = {1}, int64 zero = {0}> {
        a = local.Mystery(x)  y = Relu(a)  n = NonZero(x)  z = Cast<to = 1>(n)
        b = Add(x, w)  q = Div(one, zero) }"""
    reasons = {node.op_type: why_left(node) for node in prepare(parse(text, w=normal(2))).graph}
    assert list(reasons) == ["Mystery", "Relu", "NonZero", "Cast", "Add", "Div"]
    assert "depends on the values" in reasons["NonZero"] and "by zero" in reasons["Div"]
    assert "not valid ONNX" in reasons["Add"] and reasons["Relu"] is None


def test_malformed_node_is_named():
    with pytest.raises(ModelError, match="Conv node 'Conv_1' is malformed"):
        prepare(parse("g (float[3] x) => (float[3] y) { y = Conv(x) }"))


def test_names_become_unique_and_good_ones_stay():
    proto = parse(
        "g (float[3] x) => (float[3] y) { a = Relu(x) b = Relu(a) c = Neg(b) y = Neg(c) }"
    )
    for node, name in zip(proto.graph.node, ["", "n", "n", "n_1"], strict=True):
        node.name = name
    assert [node.name for node in prepare(proto).graph] == ["Relu_1", "n", "n_2", "n_1"]


def test_cut_at():
    proto = parse("g (float[3] x) => (float[3] y) { hidden = Relu(x)  y = local.Mystery(hidden) }")
    model = prepare(proto, cut_at=["hidden"])
    assert ops(model) == ["Relu"] and [value.name for value in model.graph.outputs] == ["hidden"]
    with pytest.raises(ModelError, match="Did you mean 'hidden'"):
        prepare(proto, cut_at=["hiden"])


@pytest.mark.parametrize(
    ("x", "layer", "weight", "rank"),
    [
        ("1,2,5,5", "Conv(x, w)", (4, 2, 3, 3), 4),
        ("1,2,5", "Conv<group = 2>(x, w, b)", (4, 1, 3), 3),
        ("1,6,5", "ConvTranspose<group = 2>(x, w, b)", (6, 2, 3), 3),
        ("2,4", "Gemm<alpha = 0.5, beta = 2.0>(x, w, b)", (4, 4), 2),
        ("2,3", "Gemm<transB = 1>(x, w)", (4, 3), 2),
    ],
)
def test_batchnorm_folds_without_touching_a_shared_weight(x, layer, weight, rank):
    shape = ",".join("ABCD"[:rank])
    text = f"""g (float[{x}] x) => (float[{shape}] y, float[{shape}] z) {{
        h = {layer}  y = BatchNormalization<epsilon = 0.1>(h, s, t, m, v)  z = {layer} }}"""
    numbers = {name: normal(4, seed=i) for i, name in enumerate("bstm")}
    model = prepared(parse(text, w=normal(*weight), v=abs(normal(4)), **numbers))
    assert "BatchNormalization" not in ops(model)


def test_batchnorm_stays_if_its_input_is_read_elsewhere():
    text = """g (float[2,4] x) => (float[2,4] y, float[2,4] h) {
        h = Gemm(x, w)  y = BatchNormalization(h, v, v, v, v) }"""
    assert "BatchNormalization" in ops(prepared(parse(text, w=normal(4, 4), v=abs(normal(4)))))


@pytest.mark.parametrize(
    ("source", "chain", "left"),
    [("float", (11, 1), 0), ("float", (6, 1), 2), ("float", (9, 1), 2), ("int32", (7, 1), 1)],
)
def test_only_lossless_casts_go(source, chain, left):
    text = f"""g ({source}[9] x) => (float[9] y) {{
        a = Cast<to = {chain[0]}>(x)  b = Cast<to = {chain[1]}>(a)  y = Neg(b) }}"""
    assert ops(prepared(parse(text))).count("Cast") == left


def test_lossless_agrees_with_a_round_trip():
    names = "BOOL INT8 UINT8 INT16 UINT16 FLOAT16 BFLOAT16"
    for source in (ir.DataType[name] for name in names.split()):
        every = np.arange(2 if source.name == "BOOL" else 2**source.bitwidth)
        values = every.astype(f"u{source.bitwidth // 8}").view(source.numpy())
        for target in (ir.DataType[name] for name in f"{names} INT32 FLOAT".split()):
            with np.errstate(all="ignore"):
                exact = values.astype(np.float64)
                same = np.array_equal(exact.astype(target.numpy()).astype(float), exact, True)
            assert is_lossless(source, target) == same, (source, target)


@pytest.mark.parametrize("half", [ir.DataType.FLOAT16, ir.DataType.BFLOAT16])
def test_half_precision_is_computed_in_float32(half):
    kind = half.name.lower()
    text = f"g ({kind}[3] x) => ({kind}[3] y) {{ a = Mul(x, w)  b = Cast<to = {half.value}>(a)"
    x, w = normal(3).astype(half.numpy()), normal(3, seed=1).astype(half.numpy())
    model = prepare(parse(f"{text}  y = Add(b, x) }}", w=w))
    assert [(spec.name, spec.dtype) for spec in input_specs(model)] == [("x", half.numpy())]
    wide = x.astype(np.float32)
    assert Session(model).run({"x": x})["y"].tolist() == (wide * w.astype("f") + wide).tolist()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize("as_node", [True, False])
def test_sparse_constants(indices, as_node):
    proto = parse("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    tensors = map(onnx.numpy_helper.from_array, (np.float32([7, 9]), np.array(indices)), "wi")
    sparse = onnx.helper.make_sparse_tensor(*tensors, [2, 3])
    if as_node:
        proto.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse)
        )
    else:
        proto.graph.sparse_initializer.append(sparse)
    assert constant_of(prepare(proto).graph[0].inputs[1]).tolist() == [[0, 7, 0], [0, 0, 9]]


def test_zipmap_gives_way_to_its_tensor():
    text = """g (float[N,2] x) => (seq(map(int64, float)) scores) {
        p = ai.onnx.ml.Scaler<scale = [2.0], offset = [1.0]>(x)
        scores = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(p) }"""
    model, x = prepare(parse(text)), np.float32([[3, 4]])
    assert [(value.name, value.shape) for value in model.graph.outputs] == [("scores", (1, 2))]
    for each in (model, parse(text)):
        assert Session(each).run({"x": x})["scores"].tolist() == [[4, 6]]


CHAIN = """g (float[{},6] x) => (float[A,B] y) <int64[1] zero = {{0}}, int64[2] to = {{-1, {}}}> {{
    a = Unsqueeze(x, zero)  b = Flatten<axis = 0>(a)  c = Reshape(b, to)  y = Relu(c) }}"""


def test_reshape_chains():
    assert ops(prepared(parse(CHAIN.format(2, 3)))) == ["Reshape", "Relu"]
    assert ops(prepared(parse(CHAIN.format(2, 6)))) == ["Relu"]
    symbolic = InferShapes()(load_model(parse(CHAIN.format("N", 3)))).model
    assert not CollapseReshapes()(symbolic).modified


@pytest.mark.parametrize(
    "call",
    [
        "MaxPool<kernel_shape = [3, 2], strides = [3, 2], pads = [0, 0, 2, 1], ceil_mode = 1>(x)",
        'Resize(x, "", scales)',
        'Resize<mode = "linear">(x, "", scales)',
    ],
)
def test_shapes_are_those_of_the_runtime(call):
    text = f"g (float[1,1,7,10] x) => (float[1,1,A,B] y, int64[4] s) {{ y = {call} s = Shape(y) }}"
    prepared(parse(text, scales=np.float32([1, 1, 1.5, 1.3])))


def test_empty_axes_squeeze_as_in_the_runtime():
    text = "g (float[1,2] x) => (int64[N] s) { y = Squeeze(x, axes)  s = Shape(y) }"
    prepared(parse(text, axes=np.zeros(0, np.int64)))


def test_standard_operators_in_the_runtimes_own_domain():
    text = """g (float[5] x) => (float[5] y) <float s = {0.01}, int16 z = {3}> {
        q = com.microsoft.QuantizeLinear(x, s, z)  d = com.microsoft.DequantizeLinear(q, s, z)
        y = com.microsoft.Gelu(d) }"""
    proto = parse(text, 13)
    proto.opset_import.add(domain="com.microsoft", version=1)
    assert {node.domain for node in prepared(proto).graph} == {""}


def test_the_source_is_never_changed():
    proto = parse("g (float16[N] x) => (float16[N] y) { y = Add(x, w) }", 11, w=np.float16([1]))
    before, loaded = proto.SerializeToString(), load_model(proto)
    snapshot = to_proto(loaded).SerializeToString()
    prepare(proto), prepare(loaded)
    assert proto.SerializeToString() == before
    assert to_proto(loaded).SerializeToString() == snapshot
