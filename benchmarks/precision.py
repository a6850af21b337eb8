"""What the quantizer's choice of bits costs and how accurate it is, beside another version's.

python benchmarks/precision.py FOLDER... [--against COMMAND] [--backends transparent,groth16]

A folder holds model.onnx, calib.npz and test.npz. COMMAND is the `jst` of another checkout. Each
version quantizes for itself, and this one counts the constraints and measures the error of both.
"""

import argparse
import json
import shlex
import statistics
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from measured import measure

from jst.backends import count_constraints
from jst.data.samples import read_samples
from jst.errors import OutOfRangeError
from jst.int64.evaluate import evaluate
from jst.int64.file import load_graph
from jst.quantize.measure import float_session, meter_for, real_outputs

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "precision"


@dataclass(frozen=True)
class Row:
    """One version on one model. The error is on the samples of test.npz that are in range."""

    bits: int
    constraints: dict[str, int]
    error: float
    agreement: float | None
    out_of_range: int
    seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        counts = " ".join(f"{count:>11,}" for count in self.constraints.values())
        agreement = "" if self.agreement is None else f"{self.agreement:.1%}"
        return (
            f"{self.bits:2} bits {counts}  error {self.error:.4f} {agreement:>6} "
            f"{self.out_of_range:3} refused {self.seconds:5.1f} s {self.peak_bytes / 1e9:4.2f} GB"
        )


def row_of(command: Sequence[str], folder: Path, output: Path, backends: Sequence[str]) -> Row:
    """Quantize with `command`, and judge the result."""
    model = folder / "model.onnx"
    run = measure([*command, "quantize", model, "-d", folder / "calib.npz", "-o", output, "--json"])
    graph, reference = load_graph(output), float_session(model).run
    samples = read_samples(folder / "test.npz", [port.spec for port in graph.inputs])
    meter = meter_for(graph)
    for sample in samples:
        with suppress(OutOfRangeError):
            meter.add(reference(sample), real_outputs(graph, evaluate(graph, sample)))
    accuracy = meter.result()
    return Row(
        graph.notes["bits"],
        {name: sum(count_constraints(graph, name).values()) for name in backends},
        accuracy.error,
        accuracy.top1_agreement,
        len(samples) - accuracy.samples,
        run.seconds,
        run.peak_bytes,
    )


def other_row(command: str, folder: Path, cache: Path, backends: Sequence[str]) -> Row:
    """The other version's row, which is measured once."""
    kept = cache / f"{folder.name}.other.json"
    if not kept.exists():
        row = row_of(shlex.split(command), folder, kept.with_suffix(".onnx"), backends)
        kept.write_text(json.dumps(asdict(row)))
    return Row(**json.loads(kept.read_text()))


def main() -> None:
    """Print a row for each model and version, and the geometric mean of the ratios."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--against", metavar="COMMAND", help="the jst to compare with")
    parser.add_argument("--backends", default="transparent,groth16", help="default: %(default)s")
    parser.add_argument("--cache", type=Path, default=CACHE, help="where models are kept")
    arguments = parser.parse_args()
    backends, cache = arguments.backends.split(","), arguments.cache
    cache.mkdir(parents=True, exist_ok=True)
    ratios: dict[str, list[float]] = {name: [] for name in backends}
    for folder in filter(Path.is_dir, arguments.folders):
        own = row_of([sys.executable, "-m", "jst"], folder, cache / f"{folder.name}.onnx", backends)
        print(f"{folder.name:20} {own}", flush=True)
        if arguments.against:
            other = other_row(arguments.against, folder, cache, backends)
            for name, found in ratios.items():
                found.append(own.constraints[name] / other.constraints[name])
            shown = " ".join(f"{found[-1]:.2f}" for found in ratios.values())
            print(f"{'  other':20} {other}  ratio {shown}", flush=True)
    for name, found in ratios.items():
        if found:
            print(f"{name}: geometric mean {statistics.geometric_mean(found):.3f}")


if __name__ == "__main__":
    main()
