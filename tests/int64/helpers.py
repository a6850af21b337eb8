"""Random int64 graphs that cover every primitive, and samples for them."""

import math
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

from jst.encoding import Encoding
from jst.errors import OutOfRangeError
from jst.int64 import movement, ops
from jst.int64.evaluate import evaluate
from jst.int64.graph import Graph, NoRoomError, Port, Tensor, apply, constant
from jst.int64.interval import INT64, Interval
from jst.tensors import TensorSpec
from jst_ops.window import Window


def checked_input(name, shape, bounds, *, scale=1, dtype=np.float64, **check):
    """An input port, and its tensor after the range check."""
    raw = Tensor(tuple(shape), INT64, scale=Fraction(scale), source=name)
    op = ops.RangeCheck(Interval(*bounds), name, **check)
    port = Port(TensorSpec(name, np.dtype(dtype), raw.shape), Encoding(scale), raw)
    return port, apply(op, raw, scale=Fraction(scale), layer=name)


def output(name, tensor, scale=1):
    """A float32 output port."""
    return Port(TensorSpec(name, np.dtype(np.float32), tensor.shape), Encoding(scale), tensor)


GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
"""For bulk values, which are not worth shrinking one by one."""


@st.composite
def graphs(draw, *, first=None, steps=8, bits=6, max_size=200):
    """Graphs of `steps` steps, on inputs and constants of up to `bits` bits.

    Every result that nothing reads is an output. `first`, one of `STEPS`, opens the graph.
    """
    maker = _Maker(draw(GENERATORS), bits, lambda low, high: draw(st.integers(low, high)))
    return _grow(maker, first, steps, max_size)


def random_graph(seed, *, steps=8, bits=6, max_size=200):
    """One such graph, for tests that count over many. Seeds 0 to 16 each open with another step."""
    rng = np.random.default_rng(seed)
    maker = _Maker(rng, bits, lambda low, high: int(rng.integers(low, high, endpoint=True)))
    return _grow(maker, STEPS[seed % len(STEPS)], steps, max_size)


def _grow(maker, first, steps, max_size):
    ports = [maker.input(f"x{i}") for i in range(maker.between(1, 2))]
    done = 0
    while done < steps:
        step = first if first and done == 0 else maker.pick(STEPS)
        maker.layer = f"step{done}"
        try:
            result = step(maker, maker.pick(maker.pool[-3:]))
        except (NoRoomError, ValueError):
            result = None
        if result is None or result.size > max_size:
            done += maker.rng.random() < 0.02
        else:
            result.source = f"t{done}"
            maker.pool.append(result)
            done += 1
    everything = Graph((), tuple(output("", tensor) for tensor in maker.pool)).tensors
    read = {operand for tensor in everything for operand in tensor.operands}
    ends = [tensor for tensor in maker.pool if tensor not in read]
    outputs = [output(f"y{i}", tensor, 2**i) for i, tensor in enumerate(ends)]
    return Graph(tuple(ports), tuple(outputs), {"steps": steps})


def random_sample(graph, seed, *, extreme=False):
    """Inputs within their own range checks; with `extreme`, each at one of its bounds."""
    rng = np.random.default_rng(seed)
    checks = {t.operands[0]: t for t in graph.tensors if isinstance(t.op, ops.RangeCheck)}
    sample = {}
    for port in graph.inputs:
        bounds = checks[port.tensor].interval if port.tensor in checks else Interval(0, 0)
        values = rng.integers(bounds.low, bounds.high, port.tensor.shape, endpoint=True)
        if extreme:
            high = rng.random(port.tensor.shape) < rng.choice([0, 0.5, 0.5, 1])
            values = np.where(high, bounds.high, bounds.low)
        real = values if port.scale == 1 else values / port.scale
        sample[port.spec.name] = np.asarray(real, port.spec.dtype)
    return sample


def passing_sample(graph, seed):
    """A random sample that passes the inner range checks too, or None."""
    for attempt in range(20):
        sample = random_sample(graph, (seed, attempt))
        try:
            evaluate(graph, sample)
        except OutOfRangeError:
            continue
        return sample
    return None


@st.composite
def windows(draw, *, pool=False):
    """Small windows of up to three axes, with any strides, dilations and uneven padding."""
    rank = draw(st.integers(1, 3))
    kernel, strides, dilations = (draw(st.tuples(*[st.integers(1, n)] * rank)) for n in (3, 2, 2))
    pads = tuple(draw(st.integers(0, k - 1 if pool else 2)) for k in kernel * 2)
    return Window(kernel, strides, pads, dilations)


def _window(rng, rank, *, pool=False):
    kernel, strides, dilations = (tuple(rng.integers(1, n, rank).tolist()) for n in (4, 3, 3))
    pads = tuple(int(rng.integers(0, k if pool else 3)) for k in kernel * 2)
    return Window(kernel, strides, pads, dilations)


class _Maker:
    def __init__(self, rng, bits, between):
        self.rng, self.bits, self.between, self.pool, self.layer = rng, bits, between, [], ""

    def pick(self, items):
        return items[self.between(0, len(items) - 1)]

    def ints(self, *shape):
        limit = 2 ** self.between(1, self.bits)
        return np.asarray(self.rng.integers(-limit, limit, shape, endpoint=True))

    def apply(self, op, *operands):
        return apply(op, *operands, layer=self.layer, scale=Fraction(self.between(1, 9), 2))

    def input(self, name):
        shape = [self.between(1, 2), *(self.between(2, 4) for _ in range(self.between(2, 3)))]
        bounds = self.pick([0, -self.between(1, 2**self.bits)]), self.between(1, 2**self.bits)
        real = self.bits <= 50 and self.between(0, 3)
        kind = {"scale": 2 ** self.between(0, 4)} if real else {"dtype": np.int64}
        port, tensor = checked_input(name, shape, bounds, **kind)
        self.pool.append(tensor)
        return port

    def partner(self, x):
        """A tensor that broadcasts with x: a result, x itself or a constant."""
        if self.between(0, 1):
            return self.pick([tensor for tensor in self.pool if tensor.shape == x.shape])
        shape = [self.pick([1, size]) for size in x.shape[self.between(0, len(x.shape)) :]]
        return constant(self.ints(*shape))

    def weights(self, x, *shape):
        """A constant, or now and then elements of x."""
        if self.between(0, 3):
            return constant(self.ints(*shape))
        flat = self.apply(movement.Reshape((x.size,)), x)
        return self.apply(movement.Take(0, self.rng.integers(0, x.size, shape)), flat)

    def maybe_rescale(self, x):
        return _rescale(self, x) if self.between(0, 1) else x


def _binary(op):
    return lambda m, x: m.apply(op, *[x, m.partner(x)][:: m.pick([1, -1])])


def _rescale(m, x):
    return m.apply(ops.Rescale(m.pick([2 ** m.between(0, m.bits), m.between(1, 2**m.bits)])), x)


def _divide(m, x):
    positive = m.apply(ops.Add(), m.apply(ops.Relu(), m.partner(x)), constant(m.between(1, 5)))
    return m.apply(ops.Divide(), x, positive)


def _between(m, x):
    positions = m.rng.integers(0, min(x.size, 3), m.between(1, 9))
    low, high = (constant(m.ints(positions.size)) for _ in range(2))
    return m.apply(ops.Between(positions), x, low, high)


def _range_check(m, x):
    cut = (x.interval.high - x.interval.low) // 16
    bounds = Interval(x.interval.low + m.pick([-1, cut]), x.interval.high - m.pick([-1, cut]))
    return m.apply(ops.RangeCheck(bounds, x.source or "x", 4.0, bounds.peak / 4), x)


def _lookup(m, x):
    index = m.apply(ops.Add(), x, constant(-x.interval.low))
    index = m.apply(ops.Rescale(index.interval.high // m.between(2, 12) + 1), index)
    row = m.pick([(), (), (2,)])
    return m.apply(
        ops.Lookup(), index, constant(m.ints(index.interval.high + m.between(1, 2), *row))
    )


def _piecewise(m, x):
    inner = m.rng.integers(x.interval.low, x.interval.high, m.between(0, 5), endpoint=True)
    if x.interval.peak >= 2**62:
        raise ValueError("no room for the outer edges")
    outer = [x.interval.low - m.between(0, 1), x.interval.high + m.between(1, 2)]
    edges = np.unique([*inner, *outer])
    return m.apply(ops.Piecewise(edges, m.ints(len(edges) - 1), m.ints(len(edges) - 1)), x)


def _spatial_rank(x):
    if len(x.shape) < 3:
        raise ValueError("no spatial axis")
    return len(x.shape) - 2


def _max_pool(m, x):
    return m.apply(ops.MaxPool(_window(m.rng, _spatial_rank(x), pool=True)), x)


def _conv(m, x):
    window = _window(m.rng, _spatial_rank(x))
    group = m.pick([g for g in range(1, x.shape[1] + 1) if x.shape[1] % g == 0])
    filters = group * m.between(1, 2)
    w = m.weights(x, filters, x.shape[1] // group, *window.kernel)
    return m.maybe_rescale(m.apply(ops.Conv(window, group), x, w, constant(m.ints(filters))))


def _matmul(m, x):
    if len(x.shape) < 2 or m.between(0, 1):
        x = m.apply(movement.Reshape((math.prod(x.shape[:-1]), math.prod(x.shape[-1:]))), x)
    batch, free = m.pick([(), x.shape[:-2]]), m.between(1, 3)
    if m.between(0, 2):
        a, b = x, m.weights(x, *batch, x.shape[-1], free)
    else:
        a, b = m.weights(x, *batch, free, x.shape[-2]), x
    bias = constant(m.ints(*m.pick([(), (b.shape[-1],), (a.shape[-2], 1)])))
    return m.maybe_rescale(m.apply(ops.MatMul(), a, b, bias))


def _reshape(m, x):
    target = m.pick([(x.size,), (1, *x.shape)[-4:], x.shape[::-1], (1, 1, x.size), ()])
    return m.apply(movement.Reshape(target), x)


def _transpose(m, x):
    return m.apply(movement.Transpose(tuple(m.rng.permutation(len(x.shape)).tolist())), x)


def _concat(m, x):
    other = m.pick([constant(m.ints(*x.shape)), *(t for t in m.pool if t.shape == x.shape)])
    return m.apply(movement.Concat(m.between(0, len(x.shape) - 1)), x, other)


def _take(m, x):
    axis = m.between(0, len(x.shape) - 1)
    indices = m.rng.integers(0, x.shape[axis], m.pick([(), (1,), (3,), (2, 2)]))
    return m.apply(movement.Take(axis, np.asarray(indices)), x)


STEPS = [
    _binary(ops.Add()),
    _binary(ops.Mul()),
    _binary(ops.Max()),
    lambda m, x: m.apply(ops.Relu(), x),
    _rescale,
    _divide,
    _range_check,
    _lookup,
    _piecewise,
    _max_pool,
    _conv,
    _matmul,
    _reshape,
    _transpose,
    _concat,
    _take,
    _between,
]
