"""From an int64 graph to the program that proves it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jst.circuit.builder import Builder
from jst.circuit.demands import find_demands
from jst.circuit.field import MOST_BITS, Field
from jst.circuit.gadgets import GADGETS
from jst.circuit.gadgets.digest import digest, pack
from jst.circuit.gadgets.ranges import ANYTHING, Bounded, confine
from jst.circuit.gadgets.registry import Call
from jst.circuit.hiding import Hidden, hide_weights, signed_bits
from jst.circuit.layout import Layout, Packing, Section, Visibility
from jst.circuit.program import Program
from jst.circuit.wire import Wire
from jst.encoding import Encoding
from jst.errors import ModelError
from jst.int64 import ops
from jst.int64.graph import Graph, Port, Tensor
from jst.int64.interval import Interval
from jst.progress import track
from jst.tensors import Ints

_RESERVED = ("jst.salt.", "jst.weight.", "jst.link.")
_DEFAULT = Visibility()


@dataclass(frozen=True)
class Circuit:
    """A program and the layout of its statement.

    The program's private values are the scaled inputs under their names, the salt of each hashed
    section, and `weights`. Those are empty unless they are hashed, and then they are secret.
    """

    program: Program
    layout: Layout
    weights: dict[str, Ints]


@dataclass(frozen=True)
class Subject:
    """What a circuit is about: a graph, in which hashed weights are bare tensors like inputs.

    `names` are those of the bare tensors' values. `members` holds each section's tensors by role.
    """

    graph: Graph
    layout: Layout
    names: dict[Tensor, str]
    members: dict[str, list[Tensor]]
    weights: dict[str, Ints]

    def layer(self, bare: Tensor) -> str:
        """The layer under which an input or a weight is counted."""
        return "(weights)" if self.names[bare] in self.weights else "(inputs)"


def compile_graph(graph: Graph, field: Field, visibility: Visibility = _DEFAULT) -> Circuit:
    """The circuit that is satisfied by exactly the runs of `graph` that pass its range checks."""
    return compile_subject(make_subject(graph, field, visibility))


def make_subject(graph: Graph, field: Field, visibility: Visibility) -> Subject:
    """Hide the weights if they are hashed, and lay out the statement."""
    hidden = hide_weights(graph) if visibility.weights == "hashed" else Hidden(graph, {})
    inputs = {port.tensor: port.spec.name for port in graph.inputs}
    weights = {tensor: f"jst.weight.{i}" for i, tensor in enumerate(hidden.weights)}
    outputs = hidden.graph.outputs
    weight_packings = tuple(
        Packing(name, x.shape, Encoding(), signed_bits(x.interval), field)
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
    return Subject(hidden.graph, layout, inputs | weights, members, values)


def compile_subject(subject: Subject) -> Circuit:
    """The whole of `subject` as one program."""
    builder = Builder(subject.layout.field)

    def supply(bare: Tensor) -> Bounded:
        builder.layer = subject.layer(bare)
        return Bounded(builder.private(subject.names[bare], bare.shape), ANYTHING)

    wires = constrain(builder, subject.graph.tensors, supply)
    for section in subject.layout.sections:
        _publish(builder, section, [wires[x].wire for x in subject.members[section.role]])
    return Circuit(builder.finish(), subject.layout, subject.weights)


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
    bits = signed_bits(interval or port.tensor.interval)
    # Ordinals have no scale outside the model, so a commitment to them suits any model.
    encoding = Encoding(ordinal=port.encoding.ordinal) if port.encoding.ordinal else port.encoding
    return Packing(port.spec.name, tuple(map(int, port.tensor.shape)), encoding, bits, field)


def constrain(
    builder: Builder, tensors: Sequence[Tensor], supply: Callable[[Tensor], Bounded]
) -> dict[Tensor, Bounded]:
    """Wires for `tensors`, operands first, each held to its interval. Bare ones are supplied."""
    demands = find_demands(tensors)
    wires: dict[Tensor, Bounded] = {}
    for tensor in track(tensors, "Writing constraints"):
        builder.layer = tensor.layer
        if tensor.value is not None:
            made = Bounded(builder.lift(tensor.value), tensor.interval)
        elif tensor.op is None:
            made = supply(tensor)
        else:
            _require_room(tensor)
            operands = tuple(wires[operand] for operand in tensor.operands)
            call = Call(builder, tensor, operands, demands[tensor])
            made = GADGETS[type(tensor.op)](tensor.op, call)
        wires[tensor] = confine(made, demands[tensor])
    return wires


def _require_room(tensor: Tensor) -> None:
    if signed_bits(tensor.interval) > MOST_BITS:
        raise ModelError(
            f"Judged by the weights' widths alone, node '{tensor.layer}' needs "
            f"{signed_bits(tensor.interval)} bits, and a circuit allows {MOST_BITS}.",
            "Quantize with calibration data, or compile with --weight-visibility fixed.",
        )


def _publish(builder: Builder, section: Section, tensors: list[Wire]) -> None:
    builder.layer = f"({section.role})"
    if section.visibility == "hashed":
        builder.public(f"digest of {section.role}", digest(builder, section, tensors))
    elif section.visibility == "public":
        for packing, x in zip(section.tensors, tensors, strict=True):
            builder.public(packing.name, pack(x, packing))
