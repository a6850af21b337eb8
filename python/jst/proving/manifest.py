"""circuit.json: all that is public about a circuit, sealed by the circuit's digest."""

from collections.abc import Mapping
from dataclasses import dataclass

from jst.circuit.layout import Layout
from jst.proving.records import Format, Record

MANIFEST = Format("circuit", 1, "Compile the model again, or fetch the folder again.", "digest")
BACKEND = "gnark-groth16-bn254"


@dataclass(frozen=True)
class Manifest:
    """`system` is the SHA-256 of the constraints, so the digest covers them and the layout."""

    digest: str
    layout: Layout
    input_types: dict[str, str]
    system: str
    constraints: int

    @classmethod
    def from_record(cls, record: Record) -> "Manifest":
        """The manifest in a record of version 1, which has exactly one slice."""
        (only,) = record["slices"]
        layout = Layout.from_json(record["layout"])
        types = {each.name: str(record["input_types"][each.name]) for each in layout.inputs.tensors}
        return cls(record["digest"], layout, types, str(only["system"]), int(only["constraints"]))


def manifest_fields(
    layout: Layout, input_types: Mapping[str, str], system: str, constraints: int
) -> Record:
    """The fields of a new manifest."""
    return {
        "backend": BACKEND,
        "layout": layout.to_json(),
        "input_types": dict(input_types),
        "slices": [{"system": system, "constraints": constraints}],
    }
