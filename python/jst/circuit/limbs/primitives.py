"""Each int64 primitive on limbs."""

import numpy as np

from jst.circuit.gadgets.maximum import window_positions
from jst.circuit.limbs.arithmetic import Arithmetic, Limbs
from jst.circuit.limbs.division import divide
from jst.int64 import movement, ops
from jst.int64.graph import Op, Tensor, constant
from jst.int64.interval import Interval
from jst.tensors import Ints, Shape


def compute(make: Arithmetic, tensor: Tensor, operands: list[Limbs]) -> Limbs:
    """The value of `tensor`, from those of its operands. Their limbs have the operands' shapes."""
    op, x = tensor.op, operands[0]
    match op:
        case ops.Add():
            return make.add(*operands)
        case ops.Mul() | ops.Lookup():
            return make.product(op, x, operands[1])
        case ops.MatMul():
            return make.add(make.product(op, x, operands[1], constant(0)), operands[2])
        case ops.Conv():
            channels = tensor.operands[2].shape
            column = movement.Reshape((*channels, *[1] * len(op.window.kernel)))
            product = make.product(op, x, operands[1], constant(np.zeros(channels)))
            return make.add(product, moved(make, column, operands[2]))
        case ops.Rescale(divisor) if int(divisor).bit_count() == 1:
            return make.carry(x, int(divisor).bit_length() - 1)[1]
        case ops.Rescale(divisor):
            return divide(make, x, make.constant(divisor), tensor.interval)
        case ops.Divide():
            return divide(make, x, operands[1], tensor.interval)
        case ops.Relu():
            return _relu(make, x)
        case ops.Max():
            return _larger(make, x, operands[1])
        case ops.MaxPool():
            return _max_pool(make, op, x, tensor.operands[0].shape)
        case ops.Piecewise():
            return _piecewise(make, op, x)
        case ops.Between(positions):
            flat = moved(make, movement.Reshape((tensor.operands[0].size,)), x)
            return _between(make, moved(make, movement.Take(0, positions), flat), *operands[1:])
        case ops.RangeCheck():
            return within(make, x, tensor.interval)
    assert isinstance(op, movement.Movement), f"{op} has no rule for limbs"
    return moved(make, op, *operands)


def within(make: Arithmetic, x: Limbs, bounds: Interval) -> Limbs:
    """x, held to `bounds`."""
    if bounds.signed_bits <= make.field.most_bits:
        return {0: make.joined(x, bounds)}
    make.require_natural(make.add(x, make.constant(-bounds.low)))
    make.require_natural(make.subtract(make.constant(bounds.high), x))
    return x


def moved(make: Arithmetic, op: Op, *operands: Limbs) -> Limbs:
    """Movement, limb by limb."""
    zeros = [constant(np.zeros(_shape(x))) for x in operands]
    return {
        shift: make.apply(
            op,
            *(
                make.broadcast(x.get(shift, zero), zero.shape)
                for x, zero in zip(operands, zeros, strict=True)
            ),
        )
        for shift in sorted(set[int]().union(*operands))
    }


def _shape(x: Limbs) -> Shape:
    return np.broadcast_shapes(*(limb.shape for limb in x.values()))


def _is_natural(make: Arithmetic, x: Limbs) -> Tensor:
    return make.apply(ops.Add(), make.sign(x), constant(1))


def _relu(make: Arithmetic, x: Limbs) -> Limbs:
    return make.product(ops.Mul(), x, {0: _is_natural(make, x)})


def _larger(make: Arithmetic, a: Limbs, b: Limbs) -> Limbs:
    return make.add(b, _relu(make, make.subtract(a, b)))


def _between(make: Arithmetic, x: Limbs, low: Limbs, high: Limbs) -> Limbs:
    above, below = (_is_natural(make, make.subtract(*pair)) for pair in ((x, low), (high, x)))
    return {0: make.apply(ops.Mul(), above, below)}


def _max_pool(make: Arithmetic, op: ops.MaxPool, x: Limbs, shape: Shape) -> Limbs:
    """One axis after another. A window that padding shortens repeats its last element."""
    for axis, count in enumerate(op.shape(shape)[2:], start=2):
        windows = window_positions(op.window, axis - 2, shape[axis], count)
        taps = [
            movement.Take(axis, np.array([window[min(i, len(window) - 1)] for window in windows]))
            for i in range(max(map(len, windows)))
        ]
        first, *others = (moved(make, tap, x) for tap in taps)
        for other in others:
            first = _larger(make, first, other)
        x = first
    return x


def _piecewise(make: Arithmetic, op: ops.Piecewise, x: Limbs) -> Limbs:
    """Find the segment by bisection. Tables are filled up with the last edge, which x is below."""
    steps, index = (len(op.values) - 1).bit_length(), constant(0)

    def read(table: Ints, at: Tensor) -> Limbs:
        filled = np.pad(table, (0, 1 << steps), "edge")[: 1 << steps]
        return make.product(ops.Lookup(), {0: at}, make.constant(filled))

    for stride in (constant(1 << step) for step in reversed(range(steps))):
        edge = read(op.edges, make.apply(ops.Add(), index, stride))
        reached = _is_natural(make, make.subtract(x, edge))
        index = make.apply(ops.Add(), index, make.apply(ops.Mul(), reached, stride))
    inside = make.subtract(x, read(op.edges, index))
    return make.add(read(op.values, index), make.product(ops.Mul(), read(op.slopes, index), inside))
