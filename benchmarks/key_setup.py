"""`jst setup` beside the release's, on the same circuit in one run.

    JST_MODELS=FOLDER python benchmarks/key_setup.py [MODEL...] [--release CHECKOUT]

The release is built from git, unless a checkout of it with a built prover is given. It compiles the
circuit, and afterwards proves and verifies with today's keys.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measured import Measured, jst, measure

RELEASE = "4078e0c"
_RUN_FROM = (
    "import runpy, sys; sys.path[:0] = {paths}; runpy.run_module('jst', run_name='__main__')"
)


def build_release(target: Path) -> Path:
    """Unpack the release's source from git, and build its prover."""
    archive, repository = target.with_suffix(".zip"), Path(__file__).parents[1]
    subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=repository, check=True)
    shutil.unpack_archive(archive, target)
    go = shutil.which("go") or str(Path(sys.executable).with_name("go"))
    command = [go, "build", "-trimpath", "-o", f"{target}/python/jst/bin/jst-prover", "."]
    environment = os.environ | {"CGO_ENABLED": "0"}
    subprocess.run(command, cwd=target / "circuits", env=environment, check=True)
    return target


def released(checkout: Path, *words: object) -> Measured:
    """Run a command of the release with --json."""
    paths = [str(checkout / "python"), str(checkout / "custom_ops")]
    return measure([sys.executable, "-c", _RUN_FROM.format(paths=paths), *words, "--json"])


def compare(source: Path, release: Path, work: Path) -> None:
    """Print one model's line of the table."""
    circuit, sample, proof = work / source.name, work / "x.npy", work / "proof.json"
    data = source / "calib.npz"
    compiled = released(release, "compile", source / "model.onnx", "-d", data, "-c", circuit)
    old = released(release, "setup", "-c", circuit)
    shutil.rmtree(circuit / "keys")
    new = jst("setup", "-c", circuit)

    (tests,) = np.load(source / "test.npz").values()
    np.save(sample, tests[:1])
    released(release, "prove", "-c", circuit, "-i", sample, "-p", proof)
    released(release, "verify", "-c", circuit, "-p", proof)
    cells = [
        source.name,
        f"{json.loads(compiled.output)['constraints']:,}",
        *(f"{each.seconds:.1f} s, {each.peak_bytes / 1e6:,.0f} MB" for each in (old, new)),
        f"{old.seconds / new.seconds:.1f}×",
        f"{new.peak_bytes / old.peak_bytes:.2f}×",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["tiny_resnet8"])
    parser.add_argument("--release", type=Path, help=f"a checkout of {RELEASE}, with its prover")
    given = parser.parse_args()
    if not os.environ.get("JST_MODELS"):
        parser.error("set JST_MODELS to a folder of NAME/{model.onnx,calib.npz,test.npz}")
    with tempfile.TemporaryDirectory() as work:
        release = given.release or build_release(Path(work, "release"))
        print("| Model | Constraints | Release | Now | Speed | Memory |\n|-|-:|-:|-:|-:|-:|")
        for name in given.models:
            compare(Path(os.environ["JST_MODELS"], name), release.resolve(), Path(work))


if __name__ == "__main__":
    main()
