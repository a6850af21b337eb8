"""Follows the error through an int64 graph, layer by layer."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from jst.graph.nodes import all_values
from jst.graph.runtime import Session
from jst.int64.evaluate import trace
from jst.int64.graph import Graph, Tensor
from jst.int64.interval import INT64
from jst.int64.ops import RangeCheck
from jst.progress import show_name
from jst.quantize.planning.fixed import peak_of
from jst.tensors import Array, Ints, Sample

_MASKED = 1e8  # an attention mask this large is held clamped, which is no error


@dataclass(frozen=True)
class Layer:
    """One node or input of the float model, as the int64 model computes it."""

    name: str
    error: float | None
    """The largest difference over the largest float magnitude; None if nothing corresponds."""
    added_error: float
    """How far `error` exceeds that of the layer's operands."""
    scale: float
    bits: int
    """The width that interval analysis derives, sign included."""
    range_used: float | None
    """The largest share of a checked range that the data reached; None without a check."""
    constraints: int
    by_column: bool = False
    """Whether smaller columns have finer scales than `scale`. Each then counts by its own size."""

    @property
    def short_name(self) -> str:
        """The name, without its middle if it is long."""
        return show_name(self.name)

    @property
    def scale_text(self) -> str:
        """A power of two as such, and any other scale in digits."""
        mantissa, exponent = math.frexp(self.scale)
        text = f"2^{exponent - 1}" if mantissa == 0.5 and exponent != 1 else f"{self.scale:g}"
        return f"{text} and up" if self.by_column else text


class LayerMeter:
    """Accumulates each layer's error against the prepared float model."""

    def __init__(self, prepared: ir.Model, graph: Graph) -> None:
        self._graph = graph
        ports = {p.spec.name for p in graph.inputs if p.encoding.ordinal or p.encoding.words}
        numbers = (x for x in all_values(prepared.graph) if x.dtype != ir.DataType.STRING)
        shapes = {value.name: value.shape for value in numbers if value.name not in ports}
        self._factors = {
            name: np.array(x) for name, x in graph.notes.get("column_factors", {}).items()
        }
        computed = [x for x in graph.tensors if x.op is not None]
        # The last tensor that stands for a float tensor is the one that its readers get.
        last = {x.source: x for x in computed if shapes.get(x.source) == ir.Shape(x.shape)}
        self._session = Session(prepared, outputs=list(last))
        self._difference = dict.fromkeys(last.values(), 0.0)
        self._peak = dict.fromkeys(last.values(), 0.0)
        # Ordinals and the numbers of words are meant to fill their ranges.
        self._used = {
            x: 0.0
            for x in computed
            if isinstance(x.op, RangeCheck) and (x.op.peak is not None or x.layer not in ports)
        }

    def add(self, sample: Sample) -> None:
        """Take in one sample that is within range."""
        reference = self._session.run(sample)
        for tensor, values in trace(self._graph, sample):
            if isinstance(tensor.op, RangeCheck) and tensor in self._used:
                share = peak_of(values) / (tensor.op.bounds.peak or 1)
                self._used[tensor] = max(self._used[tensor], share)
            if tensor in self._peak:
                wanted = reference[tensor.source].astype(np.float64)
                counted = wanted > -_MASKED
                wanted = wanted * self._factors.get(tensor.source, 1.0)
                gap = (self._real(tensor, values) - wanted)[counted]
                self._difference[tensor] = max(self._difference[tensor], peak_of(gap))
                self._peak[tensor] = max(self._peak[tensor], peak_of(wanted[counted]))

    def result(self, constraints: Mapping[str, int]) -> list[Layer]:
        """The layers in the order in which they run."""
        errors = {x: gap / (self._peak[x] or 1) for x, gap in self._difference.items()}
        carried: dict[Tensor, float] = {}
        added: dict[str, float] = defaultdict(float)
        members: dict[str, list[Tensor]] = defaultdict(list)
        for x in self._graph.tensors:
            before = max((carried[operand] for operand in x.operands), default=0.0)
            carried[x] = errors.get(x, before)
            if x.op is not None:
                added[x.layer] = max(added[x.layer], carried[x] - before)
                members[x.layer].append(x)
        layers = []
        for name, tensors in members.items():
            shown = next((x for x in reversed(tensors) if x in errors), tensors[-1])
            used = max((self._used[x] for x in tensors if x in self._used), default=None)
            bits = (shown.interval & INT64).peak.bit_length() + (shown.interval.low < 0)
            cost, by_column = constraints.get(name, 0), shown.source in self._factors
            layers.append(
                Layer(
                    name,
                    errors.get(shown),
                    added[name],
                    float(shown.scale),
                    bits,
                    used,
                    cost,
                    by_column,
                )
            )
        return layers

    def _real(self, tensor: Tensor, values: Ints) -> Array:
        notes, real = self._graph.notes, values / float(tensor.scale)
        if (factors := notes.get("channel_factors", {}).get(tensor.source)) is not None:
            real = real / np.reshape(factors, (-1, *[1] * (values.ndim - 2)))
        return np.asarray(real)
