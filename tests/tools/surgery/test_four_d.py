"""Each family of operators in rank 4."""

import numpy as np
import pytest

from jst.tools.surgery.four_d import LIFTS
from tests.graph.helpers import normal, parse, run_plain
from tests.tools.surgery.helpers import PIPELINE, assert_4d_inside, only, operated, tensors

CONSTANTS = {
    "v": normal(4),
    "m": normal(4, 5),
    "stack": normal(2, 4, 5),
    "channels": 1 + normal(3) ** 2,
    "kernel": normal(3, 3, 2),
    "half": np.float32(0.5),
    "none": np.int64([]),
    "zero": [0],
    "one": [1],
    "two": [2],
    "last": [-1],
    "ends": [0, -1],
    "single": 1,
    "grid": [[0, 2], [1, 1]],
    "picks": np.int64([[[2, 0]], [[1, 1]]]),
    "pads": [0, 1, 2, 0, 0, 1],
    "pair": [1, 2],
    "flat": [0, -1],
    "wide": [2, 1, 1, 4],
}

BODIES = [
    "y = Clip(x, half)",
    "y = PRelu(x, v)",
    "y = Sum(x, v, half)",
    "c = Less(x, v)  y = Where(c, x, v)",
    "y = Softmax(x)",
    "y = LogSoftmax<axis=1>(x)",
    "y, i = TopK<axis=1>(x, two)",
    "a, y = Split<axis=2, num_outputs=2>(x)",
    "y = Concat<axis=-2>(x, x)",
    "y = LayerNormalization(x, v, v)",
    "y = Trilu(x, single)",
    "y = CumSum(x, single)",
    "y = ReduceMax<keepdims=0>(x, ends)",
    "y = ReduceL2(x, one)",
    "y = ReduceSum<noop_with_empty_axes=1>(x, none)",
    "y = ArgMin<keepdims=0, axis=-1>(x)",
    "y = MatMul(x, m)",
    "y = MatMul(x, v)",
    "y = MatMul(channels, x)",
    "t = Transpose<perm=[0,2,1]>(x)  y = MatMul(x, t)",
    "f = Flatten(x)  y = Gemm<transB=1, alpha=2.0, beta=0.5>(f, f, half)",
    "y = Conv<pads=[1,0], strides=[2], dilations=[2]>(x, kernel, channels)",
    'y = Conv<auto_pad="SAME_LOWER">(x, kernel)',
    "y = ConvTranspose<strides=[2], output_padding=[1]>(x, kernel)",
    "y = AveragePool<kernel_shape=[2], pads=[0,1]>(x)",
    "v2, y = MaxPool<kernel_shape=[2]>(x)",
    "y = GlobalAveragePool(x)",
    "y = BatchNormalization(x, channels, channels, channels, channels)",
    "y = Flatten<axis=2>(x)",
    "y = Reshape(x, flat)",
    "y = Slice(x, last, zero, last, last)",
    "y = Pad(x, pads, half)",
    'y = Pad<mode="reflect">(x, pair, "", last)',
    "y = Expand(x, wide)",
    "y = GatherElements<axis=2>(x, picks)",
    "y = Gather<axis=1>(x, single)",
    "y = Gather<axis=-1>(x, ends)",
    "y = Gather<axis=1>(x, grid)",
]


def model_of(body, shape, sample):
    """A model whose output is declared with the type and rank that it has."""
    draft = parse(f"g (float[{shape}] x) => (y) {{ {body} }}", **CONSTANTS)
    y = run_plain(draft, sample)["y"]
    kind = {"float32": "float"}.get(y.dtype.name, y.dtype.name)
    dims = f"[{','.join('?' * y.ndim)}]" if y.ndim else ""
    return parse(f"g (float[{shape}] x) => ({kind}{dims} y) {{ {body} }}", **CONSTANTS)


@pytest.mark.parametrize("body", BODIES)
def test_the_pipeline_leaves_rank_4_only(body):
    sample = {"x": normal(2, 3, 4)}
    assert_4d_inside(operated(PIPELINE, model_of(body, "2,3,4", sample), sample))


@pytest.mark.parametrize("body", BODIES)
def test_alone_it_keeps_a_symbolic_batch(body):
    sample = {"x": normal(2, 3, 4)}
    model = model_of(body, "N,3,4", sample)
    result = operated("convert_ops_to_4d", model, sample, data={"x": sample["x"][None]})
    assert result.graph.input == model.graph.input
    for node in result.graph.node:
        if node.op_type in LIFTS and node.op_type != "Reshape":
            assert len(tensors(result)[node.output[0]][1]) == 4


@pytest.mark.parametrize(
    "body",
    [
        "y = Transpose<perm=[3,1,0,4,2]>(x)",
        "y = Add(x, v)",
        "y = Softmax<axis=0>(x)",
        "y = ReduceSum(x, two)",
        "y = MatMul(x, m)",
        "y = Concat<axis=0>(x, x)",
    ],
)
def test_rank_5_drops_an_axis_of_length_1(body):
    sample = {"x": normal(1, 2, 3, 1, 4)}
    assert_4d_inside(operated(PIPELINE, model_of(body, "1,2,3,1,4", sample), sample))


@pytest.mark.parametrize("body", ["y = Abs(x)", "y = ReduceSumSquare(x)", "y = Expand(x, pair)"])
def test_scalars(body):
    text = f"g (float x) => (float{'[1,2]' if 'pair' in body else ''} y) {{ {body} }}"
    assert_4d_inside(operated(PIPELINE, parse(text, **CONSTANTS)))


def test_computed_gather_indices_become_int32():
    model = parse("g (int64[2,3] i) => (float[2,3,5] y) { y = Gather(m, i) }", **CONSTANTS)
    result = operated(PIPELINE, model, {"i": np.array([[0, 3, -1], [2, 2, -4]])})
    assert tensors(result)[only(result, "Gather").input[1]] == (np.int32, (6,))


def test_shape_arithmetic_is_left_for_folding():
    text = """g (float[N,3,4] x) => (float[N,2] y) {
        s = Shape(x)  n = Gather(s, zero)  t = Concat<axis=0>(n, two)  y = ConstantOfShape(t) }"""
    result = operated("convert_ops_to_4d", parse(text, **CONSTANTS), {"x": normal(5, 3, 4)})
    assert tensors(result)[only(result, "Concat").output[0]][1] == (2,)


def test_the_branches_of_an_if():
    text = """g (float[2,4] x, bool c) => (float[2,5] y) {
        r = Relu(x)
        y = If(c) <then_branch = a () => (float[2,5] p) { p = MatMul(r, m) },
                   else_branch = b () => (float[2,5] q) { t = MatMul(r, m)  q = Neg(t) }> }"""
    for choice in (True, False):
        operated(PIPELINE, parse(text, **CONSTANTS), {"x": normal(2, 4), "c": np.array(choice)})
