"""The web verifier in Node.js beside the native one, both on one core. Linux only.

Times are CPU seconds. "First" runs from the start of the verifier's process to its first verdict,
and "later" is the median of further proofs. Native times are those of the Go or Rust process
alone, while the web verifier's include reading the proof's JSON and its statement.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
import psutil
import resnet18
from measured import measure

import jst

RUNS = 7
TIMING = Path(__file__).with_name("web_timing.mjs")


def children_seconds() -> float:
    """The CPU time of all threads of the running child processes, by the scheduler's count."""
    folders = [Path(f"/proc/{child.pid}/task") for child in psutil.Process().children()]
    files = [file for folder in folders for file in folder.glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def native_seconds(circuit: Path, proof: Path) -> tuple[float, float]:
    """For the first proof, and for a later one."""
    marks = [children_seconds()]
    with jst.Verifier(circuit) as verifier:
        for _ in range(1 + RUNS):
            verifier.verify(proof)
            marks.append(children_seconds())
    first, *later = np.diff(marks)
    return first, statistics.median(later)


def row(name: str, circuit: Path, proof: Path, web: Path) -> str:
    """Export the circuit, and time both verifiers on the proof."""
    jst.export_circuit(circuit, "web", web)
    size = sum(file.stat().st_size for file in web.rglob("*") if file.is_file())
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    native = native_seconds(circuit, proof)
    node = json.loads(measure(["node", TIMING, web, proof, RUNS]).output)
    os.sched_setaffinity(0, cores)
    pairs = zip(native, (node["first"], statistics.median(node["later"])), strict=True)
    cells = [f"{own:.3f} s | {other:.3f} s | {other / own:.1f}×" for own, other in pairs]
    return f"| {name} | {size / 1e3:,.0f} kB | {' | '.join(cells)} |"


def quantized(name: str, folder: Path) -> tuple[Path, dict[str, np.ndarray] | Path]:
    """An int64 model, and samples that its calibration never saw."""
    if name == "resnet18":
        model, unseen = resnet18.model_path(), {resnet18.INPUT: resnet18.photos(1, seed=1)}
        calibration = {resnet18.INPUT: resnet18.photos(16)}
    else:
        files = ("model.onnx", "calib.npz", "test.npz")
        model, calibration, unseen = (Path(os.environ["JST_MODELS"], name, x) for x in files)
    return jst.quantize_model(model, folder / f"{name}.onnx", data=calibration).path, unseen


def main() -> None:
    """Print a table with a row for each case."""
    usual = ["lenet5:groth16", "lenet5:transparent", "resnet18:transparent"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=usual, help="MODEL:BACKEND, or CIRCUIT:PROOF to time those"
    )
    cases = parser.parse_args().cases
    print("| Case | Folder | First: native | Web | Ratio | Later: native | Web | Ratio |")
    print("|---" * 8 + "|")
    for case in cases:
        first, second = case.split(":")
        with tempfile.TemporaryDirectory() as name:
            folder, circuit, proof = Path(name), Path(first), Path(second)
            if not proof.is_file():
                circuit, proof = folder / "circuit", folder / "proof.json"
                model, unseen = quantized(first, folder)
                jst.compile_model(model, circuit, backend=second)
                jst.prove(circuit, unseen, proof, sample=0)
            print(row(case, circuit, proof, folder / "web"), flush=True)


if __name__ == "__main__":
    main()
