"""jst and EZKL from a float model to a verified proof, on the same models in one run.

    JST_MODELS=FOLDER python benchmarks/proving.py [MODEL...] [--no-peer | --peer MODEL...]

Every stage is a whole process. Inputs are private, weights fixed and outputs public.
"""

import argparse
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ezkl_peer import VERSION, Peer
from measured import Measured, StoppedError, jst, size_of

from jst import QuantizeOptions, run_model
from jst.quantize.measure import float_session
from jst.tensors import Array

TEST_SAMPLES, PROOFS = 32, 5

Stages = dict[str, Measured]


@dataclass(frozen=True)
class Case:
    """A model with one input, some of its test samples, and its first output on them."""

    folder: Path
    tests: Array
    wanted: Array

    @classmethod
    def load(cls, folder: Path) -> "Case":
        """Read the folder, and run the float model."""
        ((name, array),) = np.load(folder / "test.npz").items()
        session, tests = float_session(folder / "model.onnx"), array[:TEST_SAMPLES]
        outputs = [next(iter(session.run({name: test[None]}).values())) for test in tests]
        return cls(folder, tests, np.reshape(outputs, (len(tests), -1)))


def row(tool: str, stage: str, measured: Measured, size: int | None) -> None:
    """Print one line of the table."""
    written = "" if size is None else f"{size / 1e6:,.3f} MB"
    figures = f"{measured.seconds:.2f} s | {measured.peak_bytes / 1e6:,.0f} MB | {written}"
    print(f"| {tool} | {stage} | {figures} |", flush=True)


def ours(case: Case, work: Path) -> tuple[Stages, list[str]]:
    """Run our stages. The proof is the median of several, since it is so short."""
    model, circuit, proof, sample = (work / x for x in ("m.onnx", "c", "proof.json", "x.npy"))
    np.save(sample, case.tests[:1])
    source = case.folder
    stages: Stages = {}
    stages["quantize"] = jst(
        "quantize", source / "model.onnx", "-d", source / "calib.npz", "-o", model
    )
    stages["compile"] = jst("compile", model, "-c", circuit, "--backend", "groth16")
    compiled = size_of(circuit)
    stages["setup"] = jst("setup", "-c", circuit)
    proofs = [jst("prove", "-c", circuit, "-i", sample, "-p", proof) for _ in range(PROOFS)]
    stages["prove"] = sorted(proofs, key=lambda each: each.seconds)[PROOFS // 2]
    stages["verify"] = jst("verify", "-c", circuit, "-p", proof)
    keys = size_of(circuit) - compiled
    sizes = [size_of(model), compiled, keys, size_of(proof), None]
    for (stage, measured), size in zip(stages.items(), sizes, strict=True):
        row("jst", stage, measured, size)
    got = next(iter(run_model(model, case.tests).reals.values())).reshape(case.wanted.shape)
    error = np.abs(got - case.wanted).max() / np.abs(case.wanted).max()
    return stages, [f"jst: error {error:.2g}.", *_against_estimates(stages, keys)]


def _against_estimates(stages: Stages, key_bytes: int) -> list[str]:
    compiled, proved = (json.loads(stages[x].output) for x in ("compile", "prove"))
    setup, prove, own = stages["setup"], stages["prove"], proved["prover_seconds"]
    found = {
        "setup_seconds": setup.seconds,
        "setup_memory": setup.peak_bytes,
        "prove_seconds": prove.seconds,
        "prove_memory": prove.peak_bytes,
        "key_bytes": key_bytes,
    }
    ratios = ", ".join(f"{x} {compiled['estimate'][x] / found[x]:.2f}" for x in found)
    return [
        f"{compiled['constraints']:,} constraints.",
        f"`jst prove -i` takes {prove.seconds / own:.2f}× gnark's own {own:.2f} s.",
        f"Estimated ÷ measured: {ratios}.",
    ]


def theirs(case: Case, peer: Peer, mine: Stages) -> list[str]:
    """Run EZKL's stages, and compare. Finding its scale and making its SRS are not timed."""
    (calibration,) = np.load(case.folder / "calib.npz").values()
    stages: Stages = {}
    try:
        peer.load(case.folder / "model.onnx", calibration, case.tests)
        peer.tune(case.wanted, QuantizeOptions().tolerance)
        for stage, measured, path in peer.stages():
            stages[stage] = measured
            row("EZKL", stage, measured, path and size_of(path))
    except StoppedError as stop:
        return [f"EZKL {VERSION} stopped at scale {peer.scale}: {stop}."]

    def ratio(slow: str, fast: str) -> float:
        total = sum(stages[name].seconds for name in slow.split())
        return total / sum(mine[name].seconds for name in fast.split())

    memory = stages["prove"].peak_bytes / mine["prove"].peak_bytes
    return [
        f"EZKL {VERSION}: error {peer.error:.2g} at scale {peer.scale}, logrows {peer.logrows}.",
        f"Proving: {ratio('witness prove', 'prove'):.0f}× faster, in 1/{memory:.0f} of the memory.",
        f"Preparing: {ratio('calibrate compile setup', 'quantize compile setup'):.1f}× faster.",
    ]


def main() -> None:
    """Print a table and its ratios for each model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["lenet5", "mnist8", "tiny_resnet8"])
    parser.add_argument("--peer", nargs="*", help="the models for EZKL too (default: all)")
    parser.add_argument(
        "--no-peer", dest="peer", action="store_const", const=[], help="leave out EZKL"
    )
    parser.add_argument("--max-logrows", type=int, default=17)
    parser.add_argument("--cap-seconds", type=float, default=600, help="for each stage of EZKL")
    parser.add_argument("--cap-gb", type=float, default=18, help="for each stage of EZKL")
    given = parser.parse_args()
    if not os.environ.get("JST_MODELS"):
        parser.error("set JST_MODELS to a folder of NAME/{model.onnx,calib.npz,test.npz}")
    for name in given.models:
        case = Case.load(Path(os.environ["JST_MODELS"], name))
        print(f"\n{name}\n\n| Tool | Stage | Time | Peak memory | Writes |\n|-|-|-:|-:|-:|")
        with tempfile.TemporaryDirectory() as work:
            stages, notes = ours(case, Path(work))
            if given.peer is None or name in given.peer:
                caps = given.cap_seconds, given.cap_gb * 1e9
                notes += theirs(case, Peer(Path(work, "ezkl"), given.max_logrows, *caps), stages)
        print("", *notes, sep="\n", flush=True)


if __name__ == "__main__":
    main()
