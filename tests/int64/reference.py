"""The primitives by their definitions, in loops over Python's integers."""

import itertools

import numpy as np

from jst.int64 import movement, ops


def big(array):
    """The array in Python's integers."""
    return np.asarray(array).astype(object)


def _positions(window, spatial):
    rank = len(spatial)
    counts = []
    for axis, size in enumerate(spatial):
        last_tap = (window.kernel[axis] - 1) * window.dilations[axis]
        stop = size + window.pads[rank + axis] - last_tap
        counts.append(len(range(-window.pads[axis], stop, window.strides[axis])))
    return counts


def _taps(window, position, spatial):
    for tap in np.ndindex(*window.kernel):
        axes = zip(position, window.strides, tap, window.dilations, window.pads, strict=False)
        place = [p * stride + t * dilation - pad for p, stride, t, dilation, pad in axes]
        if all(0 <= i < size for i, size in zip(place, spatial, strict=True)):
            yield tap, place


def conv(x, w, window, group):
    """The convolution, without a bias."""
    x, w = big(x), big(w)
    out = np.zeros((len(x), len(w), *_positions(window, x.shape[2:])), object)
    for n, m, *position in np.ndindex(out.shape):
        first = m // (len(w) // group) * w.shape[1]
        terms = itertools.product(range(w.shape[1]), _taps(window, position, x.shape[2:]))
        out[n, m, *position] = sum(x[n, first + c, *at] * w[m, c, *tap] for c, (tap, at) in terms)
    return out


def max_pool(x, window):
    """The pool; None where a window holds only padding."""
    out = np.zeros((*x.shape[:2], *_positions(window, x.shape[2:])), object)
    for n, c, *position in np.ndindex(out.shape):
        seen = (int(x[n, c, *at]) for _, at in _taps(window, position, x.shape[2:]))
        out[n, c, *position] = max(seen, default=None)
    return out


def _each(function, *arrays):
    return big(np.frompyfunc(function, len(arrays), 1)(*arrays))


def _piece(op, x):
    i = max(i for i, edge in enumerate(op.edges.tolist()) if edge <= x)
    return int(op.values[i]) + int(op.slopes[i]) * (x - int(op.edges[i]))


_DEFINITIONS = {
    ops.Add: lambda op, a, b: _each(int.__add__, a, b),
    ops.Mul: lambda op, a, b: _each(int.__mul__, a, b),
    ops.Max: lambda op, a, b: _each(max, a, b),
    ops.Relu: lambda op, x: _each(lambda v: max(v, 0), x),
    ops.Between: lambda op, x, low, high: _each(
        lambda v, a, b: int(a <= v <= b), x.ravel()[op.positions], low, high
    ),
    ops.Rescale: lambda op, x: _each(lambda v: v // op.divisor, x),
    ops.Divide: lambda op, a, b: _each(int.__floordiv__, a, b),
    ops.RangeCheck: lambda op, x: x,
    ops.Lookup: lambda op, x, table: table[x.astype(int)],
    ops.Piecewise: lambda op, x: _each(lambda v: _piece(op, v), x),
    ops.MaxPool: lambda op, x: max_pool(x, op.window),
    ops.Conv: lambda op, x, w, b: (conv(x, w, op.window, op.group).swapaxes(1, -1) + b).swapaxes(
        1, -1
    ),
    ops.MatMul: lambda op, a, b, bias: a @ b + bias,
    movement.Reshape: lambda op, x: x.reshape(op.target),
    movement.Transpose: lambda op, x: x.transpose(op.perm),
    movement.Concat: lambda op, *parts: np.concatenate(parts, op.axis),
    movement.Take: lambda op, x: x[(slice(None),) * op.axis + (op.indices,)],
}
PRIMITIVES = set(_DEFINITIONS)


def run(graph, inputs):
    """Every tensor's value from the scaled inputs, or None if a range check fails."""
    values = {port.tensor: big(inputs[port.spec.name]) for port in graph.inputs}
    for tensor in graph.tensors:
        if tensor.value is not None:
            values[tensor] = big(tensor.value)
        elif tensor.op is not None:
            operands = (values[operand] for operand in tensor.operands)
            values[tensor] = big(_DEFINITIONS[type(tensor.op)](tensor.op, *operands))
        if isinstance(tensor.op, ops.RangeCheck):
            bounds = tensor.op.bounds
            if not all(bounds.low <= value <= bounds.high for value in values[tensor].flat):
                return None
    return values
