"""How a circuit's inputs, outputs and digests lie in its public field elements.

Only the standard library is used, so that verifying stays quick.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Literal, get_args

from jst.circuit.field import Field
from jst.encoding import Encoding
from jst.errors import DataError, FormatError, JstError, check_version

VERSION = 2
_HEADER_BITS = 252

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
    """A tensor of signed `bits`-bit integers, many to a field element.

    Each value, plus 2^(bits − 1), fills one slot. The first takes the lowest bits.
    """

    name: str
    shape: tuple[int, ...]
    encoding: Encoding
    bits: int
    field: Field

    @property
    def scale(self) -> Any:
        """What the integers are divided by: a number, or nested lists that broadcast."""
        return self.encoding.broadcast_scale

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
        return self.field.element_bits // self.bits

    @property
    def count(self) -> int:
        """The number of field elements."""
        return -(-self.size // self.slots)

    @property
    def header(self) -> list[int]:
        """The elements by which a digest binds encoding, length and width, lowest bits first."""
        number = self.encoding.tag << 72 | self.size << 8 | self.bits
        width = self.field.element_bits
        return [number >> shift & (1 << width) - 1 for shift in range(0, _HEADER_BITS, width)]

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
    field: Field

    @property
    def count(self) -> int:
        """The number of public field elements."""
        if self.visibility == "public":
            return sum(tensor.count for tensor in self.tensors)
        return self.field.sponge.size if self.visibility == "hashed" else 0

    @property
    def salt_name(self) -> str:
        """The private value that salts the digest."""
        return f"jst.salt.{self.role}"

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
                f"The salt of the {self.role} is not made of this circuit's field elements.",
                "Give a salt that was made for a circuit of the same backend.",
            ) from error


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
    def field(self) -> Field:
        """The field of all sections."""
        return self.inputs.field

    @property
    def count(self) -> int:
        """The number of public field elements."""
        return sum(section.count for section in self.sections)

    def read(self, elements: Sequence[int]) -> Claim:
        """What untrusted public `elements` state. Raises FormatError unless they are canonical."""
        if len(elements) != self.count or not all(0 <= x < self.field.prime for x in elements):
            raise FormatError(f"The public values are not {self.count} field elements.")
        rest = iter(elements)
        claim = Claim({}, {})
        for section in self.sections:
            if section.visibility == "hashed":
                claim.digests[section.role] = self.field.join(list(islice(rest, section.count)))
            elif section.visibility == "public":
                claim.values[section.role] = {
                    tensor.name: tensor.unpack(list(islice(rest, tensor.count)))
                    for tensor in section.tensors
                }
        return claim

    def to_json(self) -> dict[str, Any]:
        """The layout as plain data, in the lowest version that holds it."""
        plain = all(t.encoding.is_plain for section in self.sections for t in section.tensors)
        return {"version": 1 if plain else VERSION} | {
            section.role: {
                "visibility": section.visibility,
                "tensors": [
                    {"name": t.name, "shape": list(t.shape), **t.encoding.to_json(), "bits": t.bits}
                    for t in section.tensors
                ],
            }
            for section in self.sections
        }

    @classmethod
    def from_json(cls, data: Any, field: Field) -> "Layout":
        """The layout that `to_json` wrote."""
        try:
            check_version("The circuit's layout", data["version"], VERSION)
            return cls(*(_section(field, role, **data[role]) for role in _MODES))
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(
                f"The circuit's layout is damaged ({error}).", "Compile the model again."
            ) from error


def link_salt_name(link: int) -> str:
    """The private value that salts the digest of a link between slices."""
    return f"jst.salt.link.{link}"


def _section(field: Field, role: str, visibility: str, tensors: list[dict[str, Any]]) -> Section:
    packings = tuple(
        Packing(t["name"], tuple(t["shape"]), Encoding.from_json(t, t["shape"]), t["bits"], field)
        for t in tensors
    )
    for tensor in packings:
        natural = all(type(n) is int and n >= 0 for n in (*tensor.shape, tensor.bits))
        if not (natural and 0 < tensor.bits <= field.element_bits):
            raise ValueError(f"bad shape or width of {tensor.name!r}")
    if visibility not in _MODES[role]:
        raise ValueError(f"unknown visibility {visibility!r}")
    return Section(role, visibility, packings, field)
