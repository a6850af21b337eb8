"""The whole road on the bundled digit classifier."""

import filecmp
import io
import json
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from jst import backends, demo
from jst.api.compile import compile_model
from jst.api.prove import prove
from jst.api.quantize import QuantizeResult, quantize_model
from jst.api.verify import Verifier
from jst.artifacts.folder import MODEL_FILE
from jst.errors import JstError
from jst.files import StrPath, write_bytes
from jst.quantize.options import QuantizeOptions

_SECRET_DIGIT = 7
_FLOAT, _INT64 = "digits.onnx", "digits.int64.onnx"


@dataclass(frozen=True)
class DemoProof:
    """One backend's circuit and verified proof, with the logits that it states."""

    circuit: Path
    proof: Path
    constraints: int
    prover_seconds: float
    security_bits: int
    rescaled_output: list[float]


@dataclass(frozen=True)
class DemoResult:
    """The demo's verified `proofs`, by backend, and the `digit` that they state."""

    drawing: list[str]
    quantized: QuantizeResult
    digit: int
    proofs: dict[str, DemoProof]


def run_demo(folder: StrPath) -> DemoResult:
    """Quantize, then compile, prove and verify on both backends, leaving every file in `folder`."""
    root, images, files = Path(folder), demo.images(), {}
    for backend in backends.BACKENDS:
        backend.require_installed()
        prefix = "" if backend is backends.DEFAULT else f"{backend.name}-"
        files[backend.name] = root / f"{prefix}circuit", root / f"{prefix}proof.json"
    output = root / "output.json"
    for path in (*chain(*files.values()), output, root / _INT64):
        if path.exists() and not _is_from_a_demo(path):
            raise _not_ours(path)
    model = _place(root / _FLOAT, demo.model_bytes())
    calibration = _place(root / "calibration.npy", _npy(images))
    secret = _place(root / "input.npy", _npy(images[_SECRET_DIGIT][None]))

    quantized = quantize_model(model, data=calibration, options=QuantizeOptions(input_range=(0, 1)))
    proofs = {}
    for name, (circuit, proof) in files.items():
        compiled = compile_model(quantized.path, circuit, backend=name)
        seconds = prove(circuit, secret, proof, output).seconds
        with Verifier(circuit) as verifier:
            logits = verifier.verify(proof, output=output).rescaled_outputs[demo.OUTPUT]
        bits = compiled.security_bits
        proofs[name] = DemoProof(circuit, proof, compiled.constraints, seconds, bits, logits)
    digit = int(np.argmax(proofs[backends.DEFAULT.name].rescaled_output))
    return DemoResult(demo.drawing(_SECRET_DIGIT), quantized, digit, proofs)


def _is_from_a_demo(path: Path) -> bool:
    """A circuit is known by the demo's model in it, and a proof or outputs by their one tensor."""
    try:
        if path.is_dir():
            return filecmp.cmp(path / MODEL_FILE, path.with_name(_INT64), shallow=False)
        if path.suffix == ".json" and list(json.loads(path.read_bytes())["outputs"]) != [
            demo.OUTPUT
        ]:
            return False
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return path.with_name(_FLOAT).exists()


def _npy(array: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def _place(path: Path, content: bytes) -> Path:
    if path.exists() and path.read_bytes() != content:
        raise _not_ours(path)
    write_bytes(path, content)
    return path


def _not_ours(path: Path) -> JstError:
    return JstError(f"{path} exists, and is not the demo's.", "Give -o a new folder.")
