"""The list of nodes that still break a limit."""

import pytest

import jst
from tests.graph.helpers import normal, parse
from tests.tools.surgery.helpers import PIPELINE

CONSTANTS = {"k": normal(2, 2, 1, 1), "long": normal(2, 2, 33, 1), "g": normal(2, 1, 1, 1)}
CONSTANTS |= {"tall": normal(2, 2, 3, 1), "stat": abs(normal(2))}


def reasons(body, shape="1,2,40,2", **options):
    text = f"g (float[{shape}] x) => (float[?,?,?,?] y) {{ {body} }}"
    result = jst.apply_surgery(PIPELINE, parse(text, **CONSTANTS), **options)
    return [(each.op_type, *each.reasons) for each in result.violations]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("y = Conv<strides=[8,1]>(x, k)", None),
        ("y = Conv<strides=[9,1]>(x, k)", "its stride is 9, over 8"),
        ("y = Conv(x, long)", "its kernel is 33, over 32"),
        ("y = Conv<pads=[0,0,0,1]>(x, k)", "its padding is not less than its kernel"),
        ("y = Conv<pads=[2,0,2,0]>(x, tall)", None),
        ("y = Conv<pads=[0,1,0,0]>(x, tall)", "its padding is not less than its kernel"),
        ("y = Conv<dilations=[1,33]>(x, k)", "its dilation is 33, over 32"),
        ("y = MaxPool<kernel_shape=[8,2], strides=[16,1], pads=[7,0,7,0]>(x)", None),
        ("y = MaxPool<kernel_shape=[9,1]>(x)", "its kernel is 9, over 8"),
        ("y = MaxPool<kernel_shape=[2,1], dilations=[2,1]>(x)", "its dilation is 2, over 1"),
        ("y = AveragePool<kernel_shape=[2,2], strides=[17,1]>(x)", "its stride is 17, over 16"),
        ("y = GlobalMaxPool(x)", "its kernel is 40, over 8"),
        ("t = MaxPool<kernel_shape=[5,1], strides=[5,1]>(x)  y = GlobalAveragePool(t)", None),
        ("a = Abs(x)  s = Sum(a, x, x)  y = BatchNormalization(s, stat, stat, stat, stat)", None),
        ("y = ConvTranspose(x, k)", None),
        ("y = ConvTranspose<strides=[32,32]>(x, k)", None),
        ("y = ConvTranspose<strides=[64,1]>(x, k)", None),
        ("y = ConvTranspose<strides=[64,2]>(x, k)", "its stride is 64, over 32"),
        ("y = ConvTranspose<pads=[1,0,0,0]>(x, k)", "it has padding"),
        ("y = ConvTranspose<group=2>(x, g)", "it has groups"),
        ("y = ConvTranspose<dilations=[2,2]>(x, k)", "it has dilation"),
        ("t = Transpose<perm=[0,1,3,2]>(x)  y = MatMul(x, t)", "its weights are not constant"),
        ("y = Concat<axis=-3>(x, x)", None),
        ("y = Concat<axis=2>(x, x)", "it does not join along the channels"),
        ("y = LRN<size=9>(x)", None),
        ("y = LRN<size=11>(x)", "its window is 11, not 3, 5, 7 or 9"),
        ("y = Softmax(x)", None),
        ("y = ReduceMax(x)", None),
        ("y = ReduceMean(x)", "Max is the only supported reduction"),
        ("y = Div(x, x)", "it is supported with restrictions only"),
        ("c = Less(x, x)  y = Cast<to=1>(c)", "comparisons run in int8 only"),
        ("y = Erf(x)", "the DLA has no such layer"),
    ],
)
def test_layer_limits(body, wanted):
    assert [reason for _, reason in reasons(body)] == ([wanted] if wanted else [])


@pytest.mark.parametrize(
    ("shape", "target", "wanted"),
    [
        ("4096,1,1,1", "orin", []),
        ("4097,1,1,1", "orin", [("Relu", "its batch is 4097, over 4096")]),
        ("1,8192,1,1", "orin", []),
        ("1,1,8193,1", "orin", [("Relu", "it has a dimension of 8193, over 8192")]),
        ("2,1,1,1", "windows", [("Relu", "its batch is 2, over 1")]),
    ],
)
def test_size_limits(shape, target, wanted):
    assert reasons("y = Relu(x)", shape, target=target) == wanted


def test_softmax_needs_orin():
    assert reasons("y = Softmax(x)", target="xavier") == [("Softmax", "only Orin has this layer")]


def test_a_comparison_must_be_cast_at_once():
    less, where = reasons("n = Neg(x)  c = Less(x, n)  y = Where(c, x, n)")[1:]
    assert "its result is not cast at once" in less and where == ("Where", "it needs rewriting")
