"""Writing a circuit's slices, one in memory at a time, so that each fits a budget."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jst import progress
from jst.artifacts import folder as files
from jst.artifacts.manifest import SliceEntry
from jst.artifacts.records import file_digest
from jst.backends.groth16.encode import encode_system
from jst.backends.groth16.estimate import Estimate, estimate
from jst.backends.groth16.flatten import flatten
from jst.backends.groth16.lower import lower
from jst.circuit.compile import Subject
from jst.circuit.program import Private
from jst.circuit.store import save_program
from jst.errors import ModelError
from jst.files import atomic_path
from jst.progress import show_bytes
from jst.slicing.assemble import Slice, assemble
from jst.slicing.slicer import LEAST_MEMORY, Slicer

_ATTEMPTS = 8
_CAUTION = 0.97
_MOST_MEMORY = 128e9
"""Keeps a slice well inside the field's FFT domain and the number of cells that Go reads."""


@dataclass(frozen=True)
class Built:
    """A slice that is written, but for the checksums in its `contents`."""

    entry: SliceEntry
    contents: files.Contents
    layers: dict[str, int]
    estimate: Estimate


def build_slices(target: Path, subject: Subject, budget: float) -> list[Built]:
    """Write as few slices as fit. If one turns out too large, cut again with more caution."""
    slicer, budget = Slicer(subject), min(budget, _MOST_MEMORY)
    aim, needed, whole = budget, slicer.memory, slicer.memory <= budget
    too_large = "The circuit"
    for _ in range(_ATTEMPTS):
        shutil.rmtree(target / files.SLICES_FOLDER, ignore_errors=True)
        if not whole:
            progress.note(f"{too_large} needs about {show_bytes(needed)}. Cutting it up ...")
        built: list[Built] = []
        for number, each in enumerate([slicer.whole()] if whole else _cut(slicer, aim)):
            built.append(_build(files.slice_path(target, number), each))
            if built[-1].estimate.memory > budget:
                break
        if not built:
            break
        if (needed := built[-1].estimate.memory) <= budget:
            return built
        if not whole:
            too_large = "Counted exactly, a slice"
            fitting = (budget - LEAST_MEMORY) / (needed - LEAST_MEMORY)
            aim = LEAST_MEMORY + (aim - LEAST_MEMORY) * fitting * _CAUTION
        whole = False
    raise ModelError(
        f"This model cannot be cut into slices of {show_bytes(budget)}. In one piece it needs "
        f"about {show_bytes(slicer.memory)}, and any slice over {show_bytes(LEAST_MEMORY)}.",
        "Give a larger --max-memory.",
    )


def _cut(slicer: Slicer, aim: float) -> Iterator[Slice]:
    if plan := slicer.plan(aim):
        for number in progress.track(range(len(plan.ends)), "Writing slices"):
            yield assemble(plan, number)


def _build(home: Path, made: Slice) -> Built:
    lowered = lower(made.program)
    system = flatten(lowered)
    save_program(lowered.program, home / files.PROGRAM_FILE)
    with atomic_path(home / files.SYSTEM_FILE) as temporary, temporary.open("wb") as stream:
        stream.writelines(encode_system(system))
    layers, cost, instructions = system.count(), estimate(system), made.program.instructions
    digest = file_digest(home / files.SYSTEM_FILE)
    takes = [instruction.name for instruction in instructions if isinstance(instruction, Private)]
    return Built(
        SliceEntry(digest, sum(layers.values()), made.shows, made.links),
        files.Contents(
            {}, len(instructions), system.supplied, takes, made.sends, cost.memory, cost.key_bytes
        ),
        layers,
        cost,
    )
