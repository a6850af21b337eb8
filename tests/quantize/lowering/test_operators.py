"""Forms that exporters write and that the onnx package's cases leave out."""

import numpy as np
import pytest

from jst.int64 import ops
from tests.quantize.lowering.helpers import agrees, normal

IMAGE = {"x": normal(1, 4, 5, 6)}


def tables(graph):
    return [tensor for tensor in graph.tensors if isinstance(tensor.op, ops.Piecewise)]


@pytest.mark.parametrize(
    ("node", "x", "w"),
    [
        ("Conv<strides=[2], dilations=[2], pads=[3,0]>", (2, 2, 9), (4, 2, 3)),
        ("Conv<group=2, pads=[1,0,1,0,1,0]>", (1, 4, 3, 4, 3), (4, 2, 2, 3, 2)),
        ("ConvTranspose<group=2, strides=[2,3], dilations=[2,1]>", (1, 4, 3, 2), (4, 2, 2, 3)),
        ("ConvTranspose<strides=[3], output_padding=[2], pads=[4,1]>", (2, 2, 4), (2, 4, 3)),
        ("ConvTranspose<strides=[2,2], output_shape=[6,4]>", (1, 1, 3, 2), (1, 4, 3, 3)),
        ('ConvTranspose<strides=[3], auto_pad="SAME_UPPER">', (1, 1, 3), (1, 4, 2)),
    ],
)
def test_convolutions(node, x, w):
    agrees(f"y = {node}(x, w, b)", {"x": normal(*x)}, w=normal(*w), b=normal(4))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 2, 3, 4), (2, 2, 5, 4)]),
        ("...ij, ...jk", [(1, 2, 3), (4, 3, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 2)]),
        ("ij,ij,ij->j", [(2, 3), (2, 3), (2, 3)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("ba", [(2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    sample = {f"x{n}": normal(*shape, seed=n) for n, shape in enumerate(shapes)}
    agrees(f'y = Einsum<equation="{equation}">({", ".join(sample)})', sample)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize("target", ["scales", ", sizes"])
def test_resize(mode, coordinates, target):
    node = f'Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">'
    agrees(f"y = {node}(x, , {target})", IMAGE, scales=[1, 1, 2, 0.6], sizes=[1, 4, 1, 14])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_that_also_crops(mode):
    agrees(f'y = Pad<mode="{mode}">(x, p, v)', IMAGE, p=[0, 0, 2, -1, 0, 1, 1, 3], v=0.3)


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(-1, -(2**63), -1), (9, 0, -2), (-9, 2**63 - 1, 4), (-9, -9, -1), (3, 3, 1)],
)
def test_slice_clamps_its_ends(start, end, step):
    body = "s = Slice(x, a, b, axes, c) y = Concat<axis=3>(s, x)"
    agrees(body, IMAGE, a=[start], b=[end], c=[step], axes=[3])


def test_powers():
    agrees("y = Pow(x, p)", {"x": np.abs(normal(2, 6)) + 1}, p=[2, 0.5, -1, 0, 5, 2])


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization<axis=2>(x, plane)",
        "InstanceNormalization(x, g, g)",
        "GroupNormalization<num_groups=2>(x, g, g)",
        "BatchNormalization(x, g, g, g, v)",
        "LpNormalization<axis=1>(x)",
    ],
)
def test_normalization_takes_its_root_after_reducing(node):
    graph = agrees(f"y = {node}", IMAGE, plane=normal(5, 6), g=normal(4), v=[1, 0.1, 3, 2])
    assert sum(table.size for table in tables(graph)) <= IMAGE["x"].size / 4


def test_spelled_out_layer_normalization():
    body = """m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last)
        e = Add(v, epsilon) s = Sqrt(e) y = Div(c, s)"""
    agrees(body, IMAGE, last=[-1], two=2.0, epsilon=1e-12)


def test_chain_of_elementwise_operators_is_one_table():
    body = """p = Pow(x, three) m = Mul(p, k) a = Add(x, m) t = Tanh(a) b = Add(t, one)
        y = Mul(x, b)"""
    assert len(tables(agrees(body, IMAGE, three=3.0, k=0.044715, one=1.0))) == 1


@pytest.mark.parametrize("node", ["LeakyRelu(x)", "HardSwish(x)", "HardSigmoid(x)", "PRelu(x, s)"])
def test_piecewise_linear_activation_needs_no_table(node):
    assert not tables(agrees(f"y = {node}", IMAGE, s=normal(4, 1, 1)))


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent(op, gates):
    weights = {
        "w": normal(2, 3 * gates, 2),
        "r": normal(2, 3 * gates, 3),
        "b": normal(2, 6 * gates),
    }
    body = f'y, h = {op}<hidden_size=3, direction="bidirectional">(x, w, r, b)'
    agrees(body, {"x": normal(3, 2, 2)}, outputs="y h", **weights)


def test_control_flow():
    body = """y = Loop(count, yes, x) <
        body = step (int64 i, bool c, float[3] s) => (bool d, float[3] t) {
        d = Identity(c)
        t = If(yes) <then_branch = a () => (float[3] u) { u = Tanh(s) },
                     else_branch = b () => (float[3] v) { v = Neg(s) }> }>"""
    agrees(body, {"x": normal(3)}, count=3, yes=True)


@pytest.mark.parametrize(
    ("op", "low", "high"),
    [
        *((op, -1, 1) for op in ("Asin", "Acos", "Tan")),
        *((op, -5, 5) for op in ("Atan", "Sinh", "Cosh", "Asinh")),
        ("Acosh", 1, 9),
        ("Atanh", -0.99, 0.99),
    ],
)
def test_circular_and_hyperbolic_functions(op, low, high):
    agrees(f"y = {op}(x)", {"x": np.linspace(low, high, 23, dtype=np.float32)})


def test_tangent_over_many_periods():
    x = (np.linspace(-1.3, 1.3, 15) + np.pi * np.arange(-7, 8)).astype(np.float32)
    agrees("y = Tan(x)", {"x": x}, [{"x": x + np.float32(shift)} for shift in (-0.05, 0.07)])
