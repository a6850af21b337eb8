"""A section: tensors that a statement shows, hashes or leaves out together.

Only the standard library is used, so that verifying stays quick.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jst.circuit.field import MOST_BITS, Field
from jst.circuit.packing import KINDS, Packing
from jst.circuit.visibility import MODES
from jst.encoding import Encoding
from jst.errors import FormatError

_MIXED = "mixed"


@dataclass(frozen=True)
class Section:
    """The inputs, the outputs, the revealed facts or the weights, and what is stated of them.

    If its tensors have `modes` of their own, each is a section too, under its `name`.
    """

    role: str
    visibility: str
    tensors: tuple[Packing, ...]
    field: Field
    modes: tuple[str, ...] = ()
    name: str | None = None

    @classmethod
    def of(
        cls, role: str, modes: str | tuple[str, ...], tensors: Sequence[Packing], field: Field
    ) -> "Section":
        """The section with one mode for all tensors, or one for each."""
        if isinstance(modes, str):
            return cls(role, modes, tuple(tensors), field)
        return cls(role, _MIXED, tuple(tensors), field, modes)

    @property
    def parts(self) -> tuple["Section", ...]:
        """The sections of one mode that make it up: itself, or one for each tensor."""
        if self.visibility != _MIXED:
            return (self,)
        return tuple(
            replace(self, visibility=mode, tensors=(tensor,), modes=(), name=tensor.name)
            for tensor, mode in zip(self.tensors, self.modes, strict=True)
        )

    @property
    def key(self) -> str:
        """What its digest and its salt are filed under: "inputs", or "inputs.NAME"."""
        return self.role if self.name is None else f"{self.role}.{self.name}"

    @property
    def title(self) -> str:
        """What messages call it: "inputs", or "input 'NAME'"."""
        return self.role if self.name is None else f"{self.role[:-1]} {self.name!r}"

    @property
    def names(self) -> list[str]:
        """Those of its tensors."""
        return [tensor.name for tensor in self.tensors]

    @property
    def count(self) -> int:
        """The number of public field elements."""
        if self.visibility == _MIXED:
            return sum(part.count for part in self.parts)
        if self.visibility == "public":
            return sum(tensor.count for tensor in self.tensors)
        return self.field.sponge.size if self.visibility == "hashed" else 0

    @property
    def salt_name(self) -> str:
        """The private value that salts the digest."""
        return f"jst.salt.{self.key}"

    def digest(self, values: Mapping[str, Sequence[int]], salt: int) -> int:
        """The sponge over the salt, then each tensor's header and its flat values, packed."""
        message = self.salt_elements(salt)
        for tensor in self.tensors:
            message += [*tensor.header, *tensor.pack(values[tensor.name])]
        return self.field.join(self.field.sponge.hash(message))

    def salt_elements(self, salt: int) -> list[int]:
        """The field elements of a salt, which may come from another backend's circuit."""
        try:
            return self.field.split(salt)
        except ValueError as error:
            raise FormatError(
                f"The salt of the {self.title} is not made of this circuit's field elements.",
                "Give a salt that was made for a circuit of the same backend.",
            ) from error

    def to_json(self) -> dict[str, Any]:
        """The section as plain data."""
        tensors = [
            {"name": t.name, "shape": list(t.shape), **t.encoding.to_json(), "bits": t.bits}
            | ({"kind": t.kind} if t.kind else {})
            for t in self.tensors
        ]
        for tensor, mode in zip(tensors, self.modes, strict=False):
            tensor["visibility"] = mode
        return {"visibility": self.visibility, "tensors": tensors}

    @classmethod
    def from_json(cls, role: str, data: Any, field: Field) -> "Section":
        """The section that `to_json` wrote. Raises KeyError, TypeError or ValueError otherwise."""
        modes, tensors = data["visibility"], data["tensors"]
        if modes == _MIXED and role in ("inputs", "outputs"):
            modes = tuple(tensor["visibility"] for tensor in tensors)
        section = cls.of(role, modes, [_packing(tensor, field) for tensor in tensors], field)
        if not isinstance(modes, str | tuple) or any(
            part.visibility not in MODES[role] for part in section.parts
        ):
            raise ValueError(f"unknown visibility {modes!r}")
        if role != "revealed" and len(set(section.names)) < len(section.names):
            raise ValueError(f"two {role} have one name, so a statement would show only one")
        return section


def _packing(record: dict[str, Any], field: Field) -> Packing:
    """Checked without msgspec, whose refusal would not name the tensor."""
    name, shape, bits = record["name"], tuple(record["shape"]), record["bits"]
    kind = record.get("kind", "")
    natural = all(type(n) is int and n >= 0 for n in (*shape, bits))
    if not (isinstance(name, str) and natural and 0 < bits <= MOST_BITS and kind in KINDS):
        raise ValueError(f"bad shape, width or kind of {name!r}")
    return Packing(name, shape, Encoding.from_json(record, shape), bits, field, kind)
