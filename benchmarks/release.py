"""This checkout against another, from a float model to a verified proof, as whole processes.

    python benchmarks/release.py FOLDER... [--against COMMAND] [--runs 3] [--cache DIR]

Each FOLDER has model.onnx, calib.npz and test.npz, as in JST_MODELS or from transformer_exports.py.
COMMAND runs the other checkout's jst. Each version quantizes for itself, and the cache keeps that:
delete it after a change to the quantizer. Circuits are compiled in every run, for the transparent
backend. A decoder reveals its choice of token at every position, and other models their outputs.
"""

import argparse
import hashlib
import json
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from inference import latencies
from measured import Measured, StoppedError, measure, size_of

from jst.data.samples import read_samples
from jst.int64.file import load_graph
from jst.quantize.measure import float_session
from jst.quantize.measure import measure as measure_error

_LEAST_VOCABULARY = 10_000
_INFERENCES = 8

Figures = dict[str, float]


@dataclass(frozen=True)
class Version:
    """One version's `command` on the model in `source`. Its own files lie in `home`."""

    command: list[str]
    source: Path
    home: Path

    @property
    def int64(self) -> Path:
        """Its int64 model."""
        return self.home / "model.int64.onnx"

    def run(self, *words: object) -> Measured:
        """Run one of its commands."""
        return measure([*self.command, *words])

    def quantize(self) -> Figures:
        """The figures of the run that filled the cache."""
        record = self.home / "quantize.json"
        if not record.exists():
            self.home.mkdir(parents=True, exist_ok=True)
            files = (self.source / "model.onnx", "-d", self.source / "calib.npz", "-o", self.int64)
            record.write_text(json.dumps(figures("quantize", self.run("quantize", *files))))
        return dict(json.loads(record.read_text()))

    def compile(self, flags: list[str]) -> Figures:
        """Compile into a new folder."""
        circuit = self.home / "circuit"
        shutil.rmtree(circuit, ignore_errors=True)
        (self.home / "proof.json").unlink(missing_ok=True)
        words = ("compile", self.int64, "-c", circuit, "--backend", "transparent", *flags)
        report = json.loads((run := self.run(*words, "--json")).output)
        return figures("compile", run) | {
            "constraints, millions": report["constraints"] / 1e6,
            "estimate of `prove`, s": report["estimate"]["prove_seconds"],
            "estimate of `prove`, GB": report["estimate"]["prove_memory"] / 1e9,
            "slices": len(report["slices"]),
            "folder, MB": size_of(circuit) / 1e6,
        }

    def prove(self, sample: Path) -> Figures:
        """Prove the sample, and verify the proof."""
        proof = self.home / "proof.json"
        both = ("-c", self.home / "circuit", "-p", proof)
        found = figures("prove", self.run("prove", *both, "-i", sample))
        found |= figures("verify", self.run("verify", *both))
        return found | {"proof, MB": size_of(proof) / 1e6}


def figures(command: str, run: Measured) -> Figures:
    """The rows of one command."""
    return {
        f"`{command}`, s": run.seconds,
        f"`{command}`, CPU s": run.cpu_seconds,
        f"`{command}`, GB": run.peak_bytes / 1e9,
    }


def float_run(folder: Path, sample: dict[str, np.ndarray]) -> tuple[float, list[str]]:
    """The seconds of one inference in a warm session, and the flags that the outputs call for."""
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    outputs = dict(
        zip((x.name for x in session.get_outputs()), session.run(None, sample), strict=True)
    )
    (seconds,) = latencies([lambda x: session.run(None, x)], [sample] * _INFERENCES, 1)
    is_decoder = np.shape(outputs.get("logits", [0]))[-1] >= _LEAST_VOCABULARY
    return seconds, ["--reveal", "argmax(logits)"] * is_decoder


def compare(folder: Path, commands: list[list[str]], given: argparse.Namespace) -> None:
    """Print one model's table. The versions take turns, so that both meet the same machine."""
    cache = given.cache / folder.name
    homes = (hashlib.sha256(repr((x, folder)).encode()).hexdigest()[:8] for x in commands)
    versions = [Version(x, folder, cache / home) for x, home in zip(commands, homes, strict=True)]
    found = [each.quantize() for each in versions]
    sample = {name: array[:1] for name, array in np.load(folder / "test.npz").items()}
    np.savez(cache / "sample.npz", allow_pickle=False, **sample)
    inference, flags = float_run(folder, sample)
    for own, each in zip(found, versions, strict=True):
        own |= each.compile(flags)
    rounds = [[each.prove(cache / "sample.npz") for each in versions] for _ in range(given.runs)]
    for own, runs in zip(found, zip(*rounds, strict=True), strict=True):
        own |= {row: float(np.median([run[row] for run in runs])) for row in runs[0]}
        own["`prove` over float inference"] = own["`prove`, s"] / inference
    headings = [folder.name, "This", *["Other", "Other over this"] * (len(found) > 1)]
    print(f"\n| {' | '.join(headings)} |\n|---{'|--:' * (len(headings) - 1)}|")
    for row in found[0]:
        values = [own[row] for own in found]
        values += [other / values[0] for other in values[1:]]
        cells = (f"{x:,.0f}" if x >= 1000 else f"{x:.3g}" for x in values)
        print(f"| {row} | {' | '.join(cells)} |")
    print(f"\nFloat inference takes {inference * 1e3:.3g} ms.", flush=True)
    if given.accuracy:
        graph = load_graph(versions[0].int64)
        samples = read_samples(folder / "test.npz", [port.spec for port in graph.inputs])
        reference = float_session(folder / "model.onnx").run
        print(measure_error(graph, reference, samples).summary("unseen"), flush=True)


def main() -> int:
    """Print the tables, and tell whether a command failed."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--against", metavar="COMMAND", help="the jst of another checkout")
    parser.add_argument("--runs", type=int, default=3, help="of prove and verify; medians count")
    parser.add_argument("--accuracy", action="store_true", help="also the error on test.npz")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[1] / ".cache/release")
    given, failed = parser.parse_args(), False
    commands = [[sys.executable, "-m", "jst"], *map(shlex.split, filter(None, [given.against]))]
    for folder in given.folders:
        try:
            compare(folder.resolve(), commands, given)
        except StoppedError as error:
            print(f"\n{folder.name}: a command {error}", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
