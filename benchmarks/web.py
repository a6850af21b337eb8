"""The web verifier in Node.js beside the native one, both on one core. Linux only.

Times are CPU seconds. "Whole" is a process from its start to its verdict: `jst verify`, or Node.js.
"Check" is the proof system's own work with its keys loaded: Go or Rust, or their counterpart.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import resnet18
from measured import measure, size_of

import jst

RUNS, WHOLE_RUNS = 21, 3
TIMING = Path(__file__).with_name("web_timing.mjs")


def children_seconds() -> float:
    """The CPU time of all threads of the running child processes, by the scheduler's count."""
    folders = [Path(f"/proc/{child.pid}/task") for child in psutil.Process().children()]
    files = [file for folder in folders for file in folder.glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def whole_seconds(*command: object) -> float:
    """The median CPU time of a command and its children."""
    marks = [os.times()]
    for _ in range(WHOLE_RUNS):
        measure(command)
        marks.append(os.times())
    return statistics.median(np.diff([x.children_user + x.children_system for x in marks]))


def native_check_seconds(circuit: Path, proof: Path) -> float:
    """The median CPU time of the backend's process for one proof."""
    marks = []
    with jst.Verifier(circuit) as verifier:
        for _ in range(1 + RUNS):
            verifier.verify(proof)
            marks.append(children_seconds())
    return statistics.median(np.diff(marks))


def row(name: str, circuit: Path, proof: Path, web: Path) -> str:
    """Export the circuit, and time both verifiers on the proof."""
    jst.export_circuit(circuit, "web", web, with_weights=True)
    cores, node = os.sched_getaffinity(0), ["node", TIMING, web, proof]
    os.sched_setaffinity(0, [min(cores)])
    command = [sys.executable, "-m", "jst", "verify", "-c", web, "-p", proof]
    whole = whole_seconds(*command), whole_seconds(*node, 1)
    checks = json.loads(measure([*node, 1 + RUNS]).output)[1:]
    check = native_check_seconds(web, proof), statistics.median(checks)
    os.sched_setaffinity(0, cores)
    cells = [f"{own:.3f} s | {other:.3f} s | {other / own:.1f}×" for own, other in (whole, check)]
    return f"| {name} | {size_of(web) / 1e3:,.0f} kB | {' | '.join(cells)} |"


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
    print("| Case | Folder | Whole: native | Web | Ratio | Check: native | Web | Ratio |")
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
