"""Writing the program of one slice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from operator import or_

import numpy as np

from jst.circuit import integers
from jst.circuit.builder import Builder, Wire
from jst.circuit.compile import constrain, publish_context
from jst.circuit.gadgets.base import ANYTHING, Bounded, Call, gadget
from jst.circuit.gadgets.digest import absorb, hash_message, pack, pack_naturals, salt
from jst.circuit.layout import link_salt_name
from jst.circuit.program import Program, Ref
from jst.circuit.subject import Subject
from jst.int64.graph import Tensor
from jst.int64.interval import Interval
from jst.int64.movement import Gather
from jst.slicing.order import Chunk, Link, Message, Order, Portion, slot_bits
from jst.slicing.tiles import Elements, Part, Piece, is_supplied
from jst.tensors import Ints

LINKS = "(links)"
"""The layer under which hashing and checking what crosses is counted."""


_Members = Sequence[tuple[Tensor, Wire]]


@dataclass(frozen=True)
class Slice:
    """A program whose public values are the runs of the statement that it `shows`, then `links`.

    Later slices take the tensors that it `sends` as private values, under those names.
    """

    program: Program
    shows: list[tuple[int, int]]
    links: list[int] = field(default_factory=list)
    sends: dict[str, Ref] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """Slice k is the order's steps before `ends[k]` that no earlier slice has."""

    subject: Subject
    elements: Elements
    order: Order
    ends: list[int]
    links: list[Link]


def assemble(plan: Plan, number: int) -> Slice:
    """One slice of `plan`."""
    return _Assembler(plan, number).finish()


class _Assembler:
    def __init__(self, plan: Plan, number: int) -> None:
        self._plan, self._number = plan, number
        self._builder, self._held = Builder(plan.subject.layout.field), SliceGraph(plan.elements)
        self._private = cache(self._builder.private)
        self._supplies: dict[Tensor, Callable[[], Wire]] = {}
        self._capacities: dict[str, Wire] = {}
        self._sends: dict[str, Ref] = {}
        self._links = {
            k: link for k, link in enumerate(plan.links) if number in (link.sender, *link.receivers)
        }

    def finish(self) -> Slice:
        plan, held = self._plan, self._held
        start, end = [0, *plan.ends][self._number : self._number + 2]
        steps = plan.order.steps[start:end]
        members = {k: self._receive(k) for k, x in self._links.items() if x.sender != self._number}
        self._own(np.flatnonzero((plan.order.owner >= start) & (plan.order.owner < end)))
        for step in steps:
            if isinstance(step, Piece):
                held.compute(step)
        chunks = _joined([step for step in steps if isinstance(step, Chunk)])
        stated = {each: list(map(self._view, each.portions())) for each in chunks}
        members |= {k: self._send(x.ids) for k, x in self._links.items() if k not in members}
        wires = constrain(self._builder, held.tensors, self._supply)
        shows = []
        for chunk in chunks:
            shows += self._state(chunk, [(x, wires[x].wire) for x in stated[chunk]])
        if plan.subject.layout.binds_context:
            publish_context(self._builder)
            shows.append(plan.subject.layout.context_run)
        for k in self._links:
            self._link(k, [(x, wires[x].wire) for x in members[k]])
        return Slice(self._builder.finish(), shows, list(self._links), self._sends)

    def _supply(self, supplied: Tensor) -> Bounded:
        """Nothing is known of it, so `constrain` checks its range, also where a sender has."""
        return Bounded(self._supplies[supplied](), ANYTHING)

    def _receive(self, k: int) -> list[Tensor]:
        elements, members = self._plan.elements, []
        for index, (origin, ids) in enumerate(elements.by_origin(self._links[k].ids)):
            supplied = Tensor(ids.shape, elements.intervals[origin], layer=LINKS)
            self._supplies[supplied] = partial(self._private, _member_name(k, index), ids.shape)
            members.append(self._held.hold(supplied, ids))
        return members

    def _send(self, ids: Ints) -> list[Tensor]:
        elements = self._plan.elements
        groups = elements.by_origin(ids)
        return [self._held.gather(x, elements.intervals[origin], LINKS) for origin, x in groups]

    def _view(self, portion: Portion) -> Tensor:
        half = portion.packing.offset
        return self._held.gather(portion.ids, Interval(-half, half - 1), "")

    def _own(self, owned: Ints) -> None:
        """Take in the values of inputs and weights that this slice is the first to read."""
        subject, elements = self._plan.subject, self._plan.elements
        for number, ids in elements.by_origin(owned):
            origin = elements.origins[number]
            if is_supplied(origin):
                supplied = Tensor(
                    ids.shape, elements.intervals[number], layer=subject.layer(origin)
                )
                self._supplies[supplied] = partial(
                    self._pick, origin, ids - elements.starts[number]
                )
                self._held.hold(supplied, ids)

    def _pick(self, origin: Tensor, positions: Ints) -> Wire:
        """As advice, so that the other values of the private tensor get no wires."""
        given = self._private(self._plan.subject.names[origin], origin.shape)
        picked = given.move(lambda x: x.ravel()[positions])
        return self._builder.advice("copy/1", positions.shape, [picked])

    def _state(self, chunk: Chunk, values: _Members) -> list[tuple[int, int]]:
        """Publish or absorb a chunk, and return the run of the statement that this shows."""
        builder, message, section = self._builder, chunk.message, chunk.message.section
        first = self._plan.subject.layout.first(section)
        builder.layer = f"({section.role})"
        salted = message.hashed and not chunk.start
        parts = [salt(builder, section.salt_name)] if salted else []
        for portion, (tensor, x) in zip(chunk.portions(), values, strict=True):
            if portion.header:
                parts.append(builder.lift(integers.array(portion.header)))
            parts.append(pack(x, portion.packing, _derived(tensor)))
        if not message.hashed:
            builder.public(section.role, builder.concatenate(parts))
            return [(first + chunk.start, first + chunk.stop)]
        capacity, digest = absorb(builder.concatenate(parts), self._capacity(chunk))
        self._capacities[section.key] = capacity
        if chunk.stop < message.length:
            return []
        builder.public(f"digest of {section.key}", digest)
        return [(first, first + section.count)]

    def _capacity(self, chunk: Chunk) -> Wire:
        """The sponge's start, or its capacity as an earlier slice left it."""
        sponge = self._builder.field.sponge
        if not chunk.start:
            return self._builder.lift(integers.array(sponge.start(chunk.message.length)))
        key = chunk.message.section.key
        (k,) = (k for k, x in self._links.items() if x.carries == key and x.sender != self._number)
        return self._private(_member_name(k, 0), (sponge.size,))

    def _link(self, k: int, members: _Members) -> None:
        """State the sponge over a secret salt and what crosses: packed values, or a capacity.

        Sender and receiver each hold every value to its interval, so it fills its own slot and no
        other. Equal digests then mean equal values, short of a collision of the hash.
        """
        builder, link = self._builder, self._links[k]
        builder.layer, sending = LINKS, link.sender == self._number
        crossing = [x for _, x in members]
        if link.carries and sending:
            crossing = [self._capacities[link.carries]]
        elif link.carries:
            crossing = [self._private(_member_name(k, 0), (builder.field.sponge.size,))]
        if sending:
            self._sends |= {_member_name(k, i): x.ref for i, x in enumerate(crossing)}
        message = [salt(builder, link_salt_name(k)), *(crossing if link.carries else ())]
        for tensor, x in members:
            low, derived = tensor.interval.low, _derived(tensor)
            shifted = derived and derived - Interval(low, low)
            message.append(pack_naturals(x - low, slot_bits(tensor.interval), shifted))
        builder.public(f"link {k}", hash_message(builder.concatenate(message)))


def _derived(gathered: Tensor) -> Interval | None:
    """The interval of the tensors that were gathered, unless the prover supplies them all."""
    if all(map(is_supplied, gathered.operands)):
        return None
    return reduce(or_, (x.interval for x in gathered.operands))


def _joined(chunks: list[Chunk]) -> list[Chunk]:
    """One chunk for each message. A slice's chunks of one message follow on each other."""
    joined: dict[Message, Chunk] = {}
    for each in chunks:
        joined[each.message] = replace(joined.get(each.message, each), stop=each.stop)
    return list(joined.values())


def _member_name(link: int, index: int) -> str:
    return f"jst.link.{link}.{index}"


@gadget(Gather)
def _gather(op: Gather, call: Call) -> Bounded:
    return call.result(call.builder.move(op.evaluate, *call.wires))


class SliceGraph:
    """A growing list of `tensors`, operands first."""

    def __init__(self, elements: Elements) -> None:
        self.tensors: list[Tensor] = []
        self._elements = elements
        self._holder = np.full(elements.count, -1, np.int32)
        self._place = np.zeros(elements.count, np.int32)
        self._parts: dict[Part, Tensor] = {}

    def hold(self, tensor: Tensor, ids: Ints) -> Tensor:
        """Add a tensor that has the values `ids`."""
        self._holder[ids] = len(self.tensors)
        self._place[ids] = np.arange(ids.size).reshape(ids.shape)
        return self._add(tensor)

    def compute(self, piece: Piece) -> None:
        """Add a piece, whose operands are held."""
        tensor = piece.tensor(tuple(map(self._part, piece.reads)))
        ids = piece.makes.of(self._elements.ids[piece.makes.tensor])
        self._parts[piece.makes] = self.hold(tensor, ids)

    def gather(self, ids: Ints, interval: Interval, layer: str) -> Tensor:
        """Add a tensor of held values and constants, all of which lie in `interval`."""
        if not ids.size:
            return self._add(Tensor(ids.shape, interval, value=ids))
        for number, _ in self._elements.by_origin(np.unique(ids[self._holder[ids] < 0])):
            origin = self._elements.origins[number]
            assert origin.value is not None, "a value that is neither made here nor linked"
            self.hold(self._constant(Part(origin)), self._elements.ids[origin])
        holders, which = np.unique(self._holder[ids], return_inverse=True)
        operands = tuple(self.tensors[holder] for holder in holders)
        starts = np.cumsum([0, *(x.size for x in operands)])
        op = Gather(np.asarray(starts[which.reshape(ids.shape)] + self._place[ids]))
        return self._add(Tensor(ids.shape, interval, op, operands, layer=layer))

    def _part(self, part: Part) -> Tensor:
        if part not in self._parts:
            x = part.tensor
            self._parts[part] = (
                self.gather(part.of(self._elements.ids[x]), x.interval, x.layer)
                if x.value is None
                else self._add(self._constant(part))
            )
        return self._parts[part]

    def _constant(self, part: Part) -> Tensor:
        assert part.tensor.value is not None
        return Tensor(part.shape, part.tensor.interval, value=part.of(part.tensor.value))

    def _add(self, tensor: Tensor) -> Tensor:
        self.tensors.append(tensor)
        return tensor
