"""circuit.json: all that is public about a circuit, sealed by the circuit's digest."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import msgspec

from jst import backends
from jst.artifacts.records import Format, Record
from jst.backends.base import Backend
from jst.circuit.layout import Layout
from jst.errors import JstError

if TYPE_CHECKING:
    from jst.tensors import TensorSpec

MANIFEST = Format("circuit", 1, "Compile the model again, or fetch the folder again.", "digest")


@dataclass(frozen=True)
class SliceEntry:
    """One constraint system, by its SHA-256.

    Its public values are the runs of the statement that it `shows`, then the digests of its
    `links`. Every slice that lists a link must state the same digest for it.
    """

    system: str
    constraints: int
    shows: list[tuple[int, int]]
    links: list[int]


@dataclass(frozen=True)
class Manifest:
    """The digest covers the backend, the layout, and each slice's constraints and links."""

    digest: str
    backend: Backend
    layout: Layout
    input_types: dict[str, str]
    slices: list[SliceEntry]
    input_hints: dict[str, Record]
    """For the inputs that have any, the `TensorSpec.hints` by which data files are read."""

    @property
    def constraints(self) -> int:
        """Those of all slices."""
        return sum(entry.constraints for entry in self.slices)

    @property
    def sliced(self) -> bool:
        """Whether the circuit is in more than one piece."""
        return len(self.slices) > 1

    @classmethod
    def from_record(cls, record: Record) -> "Manifest":
        """The manifest in a record."""
        backend = backends.by_id(str(record["backend"]))
        layout = Layout.from_json(record["layout"], backend.field)
        types = {each.name: str(record["input_types"][each.name]) for each in layout.inputs.tensors}
        hints = msgspec.convert(record.get("input_hints", {}), dict[str, Record])
        slices = [msgspec.convert(_defaults(layout) | x, SliceEntry) for x in record["slices"]]
        runs = sorted(run for entry in slices for run in entry.shows)
        if not slices or [0, *(b for _, b in runs)] != [*(a for a, _ in runs), layout.count]:
            raise ValueError("its slices do not show each public value once")
        return cls(record["digest"], backend, layout, types, slices, hints)

    def require_one_slice(self, what: str) -> None:
        """Refuse something that cannot carry slices."""
        if self.sliced:
            raise JstError(
                f"{what} holds one constraint system, and this circuit has "
                f"{len(self.slices)} slices.",
                "Compile it in one piece, with a larger --max-memory.",
            )


def manifest_fields(
    backend: Backend, layout: Layout, inputs: Sequence["TensorSpec"], slices: Sequence[SliceEntry]
) -> Record:
    """The fields of a new manifest."""
    usual = _defaults(layout)
    hints = {spec.name: spec.hints() for spec in inputs if spec.hints()}
    return {
        "backend": backend.id,
        "layout": layout.to_json(),
        "input_types": {spec.name: spec.dtype.name for spec in inputs},
        **({"input_hints": hints} if hints else {}),
        "slices": [{k: v for k, v in asdict(x).items() if usual.get(k) != v} for x in slices],
    }


def _defaults(layout: Layout) -> Record:
    return {"shows": [(0, layout.count)], "links": []}
