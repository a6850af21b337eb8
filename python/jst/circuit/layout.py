"""How a circuit's inputs, outputs and digests lie in its public field elements.

Only the standard library is used, so that verifying stays quick.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Literal, get_args

from jst.circuit.field import MOST_BITS, Field
from jst.circuit.packing import Packing
from jst.encoding import Encoding
from jst.errors import FormatError, JstError, check_version

VERSION = 2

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
        if not (natural and 0 < tensor.bits <= MOST_BITS):
            raise ValueError(f"bad shape or width of {tensor.name!r}")
    if visibility not in _MODES[role]:
        raise ValueError(f"unknown visibility {visibility!r}")
    return Section(role, visibility, packings, field)
