"""The model without its weights, from which a verifier can compile the circuit again."""

import tempfile
from pathlib import Path

import msgspec

from jst.artifacts.folder import STRUCTURE_FILE, Folder
from jst.artifacts.manifest import MANIFEST, manifest_fields
from jst.artifacts.records import Format
from jst.circuit.compile import fitted
from jst.circuit.hiding import Hidden, describe, rebuild
from jst.circuit.subject import Subject, subject_of
from jst.proving.build import build_slices

STRUCTURE = Format("structure", 1, MANIFEST.remedy)


def write_structure(folder: Path, model: Hidden, budget: int) -> None:
    """The memory `budget` decides where slices are cut."""
    STRUCTURE.write(folder / STRUCTURE_FILE, {"max_memory": budget, **describe(model)})


def recompile(folder: Folder) -> tuple[Subject, str]:
    """The folder's model under the folder's visibility, and the digest that it compiles to."""
    manifest = folder.manifest
    with STRUCTURE.read(folder.path / STRUCTURE_FILE) as record:
        model, budget = rebuild(record), msgspec.convert(record["max_memory"], int)
    subject = fitted(subject_of(model, manifest.backend.field, manifest.layout.visibility))
    with tempfile.TemporaryDirectory(prefix="jst-circuit-") as path:
        built = build_slices(Path(path), manifest.backend, subject, budget)
    specs, entries = [port.spec for port in model.graph.inputs], [each.entry for each in built]
    fields = manifest_fields(manifest.backend, subject.layout, specs, entries)
    return subject, MANIFEST.record(fields)["digest"]
