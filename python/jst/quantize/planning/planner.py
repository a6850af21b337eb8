"""Builds the int64 graph, rounding a value only when a reader needs it narrow or room runs out."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

from jst.int64 import ops
from jst.int64.graph import Graph, NoRoomError, Port, Tensor, transposed, widened
from jst.quantize.optimize.rewrite import readers_of
from jst.quantize.planning import fixed
from jst.quantize.planning.inputs import plan_input, plan_words
from jst.quantize.planning.ordinals import plan_ordinals, reals_of
from jst.quantize.planning.precision import Precision
from jst.quantize.planning.rules import rule_for
from jst.quantize.planning.scope import Scope
from jst.quantize.real import Function, RealGraph, Value
from jst.tensors import TensorSpec

_PRODUCTS = (ops.Conv, ops.MatMul, ops.Mul, Function)


class Planner:
    """Holds the int64 tensors that stand for each real value."""

    def __init__(self, graph: RealGraph, precision: Precision) -> None:
        self._graph, self._precision = graph, precision
        self._readers = readers_of(graph)
        self._held: dict[Value, Tensor] = {}
        self._rounded: dict[Value, Tensor] = {}
        self._checked: dict[Value, Tensor] = {}

    def plan(self) -> Graph:
        """The int64 graph."""
        inputs = []
        for spec, value in self._graph.inputs.items():
            port, tensor = self._input(spec, value)
            self._held[value] = self._rounded[value] = self._checked[value] = tensor
            inputs.append(port)
        for value in self._graph.values():
            if value.op is not None:
                self._build(value)
            elif value.tied:
                self._tie(value, value.tied)
        outputs = [self._output(*pair) for pair in self._graph.outputs.items()]
        return Graph(tuple(inputs), tuple(outputs))

    def held(self, value: Value) -> Tensor:
        """The value as it was computed."""
        return self._held[value]

    def rounded(self, value: Value) -> Tensor:
        """The value at its working scale or coarser. Rounding brings a range check, for free."""
        if value not in self._rounded:
            self._round(value, alone=len(self._readers[value]) == 1)
        return self._rounded[value]

    def checked(self, value: Value) -> Tensor:
        """The value rounded, and in any case checked against its range."""
        x = self.rounded(value)
        if value not in self._checked:
            bounds = self._precision.bounds(value, x.scale)
            # As in `_round`, what the weights prove is no reason to leave a check out.
            stated = bounds is None or (isinstance(x.op, ops.RangeCheck) and x.op.bounds in bounds)
            self._checked[value] = x if stated else self._precision.check(value, x)
        return self._checked[value]

    def _input(self, spec: TensorSpec, value: Value) -> tuple[Port, Tensor]:
        if spec.name in self._graph.words:
            return plan_words(spec, self._graph.words[spec.name], value.shape)
        exact = self._graph.ordinals.get(spec)
        if exact is None:
            return plan_input(spec, value, self._readers, self._precision)
        given = self._precision.options.input_range
        port, ordinals = plan_ordinals(spec, value.shape, exact.missing, given)
        self._held[exact.value] = self._rounded[exact.value] = self._checked[exact.value] = ordinals
        if not self._readers[value]:
            return port, ordinals
        return reals_of(port, ordinals, *plan_input(spec, value, self._readers, self._precision))

    def _tie(self, value: Value, table: Value) -> None:
        """The table is rounded once, and the weights that are tied to it are a view of it."""
        assert table.constant is not None
        if table not in self._held:
            scale = self._precision.tied_scale(table)
            self._held[table] = fixed.scaled(table.constant, scale, table.layer)
        x = self._held[table] if value is table else transposed(self._held[table])
        self._held[value] = self._rounded[value] = self._checked[value] = x

    def _round(self, value: Value, *, alone: bool) -> None:
        x, scale = self._held[value], self._precision.scale(value)
        if not value.integer and x.scale > scale:
            # Stated even where these weights prove it, so that a circuit with hidden weights
            # tells nothing by its absence. With fixed weights the circuit leaves it out.
            x = self._precision.check(value, fixed.convert(x, scale, into_bias=alone))
        self._rounded[value] = x

    def _build(self, value: Value) -> None:
        product = isinstance(value.op, _PRODUCTS) and not value.integer
        x = self._attempt(value, self.held)
        product = product and not (x is not None and self._only_selects(value, x))
        if x is None or (product and x.interval.peak > self._precision.room(value)):
            x = self._attempt(value, self.rounded) or self._apply_rule(value, self.checked)
        if x.layer == value.layer and x not in map(self._held.get, value.operands):
            x.source = value.source
        self._held[value] = x
        if product and self._settles(value, x):
            self._round(value, alone=True)
            self._held[value] = self._rounded[value]

    def _only_selects(self, value: Value, x: Tensor) -> bool:
        """Whether a product negates or masks its operand. Comparisons need that to be exact."""
        reals = [self._held.get(operand) for operand in value.operands if not operand.integer]
        if not isinstance(value.op, ops.Mul) or len(reals) != 1 or reals[0] is None:
            return False
        return x.scale == reals[0].scale and x.interval.peak <= reals[0].interval.peak

    def _settles(self, value: Value, x: Tensor) -> bool:
        """Whether a product is rounded at once, for all its readers."""
        if value.layer in self._precision.options.no_rescale:
            self._rounded[value] = x
            return False
        return self._precision.rescales_products or x.interval.peak > self._precision.room(value)

    def _attempt(self, value: Value, fetch: Callable[[Value], Tensor]) -> Tensor | None:
        try:
            return self._apply_rule(value, fetch)
        except NoRoomError:
            return None

    def _apply_rule(self, value: Value, fetch: Callable[[Value], Tensor]) -> Tensor:
        op: Any = value.op
        scope = Scope(value, self._precision, fetch, self.rounded, self.checked)
        return rule_for(op)(scope, op)

    def _output(self, spec: TensorSpec, value: Value) -> Port:
        if value.constant is not None:
            finest = fixed.power_of_two(2**40 / (fixed.peak_of(value.constant) or 1))
            scale = fixed.exact_scale(value.constant, max(finest, Fraction(1)))
            x = replace(widened(fixed.scaled(value.constant, scale, spec.name)), source=spec.name)
        else:
            x = self._held[value]
            if value.factors is None and x.interval.peak / x.scale < 2**62:
                x = fixed.convert(x, max(x.scale, Fraction(1)))
        words = self._graph.words.get(spec.name, ())
        return Port(spec, replace(fixed.encoding_of(value, x.scale), words=words), x)
