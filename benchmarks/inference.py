"""Int64 inference against float ONNX Runtime, and the memory that quantizing takes.

    python benchmarks/inference.py [--size 224] [--samples 16] [--rounds 5] [--cache FOLDER]
    python benchmarks/inference.py --folder .cache/transformers/gpt2

The model is ResNet-18, which needs the `bench` extra, or the one in a folder from
`transformer_exports.py`, once it is quantized. Exits with 1 if ResNet-18 misses a target.

Int64 inference is timed twice: as `jst run` does it, which prepares each weight once, and in a
plain ONNX Runtime session, which hands every kernel a copy of its weights in every call.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import onnxruntime
import resnet18

import jst_ops
from jst.data.samples import DataSource, read_samples
from jst.int64.evaluate import evaluate
from jst.int64.file import load_graph
from jst.quantize.measure import float_session, measure
from jst.tensors import Sample

MOST_SLOWDOWN = 3.0
MOST_BYTES = 3e9

_PAUSE_SECONDS = 0.5
_UNSEEN = 6
_CPU = ["CPUExecutionProvider"]


def quantize(model: Path, data: Path, output: Path) -> tuple[float, int]:
    """The seconds and the peak bytes of a whole `jst quantize` process."""
    started = time.perf_counter()
    command = ["quantize", str(model), "-d", str(data), "-o", str(output)]
    subprocess.run([sys.executable, "-m", "jst", *command], check=True, stdout=sys.stderr)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024)


def latencies(
    runs: Sequence[Callable[[Sample], object]], samples: Sequence[Sample], rounds: int
) -> list[float]:
    """The median seconds per sample of each run. They take turns, so both meet the same load."""
    seconds: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, times in zip(runs, seconds, strict=True):
            time.sleep(_PAUSE_SECONDS)  # until the other's threads have stopped spinning
            run(samples[0])
            for sample in samples:
                started = time.perf_counter()
                run(sample)
                times.append(time.perf_counter() - started)
    return [statistics.median(times) for times in seconds]


def compare(model: Path, quantized: Path, data: DataSource, rounds: int) -> float:
    """Print the error and the three times, and return the ratio of `jst run`'s to float's."""
    graph = load_graph(quantized)
    samples = list(islice(read_samples(data, [port.spec for port in graph.inputs]), _UNSEEN))
    error = measure(graph, float_session(model).run, samples).error
    floats = onnxruntime.InferenceSession(model, providers=_CPU)
    plain = onnxruntime.InferenceSession(quantized, jst_ops.session_options(), _CPU)
    for sample in samples:
        np.testing.assert_equal(plain.run(None, sample), list(evaluate(graph, sample).values()))
    runs = [partial(floats.run, None), partial(evaluate, graph), partial(plain.run, None)]
    unit, ours, session = latencies(runs, samples, rounds)
    print(f"error                  {error:.4f} on {len(samples)} unseen samples")
    print(f"float, ONNX Runtime    {unit * 1e3:.1f} ms")
    print(f"int64, jst run         {ours * 1e3:.1f} ms, {ours / unit:.1f}×")
    print(f"int64, ONNX Runtime    {session * 1e3:.1f} ms, {session / unit:.1f}×, same integers")
    return ours / unit


def main() -> int:
    """Measure, print, and tell whether both targets are met."""
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--size": 224, "--samples": 16, "--rounds": 5}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--cache", type=Path, default=resnet18.CACHE, help="for ResNet-18")
    parser.add_argument("--folder", type=Path, help="with model.onnx, model.int64.onnx, test.npz")
    given = parser.parse_args()
    if folder := given.folder:
        compare(
            folder / "model.onnx", folder / "model.int64.onnx", folder / "test.npz", given.rounds
        )
        return 0
    model = resnet18.model_path(given.size, given.cache)
    with tempfile.TemporaryDirectory() as folder:
        data, quantized = Path(folder, "calibration.npy"), Path(folder, "resnet18.int64.onnx")
        np.save(data, resnet18.photos(given.samples, given.size))
        seconds, peak = quantize(model, data, quantized)
        print(f"ResNet-18 at {given.size}×{given.size}, calibrated on {given.samples} samples")
        print(f"quantize               {seconds:.1f} s, {peak / 1e9:.2f} GB")
        unseen = resnet18.photos(_UNSEEN, given.size, seed=1)
        slowdown = compare(model, quantized, unseen, given.rounds)
    print(f"targets                {MOST_BYTES / 1e9:g} GB, and {MOST_SLOWDOWN:g}× for jst run")
    return int(slowdown > MOST_SLOWDOWN or peak >= MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
