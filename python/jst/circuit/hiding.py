"""Hashed weights: a graph that depends on its constants through their shapes and widths alone."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jst.circuit.gadgets.tables import table_domain
from jst.int64 import ops
from jst.int64.graph import Graph, Op, Tensor
from jst.int64.interval import Interval
from jst.tensors import Ints

_SIGN_DIVISOR = 2**62
_WIDTH_STEP = 4
"""Widths are rounded up to a multiple of this, so that they say little about the values."""


@dataclass(frozen=True)
class Hidden:
    """A graph without constants, and the values of the supplied tensors that stand for them."""

    graph: Graph
    weights: dict[Tensor, Ints]


def hide_weights(graph: Graph) -> Hidden:
    """`graph` with each constant known only by its width, and every interval derived again.

    Those intervals may pass int64, and may no longer prove what a table or a division needs of
    its operand, which is then checked.
    """
    new: dict[Tensor, Tensor] = {}
    weights: dict[Tensor, Ints] = {}

    def hide(value: Ints) -> Tensor:
        supplied = Tensor(value.shape, _rounded_out(Interval.of(value)))
        weights[supplied] = value
        return supplied

    for tensor in graph.tensors:
        if tensor.value is not None:
            new[tensor] = hide(tensor.value.astype(np.int64, copy=False))
        elif divisor := _models_divisor(tensor):
            operands = [new[tensor.operands[0]], hide(np.array(divisor, np.int64))]
            new[tensor] = _derived(replace(tensor, op=ops.Divide()), operands)
        elif tensor.op is None:
            new[tensor] = tensor
        else:
            new[tensor] = _derived(tensor, [new[operand] for operand in tensor.operands])
    outputs = tuple(replace(port, tensor=new[port.tensor]) for port in graph.outputs)
    _warn_of_tables(graph)
    _warn_of_fixed_inputs(graph)
    return Hidden(Graph(graph.inputs, outputs), weights)


def derived_interval(op: Op, operands: Sequence[Tensor]) -> Interval:
    """Bounds on a result. A hidden table is known by its width, like any weight."""
    return operands[1].interval if isinstance(op, ops.Lookup) else op.interval(*operands)


def _models_divisor(tensor: Tensor) -> int | None:
    """The divisor of a Rescale that neither changes the scale by as much nor only finds a sign."""
    if not isinstance(tensor.op, ops.Rescale) or tensor.op.divisor >= _SIGN_DIVISOR:
        return None
    changes_scale = tensor.operands[0].scale == tensor.scale * tensor.op.divisor
    return None if changes_scale else tensor.op.divisor


def _rounded_out(interval: Interval) -> Interval:
    """All signed integers of the next allowed width."""
    bits = math.ceil(interval.signed_bits / _WIDTH_STEP) * _WIDTH_STEP
    return Interval(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _warn_of_tables(graph: Graph) -> None:
    layers = [f"'{t.layer}'" for t in graph.tensors if isinstance(t.op, ops.Piecewise)]
    if names := list(dict.fromkeys(layers)):
        logging.getLogger(__name__).warning(
            f"The function tables of {', '.join(names[:5])}{' and more' * (len(names) > 5)} are "
            "not hidden. A scalar factor or offset next to such a function is part of its table, "
            "so the circuit shows it."
        )


def _warn_of_fixed_inputs(graph: Graph) -> None:
    if names := dict.fromkeys(name for port in graph.inputs for name in port.spec.fixed):
        logging.getLogger(__name__).warning(
            f"The values that --fix-input gave to {', '.join(map(repr, names))} are not hidden: "
            "the verifier's folder lists them. To hide one, make it a weight of the model, or "
            "leave it an input and hash it."
        )


def _derived(tensor: Tensor, operands: list[Tensor]) -> Tensor:
    assert tensor.op is not None
    if domain := table_domain(tensor):
        operands[0] = _checked(operands[0], domain, tensor.layer)
    if isinstance(tensor.op, ops.Divide):
        operands[1] = _checked(operands[1], Interval(1, operands[1].interval.high), tensor.layer)
    op = tensor.op
    if isinstance(op, ops.RangeCheck):
        bounds = _chosen(op.bounds, tensor.operands[0], operands[0])
        op = replace(op, bounds=bounds & operands[0].interval)
    return replace(tensor, op=op, operands=tuple(operands), interval=derived_interval(op, operands))


def _chosen(bounds: Interval, old: Tensor, new: Tensor) -> Interval:
    """`bounds` without an end that only repeats what the weights' values proved of the operand."""
    low = new.interval.low if bounds.low == old.interval.low else bounds.low
    high = new.interval.high if bounds.high == old.interval.high else bounds.high
    return Interval(low, high)


def _checked(x: Tensor, bounds: Interval, layer: str) -> Tensor:
    return Tensor(x.shape, x.interval & bounds, ops.RangeCheck(bounds, layer), (x,), layer=layer)
