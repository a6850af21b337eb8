"""Random graphs of continuous operators, in which errors can be bounded."""

import numpy as np
from hypothesis import strategies as st

from tests.quantize.lowering.helpers import build

SHAPE = (1, 4, 4, 4)
STRAIGHT = ("Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Neg", "Abs")
SMOOTH = ("Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Erf", "Gelu")

# Each keeps SHAPE. {a} and {b} are earlier tensors, {y} is the result, and {y}1... are its own.
# {weights}, {kernel}, {channels} and {any} are new random constants, and {axis} a random axis.
STEPS = [
    *(f"{{y}} = {op}({{a}})" for op in (*STRAIGHT, *SMOOTH)),
    *(
        f"{{y}} = {op}({{a}}, {other})"
        for op in ("Add", "Sub", "Mul", "Max", "Min", "Mean", "PRelu")
        for other in ("{b}", "{any}")
    ),
    *(
        f"{{y}}1 = Reduce{kind}({{a}}, {{axes}}) {{y}} = Sub({{b}}, {{y}}1)"
        for kind in ("Sum", "Mean", "Max", "Min", "L1", "LogSumExp", "SumSquare")
    ),
    "{y} = MatMul({a}, {b})",
    "{y} = MatMul({a}, {weights})",
    "{y} = MatMul({weights}, {a})",
    '{y} = Einsum<equation="nchw,ndhw->nchd">({a}, {b})',
    "{y} = Conv<pads=[1,1,1,1], group=2>({a}, {kernel}, {channels})",
    "{y} = ConvTranspose<pads=[2,0,0,2], group=2>({a}, {kernel})",
    '{y} = MaxPool<kernel_shape=[2,3], auto_pad="SAME_LOWER">({a})',
    "{y} = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "{y}1 = GlobalAveragePool({a}) {y}2 = Sigmoid({y}1) {y} = Mul({b}, {y}2)",
    "{y} = Softmax<axis={axis}>({a})",
    "{y} = LogSoftmax<axis={axis}>({a})",
    "{y} = LayerNormalization<epsilon=0.01>({a}, {channels})",
    "{y} = InstanceNormalization<epsilon=0.01>({a}, {channels}, {channels})",
    "{y}1 = Abs({b}) {y}2 = Add({y}1, half) {y} = Div({a}, {y}2)",
    "{y}1 = Mul({a}, {a}) {y}2 = Add({y}1, half) {y} = Sqrt({y}2)",
    "{y}1 = Softplus({a}) {y}2 = Add({y}1, half) {y} = Log({y}2)",
    "{y}1 = Tanh({a}) {y} = Exp({y}1)",
    "{y} = Clip({a}, , half)",
    "{y}1 = Less({a}, {b}) {y} = Where({y}1, {a}, {b})",
    "{y}1 = Squeeze({axes}) {y} = CumSum({a}, {y}1)",
    "{y}, {y}1 = TopK<axis={axis}>({a}, four)",
    "{y} = Transpose<perm=[0,3,1,2]>({a})",
    "{y} = Gather<axis={axis}>({a}, picks)",
    "{y}1 = DepthToSpace<blocksize=2>({a}) {y} = Reshape({y}1, shape)",
    "{y}1 = Concat<axis={axis}>({a}, {b}) {y} = Slice({y}1, one, eight, {axes}, two)",
    '{y}1 = Concat<axis=2>({a}, {b}) {y} = Resize<mode="linear">({y}1, , , shape)',
    '{y} = Pad<mode="reflect">({a}, shift)',
]
FIXED = {
    "half": 0.5,
    "one": [1],
    "two": [2],
    "four": [4],
    "eight": [8],
    "picks": [3, 0, 0, -2],
    "shape": SHAPE,
    "shift": [0, 0, 1, 0, 0, 0, -1, 0],
}


@st.composite
def float_graphs(draw, samples):
    """A model, and samples for it. Its weights and samples are normal, as trained ones are."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def normal(*shape):
        return random.normal(size=shape).astype(np.float32)

    tensors, lines, constants = ["u", "v"], [], dict(FIXED)
    for number, step in enumerate(draw(st.lists(st.sampled_from(STEPS), min_size=4, max_size=7))):
        y, axis = f"t{number}_", draw(st.integers(1, 3))
        own = {
            "weights": normal(4, 4) / 2,
            "kernel": normal(4, 2, 3, 3) / 4,
            "channels": normal(4),
            "any": normal(*(size if random.integers(2) else 1 for size in SHAPE[axis:])),
            "axes": [axis],
        }
        constants |= {y + name: value for name, value in own.items()}
        names = {name: y + name for name in own}
        a, b = tensors[-1], draw(st.sampled_from(tensors[:-1]))
        lines.append(step.format(y=y, a=a, b=b, axis=axis, **names))
        tensors.append(y)
    spread = np.float32(2.0 ** draw(st.integers(-3, 2)))
    data = [{"u": normal(*SHAPE), "v": normal(*SHAPE) * spread} for _ in range(samples)]
    return build("\n".join(lines), data[0], outputs=tensors[-1], **constants), data
