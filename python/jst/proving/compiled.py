"""A circuit folder in memory: from a sample to the value of every wire."""

from collections.abc import Sequence

import numpy as np

from jst.circuit.check import check
from jst.circuit.program import Program
from jst.circuit.solve import Values, public_values, solve
from jst.circuit.store import load_program
from jst.data.formats.numpy_files import load_npz
from jst.data.outputs import write_outputs
from jst.data.samples import DataSource, read_samples
from jst.errors import DataError, ProverError
from jst.files import StrPath
from jst.int64.evaluate import evaluate, scale_inputs
from jst.int64.file import load_graph
from jst.proving import folder as files
from jst.proving.salts import Opening, read_salts
from jst.proving.witness import Witness, flat, scales, shaped
from jst.tensors import Array, Sample


class Compiled:
    """The model, the program and any hidden weights, read while the folder is locked."""

    def __init__(self, folder: files.Folder) -> None:
        self.manifest, self.layout = folder.manifest, folder.manifest.layout
        self.supplied = folder.contents().supplied
        self.graph = load_graph(folder.checked(files.MODEL_FILE))
        self.program, self.lowered = load_programs(folder)
        self.weights: dict[str, Array] = {}
        self.openings: dict[str, Opening] = {}
        if self.layout.weights.visibility == "hashed":
            self.weights = load_npz(folder.checked(files.WEIGHTS_FILE))
            self.openings = read_salts(folder.checked(files.SALT_FILE))

    def samples(self, data: DataSource) -> Sequence[Sample]:
        """The samples in `data`."""
        return read_samples(data, [port.spec for port in self.graph.inputs])

    def run(self, sample: Sample, committed: Opening | None = None) -> Witness:
        """Run the kernels. What is hashed gets a new salt, unless the input is `committed`."""
        outputs = flat(evaluate(self.graph, sample))
        inputs = flat(scale_inputs(self.graph, sample))
        openings = {}
        if committed is not None:
            if self.layout.inputs.visibility != "hashed":
                raise DataError(
                    "This circuit does not hash its input, so it takes no salt.",
                    "Compile it with --input-visibility hashed.",
                )
            committed.check(self.layout.inputs, inputs, committed.digest)
            openings["inputs"] = committed
        for section, values in ((self.layout.inputs, inputs), (self.layout.outputs, outputs)):
            if section.visibility == "hashed" and section.role not in openings:
                openings[section.role] = Opening.fresh(section, values)
        return Witness(inputs, outputs, openings)

    def privates(self, witness: Witness) -> dict[str, Array]:
        """The program's private values."""
        openings = self.openings | witness.openings
        salts = {
            section.salt_name: np.array(openings[section.role].salt, object)
            for section in self.layout.sections
            if section.role in openings
        }
        return {**shaped(self.layout.inputs, witness.inputs), **self.weights, **salts}

    def solve(self, witness: Witness, program: Program) -> tuple[Values, list[int]]:
        """The values of `program` and its public ones, which must state what the kernels gave."""
        values = solve(program, self.privates(witness))
        publics = public_values(program, values)
        claim = self.layout.read(publics)
        ran = {"inputs": witness.inputs, "outputs": witness.outputs}
        digests = {
            role: opening.digest for role, opening in (self.openings | witness.openings).items()
        }
        if claim.digests != digests or any(ran[k] != v for k, v in claim.values.items()):
            check(self.program, values)
            raise ProverError(
                "The circuit's result differs from the int64 model's, so nothing was proved.",
                "This is a fault in jst, unless the witness was edited. Please report it.",
            )
        return values, publics

    def write_outputs(self, path: StrPath, witnesses: Sequence[Witness]) -> None:
        """Write an OUT file."""
        section = self.layout.outputs
        write_outputs(path, [shaped(section, each.outputs) for each in witnesses], scales(section))


def load_programs(folder: files.Folder) -> tuple[Program, Program]:
    """The program as the gadgets wrote it, and with what the backend added."""
    lowered = load_program(folder.checked(files.PROGRAM_FILE))
    cut = slice(folder.contents().statements)
    return Program(lowered.statements[cut], lowered.layers[cut]), lowered
