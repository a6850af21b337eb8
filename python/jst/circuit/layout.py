"""How a circuit's inputs, outputs and digests lie in its public field elements.

Only the standard library is used, so that verifying stays quick.
"""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from jst.circuit import poseidon
from jst.circuit.prime import FIELD
from jst.errors import DataError, FormatError, JstError, check_version

VERSION = 1
ELEMENT_BITS = FIELD.bit_length() - 1

InputVisibility = Literal["private", "public", "hashed"]
OutputVisibility = Literal["public", "hashed"]
WeightVisibility = Literal["fixed", "hashed"]
_MODES = {
    "inputs": get_args(InputVisibility),
    "outputs": get_args(OutputVisibility),
    "weights": get_args(WeightVisibility),
}


@dataclass(frozen=True)
class Visibility:
    """What a proof shows of the inputs, the outputs and the weights."""

    inputs: InputVisibility = "private"
    outputs: OutputVisibility = "public"
    weights: WeightVisibility = "fixed"

    def __post_init__(self) -> None:
        for role, mode in asdict(self).items():
            if mode not in _MODES[role]:
                raise JstError(f"The {role} cannot be {mode!r}.", f"Choose from {_MODES[role]}.")


@dataclass(frozen=True)
class Packing:
    """A tensor of signed `bits`-bit integers, many to a field element. Real = integer / `scale`.

    Each value, plus 2^(bits − 1), fills one slot. The first takes the lowest bits.
    """

    name: str
    shape: tuple[int, ...]
    scale: int
    bits: int

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def offset(self) -> int:
        """What is added to a value to make it unsigned."""
        return 1 << self.bits - 1

    @property
    def slots(self) -> int:
        """The number of values in a full element."""
        return ELEMENT_BITS // self.bits

    @property
    def count(self) -> int:
        """The number of field elements."""
        return -(-self.size // self.slots)

    @property
    def header(self) -> int:
        """The element by which a digest binds scale, length and width."""
        return self.scale << 72 | self.size << 8 | self.bits

    def pack(self, values: Sequence[int]) -> list[int]:
        """The field elements that hold the flat `values`."""
        unsigned = [int(value) + self.offset for value in values]
        if len(unsigned) != self.size or any(value >> self.bits for value in unsigned):
            raise DataError(
                f"'{self.name}' must be {self.size} values of at most {self.bits} bits.",
                "Use data of this circuit's shape, within its checked range.",
            )
        groups = (unsigned[i : i + self.slots] for i in range(0, self.size, self.slots))
        return [sum(value << i * self.bits for i, value in enumerate(group)) for group in groups]

    def unpack(self, elements: Sequence[int]) -> list[int]:
        """The flat values. Refuses elements that `pack` would not have written."""
        mask = (1 << self.bits) - 1
        slots = (element >> i * self.bits & mask for element in elements for i in range(self.slots))
        values = [slot - self.offset for slot in slots][: self.size]
        if len(elements) != self.count or self.pack(values) != list(elements):
            raise FormatError(f"The public values of '{self.name}' are not packed canonically.")
        return values


@dataclass(frozen=True)
class Section:
    """The inputs, the outputs or the weights, and what the statement holds of them."""

    role: str
    visibility: str
    tensors: tuple[Packing, ...]

    @property
    def count(self) -> int:
        """The number of public field elements."""
        if self.visibility == "public":
            return sum(tensor.count for tensor in self.tensors)
        return int(self.visibility == "hashed")

    @property
    def salt_name(self) -> str:
        """The private value, a scalar, that salts the digest."""
        return f"jst.salt.{self.role}"

    def digest(self, values: Mapping[str, Sequence[int]], salt: int) -> int:
        """The sponge over the salt, then each tensor's header and its flat values, packed."""
        if not 0 <= salt < FIELD:
            raise FormatError(f"The salt of the {self.role} is not a field element.")
        message = [salt]
        for tensor in self.tensors:
            message += [tensor.header, *tensor.pack(values[tensor.name])]
        return poseidon.sponge(message)


@dataclass(frozen=True)
class Claim:
    """What a proof states, by role: public tensors (flat integers by name), and digests."""

    values: dict[str, dict[str, list[int]]]
    digests: dict[str, int]


@dataclass(frozen=True)
class Layout:
    """The public elements are those of the inputs, then the outputs, then the weights."""

    inputs: Section
    outputs: Section
    weights: Section

    @property
    def sections(self) -> tuple[Section, Section, Section]:
        """The sections in the order of the statement."""
        return self.inputs, self.outputs, self.weights

    @property
    def count(self) -> int:
        """The number of public field elements."""
        return sum(section.count for section in self.sections)

    def read(self, elements: Sequence[int]) -> Claim:
        """What untrusted public `elements` state. Raises FormatError unless they are canonical."""
        if len(elements) != self.count or not all(0 <= x < FIELD for x in elements):
            raise FormatError(f"The public values are not {self.count} field elements.")
        rest = iter(elements)
        claim = Claim({}, {})
        for section in self.sections:
            if section.visibility == "hashed":
                claim.digests[section.role] = next(rest)
            elif section.visibility == "public":
                claim.values[section.role] = {
                    tensor.name: tensor.unpack([next(rest) for _ in range(tensor.count)])
                    for tensor in section.tensors
                }
        return claim

    def to_json(self) -> dict[str, Any]:
        """The layout as plain data."""
        return {"version": VERSION} | {
            section.role: {
                "visibility": section.visibility,
                "tensors": [asdict(t) | {"shape": list(t.shape)} for t in section.tensors],
            }
            for section in self.sections
        }

    @classmethod
    def from_json(cls, data: Any) -> "Layout":
        """The layout that `to_json` wrote."""
        try:
            check_version("The circuit's layout", data["version"], VERSION)
            return cls(*(_section(role, **data[role]) for role in _MODES))
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(
                f"The circuit's layout is damaged ({error}).", "Compile the model again."
            ) from error


def link_salt_name(link: int) -> str:
    """The private value, a scalar, that salts the digest of a link between slices."""
    return f"jst.salt.link.{link}"


def new_salt() -> int:
    """A secret salt, uniform in the field."""
    return secrets.randbelow(FIELD)


def _section(role: str, visibility: str, tensors: list[dict[str, Any]]) -> Section:
    packings = tuple(Packing(t["name"], tuple(t["shape"]), t["scale"], t["bits"]) for t in tensors)
    for tensor in packings:
        whole = all(type(n) is int and n >= 0 for n in (*tensor.shape, tensor.scale, tensor.bits))
        if not (whole and tensor.scale and 0 < tensor.bits <= ELEMENT_BITS):
            raise ValueError(f"bad shape, scale or width of {tensor.name!r}")
    if visibility not in _MODES[role]:
        raise ValueError(f"unknown visibility {visibility!r}")
    return Section(role, visibility, packings)
