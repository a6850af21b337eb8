"""ResNet-18: int64 inference against float ONNX Runtime, and the memory that quantizing takes.

    python benchmarks/inference.py [--size 224] [--samples 16] [--rounds 5]

Exits with 1 if a target is missed. Needs the `bench` extra.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import resnet18

from jst.data.metrics import ErrorMeter
from jst.int64.runtime import Int64Session
from jst.tensors import Sample

MOST_SLOWDOWN = 8.0
MOST_BYTES = 3e9

_PAUSE_SECONDS = 0.5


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


def main() -> int:
    """Measure, print, and tell whether both targets are met."""
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--size": 224, "--samples": 16, "--rounds": 5}.items():
        parser.add_argument(flag, type=int, default=default)
    given = parser.parse_args()
    model = resnet18.model_path(given.size)
    with tempfile.TemporaryDirectory() as folder:
        data, quantized = Path(folder, "calibration.npy"), Path(folder, "resnet18.int64.onnx")
        np.save(data, resnet18.photos(given.samples, given.size))
        seconds, peak = quantize(model, data, quantized)
        exact = Int64Session(quantized)
    floats = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    samples = [{resnet18.INPUT: photo[None]} for photo in resnet18.photos(6, given.size, seed=1)]
    meter, scale = ErrorMeter(), exact.graph.outputs[0].scale
    for sample in samples:
        actual = {name: value / scale for name, value in exact.run(sample).items()}
        meter.add({resnet18.OUTPUT: floats.run(None, sample)[0]}, actual)
    fast, slow = latencies([lambda x: floats.run(None, x), exact.run], samples, given.rounds)
    print(f"ResNet-18 at {given.size}×{given.size}, calibrated on {given.samples} samples")
    print(f"quantize        {seconds:.1f} s, {peak / 1e9:.2f} GB (target: {MOST_BYTES / 1e9:g} GB)")
    print(f"error           {meter.result().error:.4f} on {len(samples)} other crops")
    print(f"float inference {fast * 1e3:.1f} ms")
    print(f"int64 inference {slow * 1e3:.1f} ms, {slow / fast:.1f}× (target: {MOST_SLOWDOWN:g}×)")
    return int(slow / fast > MOST_SLOWDOWN or peak >= MOST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
