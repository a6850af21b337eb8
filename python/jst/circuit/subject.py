"""What a circuit is about: the tensors to constrain, and the statement made of them."""

from dataclasses import dataclass

from jst.circuit.field import MOST_BITS, Field
from jst.circuit.hiding import Hidden, hide_weights
from jst.circuit.layout import Layout, Section, Visibility
from jst.circuit.packing import Packing
from jst.encoding import Encoding
from jst.errors import ModelError
from jst.int64 import ops
from jst.int64.graph import Graph, Port, Tensor
from jst.int64.interval import Interval
from jst.tensors import Ints

_RESERVED = ("jst.salt.", "jst.weight.", "jst.link.")


@dataclass(frozen=True)
class Subject:
    """The `tensors` to constrain, operands first. The prover supplies inputs and hashed weights.

    `names` are those of the supplied tensors. `members` holds each section's tensors by role.
    """

    tensors: list[Tensor]
    layout: Layout
    names: dict[Tensor, str]
    members: dict[str, list[Tensor]]
    weights: dict[str, Ints]

    def layer(self, supplied: Tensor) -> str:
        """The layer under which an input or a weight is counted."""
        return "(weights)" if self.names[supplied] in self.weights else "(inputs)"


def subject_of(graph: Graph, field: Field, visibility: Visibility) -> Subject:
    """Hide the weights if they are hashed, and lay out the statement."""
    hidden = hide_weights(graph) if visibility.weights == "hashed" else Hidden(graph, {})
    for tensor in hidden.graph.tensors:
        _require_room(tensor)
    inputs = {port.tensor: port.spec.name for port in graph.inputs}
    weights = {tensor: f"jst.weight.{i}" for i, tensor in enumerate(hidden.weights)}
    outputs = hidden.graph.outputs
    weight_packings = tuple(
        Packing(name, x.shape, Encoding(), x.interval.signed_bits, field)
        for x, name in weights.items()
    )
    layout = Layout(
        input_section(graph, field, visibility.inputs),
        Section(
            "outputs", visibility.outputs, tuple(_packing(port, field) for port in outputs), field
        ),
        Section("weights", visibility.weights, weight_packings, field),
    )
    members = {
        "inputs": list(inputs),
        "outputs": [port.tensor for port in outputs],
        "weights": list(weights),
    }
    values = {name: hidden.weights[tensor] for tensor, name in weights.items()}
    return Subject(hidden.graph.tensors, layout, inputs | weights, members, values)


def input_section(graph: Graph, field: Field, visibility: str = "hashed") -> Section:
    """The inputs at the widths of their own range checks, whatever is compiled behind them."""
    checked = {
        tensor.operands[0]: tensor.interval
        for tensor in graph.tensors
        if isinstance(tensor.op, ops.RangeCheck)
    }
    for port in graph.inputs:
        if port.spec.name.startswith(_RESERVED):
            raise ModelError(f"The input name '{port.spec.name}' is reserved.", "Rename the input.")
    packings = (_packing(port, field, checked.get(port.tensor)) for port in graph.inputs)
    return Section("inputs", visibility, tuple(packings), field)


def _packing(port: Port, field: Field, interval: Interval | None = None) -> Packing:
    bits = (interval or port.tensor.interval).signed_bits
    # Ordinals have no scale outside the model, so a commitment to them suits any model.
    encoding = Encoding(ordinal=port.encoding.ordinal) if port.encoding.ordinal else port.encoding
    return Packing(port.spec.name, tuple(map(int, port.tensor.shape)), encoding, bits, field)


def _require_room(tensor: Tensor) -> None:
    if tensor.interval.signed_bits > MOST_BITS:
        raise ModelError(
            f"Judged by the weights' widths alone, node '{tensor.layer}' needs "
            f"{tensor.interval.signed_bits} bits, and a circuit allows {MOST_BITS}.",
            "Quantize with calibration data, or compile with --weight-visibility fixed.",
        )
