"""Transformers from export to proof, with each time over float ONNX Runtime's in the same run.

python benchmarks/language_models.py [MODEL ...] [--stages quantize,accuracy,prove]

A model that FOLDER lacks is exported first, by a Python with torch, transformers and onnxscript.
A stage that is left out leaves its files from an earlier run in use.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from measured import Measured, StoppedError, jst
from transformer_exports import MODELS, SAMPLES

from jst.data.samples import read_samples
from jst.int64.file import load_graph
from jst.quantize.measure import float_session, measure

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "transformers"


def float_seconds(folder: Path) -> float:
    """The median time of one sample in a warm session, with all optimizations and cores."""
    session, times = onnxruntime.InferenceSession(folder / "model.onnx"), []
    arrays = dict(np.load(folder / "calib.npz"))
    for index in range(SAMPLES):
        started = time.perf_counter()
        session.run(None, {name: array[index : index + 1] for name, array in arrays.items()})
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def report(command: str, run: Measured, unit: float, remark: str = "") -> None:
    """Print a row of the table."""
    figures = f"{run.seconds:7.1f} s {run.seconds / unit:7,.0f}x {run.peak_bytes / 1e9:5.1f} GB"
    print(f"  {command:9}{figures}  {remark}", flush=True)


def quantize(folder: Path, unit: float) -> None:
    """Its ratio is to the float model on all the calibration samples."""
    run = jst("quantize", folder / "model.onnx", "-d", folder / "calib.npz")
    report("quantize", run, unit * SAMPLES, f"{json.loads(run.output)['bits']} bits")


def accuracy(folder: Path, unit: float) -> None:
    """On samples that calibration never saw."""
    graph = load_graph(folder / "model.int64.onnx")
    samples = read_samples(folder / "test.npz", [port.spec for port in graph.inputs])
    result = measure(graph, float_session(folder / "model.onnx").run, samples)
    print(f"  {result.summary('unseen')}", flush=True)


def compile_circuit(folder: Path, unit: float) -> None:
    """A decoder reveals its choice of token at every position, and the others their outputs."""
    reveal = ["--reveal", "argmax(logits)"] if "CausalLM" in MODELS[folder.name][1] else []
    model, circuit = folder / "model.int64.onnx", folder / "circuit"
    run = jst("compile", model, "-c", circuit, "--backend", "transparent", *reveal)
    report("compile", run, unit, f"{json.loads(run.output)['constraints']:,} constraints")


def prove(folder: Path, unit: float) -> None:
    """Prove and verify the first unseen sample."""
    both = ("-c", folder / "circuit", "-p", folder / "proof.json")
    run = jst("prove", *both, "-i", folder / "test.npz", "--sample", 0)
    report("prove", run, unit, f"{(folder / 'proof.json').stat().st_size / 1e6:.1f} MB")
    report("verify", jst("verify", *both), unit)


STAGES: dict[str, Callable[[Path, float], None]] = {
    "quantize": quantize,
    "accuracy": accuracy,
    "compile": compile_circuit,
    "prove": prove,
}


def main() -> None:
    """Run the chosen stages for each chosen model."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--stages", default=",".join(STAGES), help="default: %(default)s")
    parser.add_argument("--folder", type=Path, default=CACHE, help="where exports are kept")
    parser.add_argument("--torch-python", default=sys.executable, help="the Python that exports")
    arguments = parser.parse_args()
    stages = arguments.stages.split(",")
    for unknown in (set(arguments.models) - set(MODELS)) | (set(stages) - set(STAGES)):
        parser.error(f"{unknown!r} is no model or stage")
    for name in arguments.models or ("minilm", "distilbert", "gpt2"):
        folder = arguments.folder / name
        if not (folder / "model.onnx").exists():
            exporter = Path(__file__).with_name("transformer_exports.py")
            subprocess.run([arguments.torch_python, exporter, name, folder], check=True)
        unit = float_seconds(folder)
        print(f"{name}: float takes {unit * 1000:.1f} ms", flush=True)
        try:
            for stage in stages:
                STAGES[stage](folder, unit)
        except StoppedError as error:
            print(f"  {stage} {error}", flush=True)


if __name__ == "__main__":
    main()
