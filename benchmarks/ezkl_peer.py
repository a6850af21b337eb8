"""Takes a model through EZKL, in an environment of its own, with its best chance."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from measured import Measured, StoppedError, measure

from jst.graph.io import to_proto
from jst.graph.prepare import prepare
from jst.tensors import Array

VERSION = "23.0.5"
CACHE = Path(__file__).resolve().parent.parent / ".cache" / "ezkl"
CALIBRATION_SAMPLES = 8  # EZKL's calibration time grows with each one
SCALES = range(7, 15)


@dataclass
class Peer:
    """One model's working folder, with the caps on every stage."""

    folder: Path
    max_logrows: int = 17
    seconds: float = 600
    memory: float = 18e9
    cache: Path = CACHE
    scale: int = 0
    logrows: int = 0
    error: float = float("nan")

    def load(self, model: Path, calibration: Array, tests: Array) -> None:
        """Write the inputs. EZKL gets the model with static shapes and a current opset."""
        self.folder.mkdir(parents=True, exist_ok=True)
        onnx.save(to_proto(prepare(model)), self.folder / "model.onnx")
        files = {f"test-{index:03}.json": test for index, test in enumerate(tests)}
        for name, array in {"calibration.json": calibration[:CALIBRATION_SAMPLES], **files}.items():
            (self.folder / name).write_text(json.dumps({"input_data": [array.ravel().tolist()]}))

    def tune(self, wanted: Array, tolerance: float) -> None:
        """Find the lowest scale within the tolerance, and make an SRS of just the size needed."""
        for self.scale in SCALES:
            self._stage("calibrate", self.scale, self.max_logrows)
            self._stage("compile")
            got = np.array(json.loads(self._stage("outputs").output.splitlines()[-1]))
            self.error = float(np.abs(got - wanted).max() / np.abs(wanted).max())
            print(f"EZKL at scale {self.scale}: error {self.error:.2g}", file=sys.stderr)
            if self.error <= tolerance:
                break
        else:
            raise StoppedError(f"no scale up to {self.scale} meets the tolerance")
        self._place_srs()

    def prepare(self, wanted: Array, tolerance: float, scale: int | None) -> None:
        """Make the keys, unless the folder has them. Without a `scale`, `tune` finds one."""
        finished = self.folder / "scale"
        if not finished.exists():
            if scale is None:
                self.tune(wanted, tolerance)
            else:
                self._stage("calibrate", scale, self.max_logrows)
                self._stage("compile")
                self._place_srs()
            self._stage("setup")
            finished.write_text(str(scale or self.scale))
        self.scale = int(finished.read_text())

    def proving_seconds(self) -> float:
        """The time of a witness and a proof with the prepared keys, once the proof has verified."""
        seconds = self._stage("witness").seconds + self._stage("prove").seconds
        self._stage("verify")
        return seconds

    def stages(self) -> Iterator[tuple[str, Measured, Path | None]]:
        """Run each stage, giving its measurement and the file that it wrote."""
        calibration = self._stage("calibrate", self.scale, self.max_logrows)
        yield "calibrate", calibration, self.folder / "settings.json"
        files = {"compile": "circuit", "setup": "pk", "witness": "witness.json"}
        for stage, name in {**files, "prove": "proof.json"}.items():
            yield stage, self._stage(stage), self.folder / name
        yield "verify", self._stage("verify"), None

    def _place_srs(self) -> None:
        settings = json.loads((self.folder / "settings.json").read_text())
        self.logrows = settings["run_args"]["logrows"]
        cached = self.cache / f"srs-{self.logrows}"
        if not cached.exists():
            self._stage("srs", self.logrows)
            shutil.move(self.folder / "srs", cached)
        shutil.copy(cached, self.folder / "srs")

    def _stage(self, stage: str, *numbers: int) -> Measured:
        script = Path(__file__).with_name("ezkl_stage.py")
        try:
            command = [_python(self.cache), script, stage, self.folder, *numbers]
            return measure(command, self.seconds, self.memory)
        except StoppedError as error:
            raise StoppedError(f"{stage} {error}") from error


def _python(cache: Path) -> Path:
    environment = cache / VERSION
    python, ready = environment / "bin" / "python", environment / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", f"ezkl=={VERSION}"], check=True)
        ready.touch()
    return python
