"""The whole road on the bundled digit classifier."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jst import backends, demo
from jst.api.compile import compile_model
from jst.api.prove import prove
from jst.api.quantize import QuantizeResult, quantize_model
from jst.api.verify import Verifier
from jst.errors import JstError, ProverError
from jst.files import StrPath, write_bytes
from jst.quantize.options import QuantizeOptions

_SECRET_DIGIT = 7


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
    """The demo's files and figures. `digit` is the class that the verified proofs state.

    `transparent` is None if jst was installed without that backend. The rest is the default's.
    """

    circuit: Path
    proof: Path
    drawing: list[str]
    quantized: QuantizeResult
    constraints: int
    prover_seconds: float
    rescaled_output: list[float]
    digit: int
    transparent: DemoProof | None = None


def run_demo(folder: StrPath) -> DemoResult:
    """Quantize, then compile, prove and verify on both backends, leaving every file in `folder`."""
    root, images = Path(folder), demo.images()
    circuit, proof, output = root / "circuit", root / "proof.json", root / "output.json"
    transparent_files = root / "transparent-circuit", root / "transparent-proof.json"
    for path in (circuit, proof, output, *transparent_files, root / "digits.int64.onnx"):
        if path.exists() and not (root / "digits.onnx").exists():
            raise _not_ours(path)
    model = _place(root / "digits.onnx", demo.model_bytes())
    calibration = _place(root / "calibration.npy", _npy(images))
    secret = _place(root / "input.npy", _npy(images[_SECRET_DIGIT][None]))

    quantized = quantize_model(model, data=calibration, options=QuantizeOptions(input_range=(0, 1)))

    def proved(backend: str, circuit: Path, proof: Path) -> DemoProof:
        compiled = compile_model(quantized.path, circuit, backend=backend)
        seconds = prove(circuit, secret, proof, output).seconds
        with Verifier(circuit) as verifier:
            logits = verifier.verify(proof, output=output).rescaled_outputs[demo.OUTPUT]
        bits = compiled.security_bits
        return DemoProof(circuit, proof, compiled.constraints, seconds, bits, logits)

    transparent = proved("transparent", *transparent_files) if _has_transparent() else None
    default = proved(backends.DEFAULT.name, circuit, proof)
    return DemoResult(
        circuit,
        proof,
        demo.drawing(_SECRET_DIGIT),
        quantized,
        default.constraints,
        default.prover_seconds,
        default.rescaled_output,
        int(np.argmax(default.rescaled_output)),
        transparent,
    )


def _has_transparent() -> bool:
    try:
        backends.by_name("transparent").require_installed()
    except ProverError:
        return False
    return True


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
