"""Builds the int64 graph, one real value after another.

Rounding is what costs constraints. So a value is held as it was computed, and is rounded only when
a reader needs it narrow or int64 runs out of room.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from jst.int64 import ops
from jst.int64.graph import Graph, NoRoomError, Port, Tensor, transposed, widened
from jst.int64.movement import Movement
from jst.quantize.planning.fixed import ROOM, Fixed, exact_exponent, fixed_constant, with_rank
from jst.quantize.planning.inputs import plan_input
from jst.quantize.planning.precision import Precision
from jst.quantize.planning.rules import Form, Scope
from jst.quantize.real import Function, Value
from jst.tensors import Ints, TensorSpec

_PRODUCTS = (ops.Conv, ops.MatMul, ops.Mul, Function)
_EXACT_IN_BLAS = 2**52  # Products stay below this where rounding can see to it.


class Planner:
    """Holds the int64 tensors that stand for each real value, and the `graph` that they make."""

    def __init__(self, precision: Precision) -> None:
        self.precision, model = precision, precision.analysis.graph
        self._tensors: dict[tuple[Value, Form], Fixed] = {}
        inputs = []
        for spec, value in model.inputs.items():
            port, tensors = plan_input(spec, value, precision)
            self._tensors |= {(each, form): x for each, x in tensors.items() for form in Form}
            inputs.append(port)
        for value in model.values():
            if value.op is not None:
                self._build(value)
            elif value.tied:
                self._tie(value, value.tied)
        outputs = [self._output(*pair) for pair in model.outputs.items()]
        self.graph = _with_factors(Graph(tuple(inputs), tuple(outputs)))

    def get(self, value: Value, form: Form = Form.HELD) -> Fixed:
        """The tensor that stands for a value, in that form."""
        if (value, form) not in self._tensors:
            make = self._round if form is Form.ROUNDED else self._check
            self._tensors[value, form] = make(value)
        return self._tensors[value, form]

    def _round(self, value: Value, *, alone: bool = False) -> Fixed:
        x, precision = self._tensors[value, Form.HELD], self.precision
        exponents = np.minimum(x.exponents, precision.exponents(value))
        # A table's rows are narrow already, and two spare bits cost less than a rounding.
        spare = 2 * (_is_tabled(x) and not precision.rescales_products)
        if value.integer or np.max(x.exponents - exponents) <= spare:
            return x
        precision.spend(value, exponents)
        alone = alone or len(precision.analysis.readers[value]) == 1
        # The check is stated even where these weights prove it, so that a circuit with hidden
        # weights tells nothing by its absence. With fixed weights the circuit leaves it out.
        return precision.check(value, x.at(exponents, into_bias=alone))

    def _check(self, value: Value) -> Fixed:
        x = self.get(value, Form.ROUNDED)
        bounds = self.precision.bounds(value, x.exponents)
        stated = bounds is None or (isinstance(x.op, ops.RangeCheck) and x.op.bounds in bounds)
        return x if stated else self.precision.check(value, x)

    def _build(self, value: Value) -> None:
        x = self._attempt(value, Form.HELD)
        product = isinstance(value.op, _PRODUCTS) and not value.integer
        product = product and not (x is not None and self._only_selects(value, x))
        if x is None or (product and x.interval.peak > _EXACT_IN_BLAS):
            last = Scope(value, Form.CHECKED, self.get, self.precision)
            x = self._attempt(value, Form.ROUNDED) or last.build()
        operands = [self._tensors.get((each, form)) for each in value.operands for form in Form]
        if x.layer == value.layer and x not in operands:
            x.source = value.source
        self._tensors[value, Form.HELD] = x
        if product and value.layer in self.precision.options.no_rescale:
            self._tensors[value, Form.ROUNDED] = x
        elif product and (self.precision.rescales_products or x.interval.peak > _EXACT_IN_BLAS):
            x = self._round(value, alone=True)
            self._tensors |= {(value, Form.HELD): x, (value, Form.ROUNDED): x}

    def _attempt(self, value: Value, form: Form) -> Fixed | None:
        with suppress(NoRoomError):
            return Scope(value, form, self.get, self.precision).build()
        return None

    def _only_selects(self, value: Value, x: Fixed) -> bool:
        """Whether a product negates or masks its operand. Comparisons need that to be exact."""
        reals = [self._tensors.get((y, Form.HELD)) for y in value.operands if not y.integer]
        if not isinstance(value.op, ops.Mul) or len(reals) != 1 or reals[0] is None:
            return False
        same = (x.exponents == reals[0].exponents).all()
        return bool(same) and x.interval.peak <= reals[0].interval.peak

    def _tie(self, value: Value, table: Value) -> None:
        """The table is rounded once, and the weights that are tied to it are a view of it."""
        assert table.constant is not None
        x = self._tensors.get((table, Form.HELD))
        x = x or fixed_constant(table.constant, self.precision.tied_exponent(table), table.layer)
        self._tensors[table, Form.HELD] = x
        self._tensors.setdefault((value, Form.HELD), Fixed.of(transposed(x), x.exponents))

    def _output(self, spec: TensorSpec, value: Value) -> Port:
        if value.constant is not None:
            exponent = np.maximum(exact_exponent(value.constant, bits=40), 0)
            x = Fixed.of(widened(fixed_constant(value.constant, exponent, spec.name)), exponent)
            x.source = spec.name
        else:
            x = self.get(value)
            kept = int(np.argmax(with_rank(x.exponents, value.rank).shape or (1,)))
            x = x.flat(*(axis for axis in range(value.rank) if axis != kept))
            if not x.exponents.ndim and x.interval.peak / x.scale < 2**ROOM:
                x = x.at(np.maximum(x.exponents, 0))
        words = self.precision.analysis.graph.words.get(spec.name, ())
        return Port(spec, replace(x.encoding, words=words), x)


def _is_tabled(x: Tensor) -> bool:
    """Whether the tensor holds a table's results, wherever they have moved, and constants."""
    front = {x}
    while front and all(isinstance(each.op, Movement | ops.Piecewise) for each in front):
        moved = (each for each in front if isinstance(each.op, Movement))
        front = {source for each in moved for source in each.operands if source.value is None}
    return not front


def _with_factors(graph: Graph) -> Graph:
    """Note by how much the columns of each named tensor exceed its `scale`, for messages.

    The notes go by name. The last tensor of a name keeps it, and any unlike one before it does not.
    """
    shifts: dict[str, Ints] = {}
    for x in reversed(graph.tensors):
        if isinstance(x, Fixed) and x.op is not None:
            own, is_check = x.exponents - x.exponents.min(), isinstance(x.op, ops.RangeCheck)
            x.source = x.source or (x.layer if is_check and own.ndim else "")
            while x.source and not np.array_equal(shifts.setdefault(x.source, own), own):
                x.source = f"{x.source}'" if is_check else ""
    factors = {name: (2.0**own).tolist() for name, own in shifts.items() if own.ndim}
    return replace(graph, notes={"column_factors": factors} if factors else {})
