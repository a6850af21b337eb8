"""Follows the origins of a graph's tensors from node to node, and with them the missing values."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from jst.graph.passes.nonfinite import keeps_nan
from jst.int64.graph import walk
from jst.int64.movement import Movement
from jst.quantize.lowering.layout import positions
from jst.quantize.lowering.origins import Floats, Integers, Monotone, Moved, Origin
from jst.quantize.real import Ordinals, Value, width_of
from jst.tensors import Array, TensorSpec

_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE)


@dataclass(frozen=True)
class _Step:
    """f(x, *constants), which numpy rounds exactly as ONNX Runtime does, and its direction."""

    f: Callable[..., Array]
    constants: Sequence[Array] = ()
    slope: Array | int = 1


class Origins:
    """The origins of one graph's tensors."""

    def __init__(self) -> None:
        self._known: dict[ir.Value | None, Origin] = {}
        self._inputs: dict[TensorSpec, Floats] = {}

    def add_input(self, tensor: ir.Value, spec: TensorSpec, value: Value) -> None:
        """Begin at an input of floats."""
        leaf = Value(value.shape, integer=True, layer=spec.name, source=spec.name)
        self._known[tensor] = self._inputs[spec] = Floats(leaf, width_of(spec.dtype))

    def of(self, tensor: ir.Value | None, value: Value) -> Origin:
        """The origin of a tensor that was lowered to `value`."""
        return self._known.get(tensor) or Integers(value)

    def is_traced(self, tensor: ir.Value | None) -> bool:
        """Whether more is known of the tensor than its value says."""
        return tensor in self._known and bool(self._known[tensor].exact.any())

    def record(self, tensor: ir.Value, origin: Origin) -> None:
        """Record what a lowering knows of its result."""
        self._known[tensor] = origin

    def refuse_missing(self, tensor: ir.Value | None) -> None:
        """Make NaN an error in every input element that would make this tensor NaN."""
        if origin := self._known.get(tensor):
            for source, places in origin.sources(np.arange(origin.exact.size)):
                source.refused[places] = True

    def follow(
        self,
        node: ir.Node,
        operands: Sequence[Value | None],
        results: Sequence[Value],
        inspected: Container[int],
    ) -> None:
        """Carry origins through a lowered node, unless its lowering `inspected` some itself."""
        if inspected:
            for index, tensor in enumerate(node.inputs):
                if index not in inspected:
                    self.refuse_missing(tensor)
            return
        given = [(t, x) for t, x in zip(node.inputs, operands, strict=True) if x is not None]
        stepped = self._stepped(node, given, results[0])
        lost = stepped is not None and not keeps_nan(node)
        if stepped is not None:
            self._known[node.outputs[0]] = stepped
        elif any(tensor in self._known for tensor, _ in given):
            for tensor, result in zip(node.outputs, results, strict=False):
                moved = None if node.op_type == "Cast" else self._moved(given, result)
                lost |= moved is None
                if moved is not None:
                    self._known[tensor] = moved
        for tensor, _ in given if lost else ():
            self.refuse_missing(tensor)

    def ordinals(self, outputs: Sequence[Value]) -> dict[TensorSpec, Ordinals]:
        """The inputs that these outputs compare exactly, or that may be missing.

        A model that handles missing values at all also takes them in columns that it ignores.
        """
        used, found = set(walk(outputs)), {}
        handles = any(x.handled.any() for x in self._inputs.values())
        for spec, x in self._inputs.items():
            missing = (x.handled | (~x.compared & handles)) & ~x.refused
            if x.ordinals in used or missing.any():
                found[spec] = Ordinals(x.ordinals, missing.reshape(x.ordinals.shape))
        return found

    def _moved(
        self, given: Sequence[tuple[ir.Value | None, Value]], result: Value
    ) -> Origin | None:
        """The result's origin, if it only rearranges the operands and constants."""
        tensors = {value: tensor for tensor, value in given}
        parts: list[Origin] = []
        routes: dict[Value, Array] = {}
        for value in [*tensors, *walk([result], tensors)]:
            if value in tensors or value.constant is not None:
                routes[value] = positions(value.shape) + sum(part.exact.size for part in parts)
                parts.append(self.of(tensors.get(value), value))
            elif value.op is not None and isinstance(value.op, Movement):
                routes[value] = value.op.evaluate(*(routes[x] for x in value.operands))
            else:
                return None
        return Moved(parts, routes[result])

    def _stepped(
        self, node: ir.Node, given: Sequence[tuple[ir.Value | None, Value]], result: Value
    ) -> Origin | None:
        """The result's origin, if the node applies a monotone function to one operand."""
        computed = [(tensor, x) for tensor, x in given if x.constant is None]
        if len(computed) != 1 or computed[0][1].size != result.size:
            return None
        tensor, x = computed[0]
        source, target = tensor.dtype if tensor else None, node.outputs[0].dtype
        if source is None or not (tensor in self._known or x.integer):
            return None
        truncates = node.op_type == "Cast" and source in _FLOATS and target == ir.DataType.INT64
        if target is None or not (target in _FLOATS or truncates):
            return None
        step = _Step(np.trunc) if truncates else _step(node, tensor, source, target.numpy())
        if step is None or not all(np.isfinite(each).all() for each in step.constants):
            return None
        *constants, slope = (
            np.broadcast_to(each, result.shape).ravel() for each in (*step.constants, step.slope)
        )
        bits = 32 if source == ir.DataType.FLOAT else 64
        return Monotone(self.of(tensor, x), bits, step.f, constants, np.where(slope < 0, -1, 1))


def _step(node: ir.Node, x: ir.Value | None, source: ir.DataType, dtype: np.dtype) -> _Step | None:
    others = [each for each in node.inputs if each is not x]
    if any(each is not None and each.const_value is None for each in others):
        return None
    constants = [each.const_value.numpy() for each in others if each and each.const_value]
    first = node.inputs[0] is x
    match node.op_type, constants:
        case "Cast", []:
            return _Step(lambda v: v.astype(dtype))
        case "Scaler", []:
            offset = np.array(node.attributes.get_floats("offset", [0]), np.float32)
            scale = np.array(node.attributes.get_floats("scale", [1]), np.float32)
            work = np.float64 if source == ir.DataType.DOUBLE else np.float32
            return _Step(
                lambda v, a, b: ((v.astype(work) - a) * b).astype(dtype), (offset, scale), scale
            )
        case "Add", [_]:
            return _Step(np.add, constants)
        case "Sub", [_]:
            return (
                _Step(np.subtract, constants) if first else _Step(lambda v, c: c - v, constants, -1)
            )
        case "Mul", [factor]:
            return _Step(np.multiply, constants, factor)
        case "Div", [divisor] if first and divisor.all():
            return _Step(np.divide, constants, divisor)
        case "Neg", []:
            return _Step(np.negative, (), -1)
        case "Floor" | "Ceil" | "Round", []:
            return _Step({"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}[node.op_type])
        case "Relu", []:
            return _Step(lambda v: np.maximum(v, 0))
        case "Max" | "Min", [_]:
            return _Step(np.maximum if node.op_type == "Max" else np.minimum, constants)
        case "Clip", [_, _] if first:
            return _Step(np.clip, constants)
        case "Clip", [_] if first:
            return _Step(np.minimum if node.inputs[1] is None else np.maximum, constants)
    return None
