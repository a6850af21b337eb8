"""Confirming that a circuit with hashed weights is that of the model in its folder."""

from dataclasses import dataclass

from jst import progress
from jst.artifacts.folder import STRUCTURE_FILE, open_folder
from jst.artifacts.keys import read_keys
from jst.artifacts.wording import sentence, weaknesses
from jst.circuit.pruning import count_read
from jst.errors import FormatError, JstError
from jst.files import StrPath
from jst.proving.recompile import recompile


@dataclass(frozen=True)
class ConfirmResult:
    """A confirmed circuit's digest, and what it computes.

    `layers` has each layer's operators in order, and `weights` is the number of hidden values.
    Both leave out what no stated result reads. `sentence` is what each proof states, and
    `warnings` say where that proves little.
    """

    digest: str
    layers: dict[str, list[str]]
    weights: int
    sentence: str
    warnings: tuple[str, ...] = ()


def confirm_circuit(circuit: StrPath) -> ConfirmResult:
    """Compile the folder's model without its weights again, and raise unless the circuit results.

    A verifier's folder is enough. It takes about as long as compiling did.
    """
    with open_folder(circuit) as folder:
        manifest, structure = folder.manifest, folder.path / STRUCTURE_FILE
        if not manifest.has_structure:
            raise JstError(
                f"{folder.path} holds no model without its weights: only a circuit with "
                "--backend transparent and --weight-visibility hashed does.",
                "Compile the int64 model yourself with the same flags, and compare the digests.",
            )
        read_keys(folder)
        with progress.stage("Compiling"):
            subject, digest = recompile(folder)
    if digest != manifest.digest:
        raise FormatError(
            f"{structure} compiles to the circuit {digest[:12]}, not to {manifest.digest[:12]}.",
            f"Until they agree, do not rely on its proofs.{folder.version_advice()}",
        )
    layout, model, read = manifest.layout, subject.model, count_read(subject.stated)
    layers: dict[str, list[str]] = {}
    for tensor in model.graph.tensors:
        if tensor in read and tensor.op is not None:
            layers.setdefault(tensor.layer, []).append(type(tensor.op).__name__)
    weights = sum(read.get(tensor, 0) for tensor in model.weights)
    said = sentence(layout, {}, {}, None)
    return ConfirmResult(digest, layers, weights, said, tuple(weaknesses(layout)))
