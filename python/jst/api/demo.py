"""The whole road on the bundled digit classifier."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jst import demo
from jst.api.compile import compile_model
from jst.api.prove import prove
from jst.api.quantize import QuantizeResult, quantize_model
from jst.api.verify import verify
from jst.errors import JstError
from jst.files import StrPath, write_bytes
from jst.quantize.options import QuantizeOptions

_SECRET_DIGIT = 7


@dataclass(frozen=True)
class DemoResult:
    """The demo's files and figures. `digit` is the class that the verified proof states."""

    circuit: Path
    proof: Path
    drawing: list[str]
    quantized: QuantizeResult
    constraints: int
    prover_seconds: float
    rescaled_output: list[float]
    digit: int


def run_demo(folder: StrPath) -> DemoResult:
    """Quantize, compile, set up, prove and verify, leaving every file in `folder`."""
    root, images = Path(folder), demo.images()
    circuit, proof, output = root / "circuit", root / "proof.json", root / "output.json"
    for path in (circuit, proof, output, root / "digits.int64.onnx"):
        if path.exists() and not (root / "digits.onnx").exists():
            raise _not_ours(path)
    model = _place(root / "digits.onnx", demo.model_bytes())
    calibration = _place(root / "calibration.npy", _npy(images))
    secret = _place(root / "input.npy", _npy(images[_SECRET_DIGIT][None]))

    quantized = quantize_model(model, data=calibration, options=QuantizeOptions(input_range=(0, 1)))
    compiled = compile_model(quantized.path, circuit)
    proved = prove(circuit, secret, proof, output)
    logits = verify(circuit, proof, output=output).rescaled_outputs[demo.OUTPUT]

    drawing, digit = demo.drawing(_SECRET_DIGIT), int(np.argmax(logits))
    return DemoResult(
        circuit, proof, drawing, quantized, compiled.constraints, proved.seconds, logits, digit
    )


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
