"""A scale for each column or channel, in a planner that knows one scale for each tensor.

A value whose columns differ in size is held times a power of two for each column. Ports and
constant weights take such factors in and out at no cost, and most other steps pass them on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from jst.int64 import ops
from jst.int64.graph import walk
from jst.int64.movement import Concat, Movement
from jst.quantize.optimize import balance_rules as rules
from jst.quantize.optimize.columns import ONE, Columns, factors_for
from jst.quantize.optimize.factors import Held, compacted, with_rank
from jst.quantize.optimize.rewrite import readers_of
from jst.quantize.real import Amplify, Function, Quotient, RealGraph, Step, Value
from jst.tensors import Reals

_TABLE_COLUMNS, _TABLE_SPREAD = 256, 256
_MASK_RANK = 4  # integers that reach this rank are no table's columns, but an attention mask


@dataclass(frozen=True)
class Balanced:
    """A graph with even columns. It is `needed` for a table whose small columns would vanish."""

    graph: RealGraph
    needed: bool


def balance(graph: RealGraph, seen: Mapping[Value, Columns], *, ports: bool) -> Balanced | None:
    """A copy of the graph with even columns, or None if they are even already.

    Without `ports`, each input keeps one scale, and so one range for all its columns.
    """
    balancer = _Balancer(seen)
    readers = readers_of(graph)
    inputs = {
        spec: balancer.add_input(x, ports=ports) if readers[x] else x
        for spec, x in graph.inputs.items()
    }
    for value in graph.values():
        balancer.add(value)
    outputs = {spec: balancer.output(x) for spec, x in graph.outputs.items()}
    result = replace(graph, inputs=inputs, outputs=outputs)
    changed = any(
        x.factors is not None or x.extra_bits or isinstance(x.op, Amplify) for x in result.values()
    )
    return Balanced(result, balancer.needed) if changed else None


class _Balancer:
    """Rebuilds values in order. Raw ones are the inputs' own columns, shifted or scaled at most."""

    def __init__(self, seen: Mapping[Value, Columns]) -> None:
        self.needed = False
        self._seen = seen
        self._held: dict[Value, Held] = {}
        self._raw: set[Value] = set()
        self._named: set[Value] = set()

    def add_input(self, value: Value, *, ports: bool) -> Value:
        """The input that stands for this one."""
        self._raw.add(value)
        if value.integer:
            return value
        sizes, columns = self._sizes(value), self._seen[value].along(-1) if value.rank else None
        factors, spread = factors_for(sizes), 1.0
        if columns is not None and (far := columns.centres() != 0).any():
            spread = float((columns.peaks[far] / (columns.high - columns.low)[far]).max())
        if ports:
            new = replace(value, extra_bits=int(np.log2(spread)))
            self._record(value, Held(new, factors, sizes))
        else:
            new = replace(value, extra_bits=int(np.log2(spread * factors.max())))
            self._record(value, _evened(Held(new, ONE, sizes)))
        return new

    def add(self, value: Value) -> None:
        """Rebuild a value whose operands are done."""
        if value in self._held:
            return
        if value.op is None:
            sizes = self._sizes(value) if value.constant is None else ONE
            self._held[value] = Held(value, ONE, sizes)
            self._named.add(value)
            return
        computed = [x for x in value.operands if x.constant is None and not x.integer]
        own = self._raw.issuperset(computed) if computed else value.rank < _MASK_RANK
        if isinstance(value.op, Movement | ops.Add | ops.Mul) and own:
            self._raw.add(value)
        held = self._rebuilt(value)
        if value in self._raw and isinstance(value.op, ops.Add) and not value.integer:
            held = rules.centred(held, self._seen[value])
        self._record(value, held)

    def output(self, value: Value) -> Value:
        """The value for a port, which has scales along one axis."""
        held = self._held[value]
        factors = with_rank(compacted(held.factors), value.rank)
        if factors.size > max(factors.shape, default=1):
            self._record(value, held.only_along(int(np.argmax(factors.shape))))
        return self._held[value].value

    def _rebuilt(self, value: Value) -> Held:
        op, seen = value.op, self._seen[value]
        if value.integer:
            held = [self._held[x] for x in value.operands]
            operands = tuple(x.value if isinstance(op, Step) else x.plain() for x in held)
            return Held(replace(value, operands=operands), ONE, self._sizes(value))
        held = [self._held[x] for x in value.operands]
        if isinstance(op, ops.Add | ops.Max | Concat):
            return rules.aligned(value, held)
        held = [_evened(x) if x.value.integer and x.value.constant is None else x for x in held]
        self.needed |= any(
            _is_wide(x.factors) for x, y in zip(held, value.operands, strict=True) if y in self._raw
        )
        if isinstance(op, ops.MatMul | ops.Conv) and rules.has_free_weights(value):
            raw = next((x for x in value.operands[:1] if x in self._raw), None)
            return rules.weighted(value, held, seen, None if raw is None else self._seen[raw])
        if isinstance(op, ops.Mul | Quotient):
            return rules.multiplied(value, held, seen)
        if isinstance(op, Movement | ops.Relu | ops.MaxPool):
            return rules.passed_on(value, held[0])
        if isinstance(op, Function):
            return rules.tabulated(value, held[0], seen)
        if isinstance(op, ops.Lookup):
            return rules.looked_up(value, [self._held[x] for x in value.operands])
        operands = tuple(self._held[x].plain() for x in value.operands)
        return Held(replace(value, operands=operands), ONE, np.asarray(seen.peaks.max(initial=0)))

    def _sizes(self, value: Value) -> Reals:
        """The sizes of columns that come as they are, along the axis where they differ most."""
        seen = self._seen[value]
        if not value.size:
            return ONE
        choices = [seen.along(axis).sizes() for axis in reversed(range(value.rank))]
        return max(choices, key=lambda sizes: factors_for(sizes).max(), default=seen.peaks)

    def _record(self, value: Value, held: Held) -> None:
        factors = compacted(held.factors)
        for new in walk([held.value], self._named):
            new.layer = new.layer or value.layer
            new.source = new.source if new.op is None else ""
            self._named.add(new)
        if held.value.constant is None:
            held.value.source = value.source
            held.value.factors = None if (factors == 1).all() else factors
        self.needed |= value in self._raw and _is_wide(factors)
        self._held[value] = replace(held, factors=factors)


def _is_wide(factors: Reals) -> bool:
    return 0 < factors.size <= _TABLE_COLUMNS and factors.max() >= _TABLE_SPREAD * factors.min()


def _evened(x: Held) -> Held:
    """A value that comes with one scale, and has the digits for a scale by column."""
    factors = factors_for(x.sizes)
    return Held(x.at(factors), factors, x.sizes)
