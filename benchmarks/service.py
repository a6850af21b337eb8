"""What jst adds to the backend's own time, once a `Prover` and a `Verifier` are warm.

A backend's own time is what its executable reports for proving, and its answers to requests to
verify. `make_proof` verifies each proof before it hands it out, so it has one of each.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import jst
from jst.backends.process import Process


@contextmanager
def verifying_times() -> Iterator[list[float]]:
    """The seconds of each request to verify that a backend answers within the block."""
    times, ask = [], Process.ask

    def timed(process: Process, command: str, *values: Any, **arguments: Any) -> Any:
        start = time.perf_counter()
        reply = ask(process, command, *values, **arguments)
        if command == "verify":
            times.append(time.perf_counter() - start)
        return reply

    with mock.patch.object(Process, "ask", timed):
        yield times


def measure(work: Callable[[], float], runs: int) -> str:
    """Table cells for `work`, which returns the backend's time for proving. One run warms it up."""
    pairs = []
    for _ in range(runs + 1):
        with verifying_times() as verifying:
            start = time.perf_counter()
            proving = work()
            pairs.append((time.perf_counter() - start, proving + sum(verifying)))
    whole, own = map(statistics.median, zip(*pairs[1:], strict=True))
    added = statistics.median(whole / own - 1 for whole, own in pairs[1:])
    return f"{own * 1e3:.1f} ms | {whole * 1e3:.1f} ms | {added:.0%}"


def serve(circuit: Path, sample: dict[str, Any], backend: str, runs: int) -> None:
    """Print the rows of one backend. Proofs travel as bytes."""
    sent = []

    def prove() -> float:
        made = prover.make_proof(sample, context="request 7")
        sent.append(made.proof.to_bytes())
        return made.seconds

    def verify() -> float:
        verifier.verify(sent[-1], context="request 7")
        return 0.0

    with jst.Prover(circuit) as prover:
        print(f"| {backend} | `make_proof` | {measure(prove, runs)} |")
    with jst.Verifier(circuit) as verifier:
        print(f"| {backend} | `verify` | {measure(verify, 5 * runs)} |")


def main() -> None:
    """Print a table with two rows for each backend."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with model.onnx and calib.npz")
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    calibration = arguments.model / "calib.npz"
    sample = {name: values[:1] for name, values in np.load(calibration).items()}
    print("| Backend | Call | Backend's own | Whole call | Added |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        model, visibility = Path(name, "int64.onnx"), jst.Visibility(bind_context=True)
        jst.quantize_model(arguments.model / "model.onnx", model, data=calibration)
        for backend in ("groth16", "transparent"):
            jst.compile_model(model, Path(name, backend), visibility=visibility, backend=backend)
            serve(Path(name, backend), sample, backend, arguments.runs)


if __name__ == "__main__":
    main()
