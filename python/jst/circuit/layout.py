"""How a circuit's inputs, outputs, facts, digests and context lie in its public field elements.

Only the standard library is used, so that verifying stays quick.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from jst.circuit.field import Field
from jst.circuit.section import Section
from jst.circuit.visibility import Visibility
from jst.errors import FormatError, check_version

__all__ = ["Claim", "Layout", "Section", "Visibility", "link_salt_name"]

VERSION = 2


@dataclass(frozen=True)
class Claim:
    """What a proof states: public tensors by role, digests by section, and a context's elements."""

    values: dict[str, dict[str, list[int]]]
    digests: dict[str, int]
    context: list[int]


@dataclass(frozen=True)
class Layout:
    """The public elements are those of the inputs, outputs, revealed facts, weights and context."""

    inputs: Section
    outputs: Section
    weights: Section
    revealed: Section | None = None
    binds_context: bool = False

    @property
    def roles(self) -> tuple[Section, ...]:
        """The sides of the statement: its inputs, its outputs, any facts, and its weights."""
        facts = () if self.revealed is None else (self.revealed,)
        return self.inputs, self.outputs, *facts, self.weights

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        """The sections of one mode, in the order of the statement."""
        return tuple(part for side in self.roles for part in side.parts)

    @property
    def field(self) -> Field:
        """The field of all sections."""
        return self.inputs.field

    @cached_property
    def context_run(self) -> tuple[int, int]:
        """Where the context's elements start and stop. They come last."""
        start = sum(section.count for section in self.sections)
        return start, start + self.field.sponge.size * self.binds_context

    @property
    def count(self) -> int:
        """The number of public field elements."""
        return self.context_run[1]

    @property
    def visibility(self) -> Visibility:
        """What compiles to this layout."""
        modes: dict[str, Any] = {
            side.role: dict(zip(side.names, side.modes, strict=False)) or side.visibility
            for side in (self.inputs, self.outputs, self.weights)
        }
        if self.revealed is not None and modes["outputs"] == "public":
            modes["outputs"] = dict.fromkeys(self.outputs.names, "public")
        facts = self.revealed.names if self.revealed else ()
        return Visibility(**modes, reveal=facts, bind_context=self.binds_context)

    def first(self, section: Section) -> int:
        """The place of a section's first public element."""
        return sum(each.count for each in self.sections[: self.sections.index(section)])

    def hashed(self, *roles: str) -> list[Section]:
        """The sections of these roles that have a digest."""
        return [x for x in self.sections if x.visibility == "hashed" and x.role in roles]

    def read(self, elements: Sequence[int]) -> Claim:
        """What untrusted public `elements` state. Raises FormatError unless they are canonical."""
        if len(elements) != self.count or not all(0 <= x < self.field.prime for x in elements):
            raise FormatError(f"The public values are not {self.count} field elements.")
        rest = iter(elements)
        claim = Claim({}, {}, list(elements[self.context_run[0] :]))
        for section in self.sections:
            if section.visibility == "hashed":
                claim.digests[section.key] = self.field.join(list(islice(rest, section.count)))
            elif section.visibility == "public":
                values = claim.values.setdefault(section.role, {})
                for tensor in section.tensors:
                    found = tensor.unpack(list(islice(rest, tensor.count)))
                    # A fact may be revealed twice, but then it has one value.
                    if values.setdefault(tensor.name, found) != found:
                        raise FormatError(f"The public values give {tensor.name!r} two values.")
        return claim

    def to_json(self) -> dict[str, Any]:
        """The layout as plain data, in the lowest version that holds it.

        The circuit's digest covers the version, so a model keeps its digest and its keys.
        """
        is_first_version = (
            all(t.encoding.is_plain for section in self.sections for t in section.tensors)
            and not (self.inputs.modes or self.revealed or self.binds_context)
            and self.outputs.visibility in ("public", "hashed")
        )
        return (
            {"version": 1 if is_first_version else VERSION}
            | {side.role: side.to_json() for side in self.roles}
            | ({"context": True} if self.binds_context else {})
        )

    @classmethod
    def from_json(cls, data: Any, field: Field) -> "Layout":
        """The layout that `to_json` wrote."""
        try:
            check_version("The circuit's layout", data["version"], VERSION)
            roles = ["inputs", "outputs", "weights", *["revealed"] * ("revealed" in data)]
            sides = {role: Section.from_json(role, data[role], field) for role in roles}
            return cls(**sides, binds_context=data.get("context") is True)
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(
                f"The circuit's layout is damaged ({error}).", "Compile the model again."
            ) from error


def link_salt_name(link: int) -> str:
    """The private value that salts the digest of a link between slices."""
    return f"jst.salt.link.{link}"
