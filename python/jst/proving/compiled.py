"""A circuit folder in memory: from a sample to the private values of every slice."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jst.artifacts import folder as files
from jst.artifacts.salts import Opening, read_salts
from jst.artifacts.stored import StoredSlice
from jst.artifacts.witness import Witness, encodings, flat, shaped
from jst.circuit.layout import link_salt_name
from jst.circuit.limbs.rewrite import private_values
from jst.data.formats.numpy_files import load_npz
from jst.data.outputs import write_outputs
from jst.data.samples import DataSource, read_samples
from jst.errors import DataError, ProverError
from jst.files import StrPath
from jst.int64.evaluate import evaluate, scale_inputs
from jst.int64.file import load_graph
from jst.tensors import Array, Sample


class Compiled:
    """The model and any hidden weights, read while the folder is locked."""

    def __init__(self, folder: files.Folder) -> None:
        self.manifest, self.layout = folder.manifest, folder.manifest.layout
        self._folder = folder
        self._contents = [folder.contents(number) for number in range(len(self.manifest.slices))]
        self.graph = load_graph(folder.checked(files.MODEL_FILE))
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
        """The private values of the circuit as a whole."""
        openings = self.openings | witness.openings
        salts = {
            section.salt_name: self._salt(openings[section.role].salt)
            for section in self.layout.sections
            if section.role in openings
        }
        tensors = shaped(self.layout.inputs, witness.inputs) | self.weights
        return private_values(self.layout, tensors) | salts

    def feeds(self, witness: Witness, salts: Mapping[int, int]) -> Iterator[dict[str, Array]]:
        """Each slice's private values, given the salt of each link.

        Only what the slices send is computed, so they can then be proved side by side.
        """
        known = self.privates(witness)
        known |= {link_salt_name(link): self._salt(salt) for link, salt in salts.items()}
        for number, contents in enumerate(self._contents):
            feed = {name: known[name] for name in contents.takes or known if name in known}
            yield feed
            if contents.sends:
                known |= StoredSlice(self._folder, number).sent(feed)

    def _salt(self, salt: int) -> Array:
        field = self.layout.field
        return np.array(field.split(salt), object).reshape(field.sponge.shape)

    def confirm(self, witness: Witness, publics: Sequence[int]) -> None:
        """Raise unless the statement's field elements say what the kernels gave."""
        claim = self.layout.read(publics)
        ran = {"inputs": witness.inputs, "outputs": witness.outputs}
        digests = {
            role: opening.digest for role, opening in (self.openings | witness.openings).items()
        }
        if claim.digests != digests or any(ran[k] != v for k, v in claim.values.items()):
            raise ProverError(
                "The circuit's result differs from the int64 model's, so nothing was proved.",
                "This is a fault in jst, unless the witness was edited. Please report it.",
            )

    def write_outputs(self, path: StrPath, witnesses: Sequence[Witness]) -> None:
        """Write an OUT file."""
        section = self.layout.outputs
        write_outputs(
            path, [shaped(section, each.outputs) for each in witnesses], encodings(section)
        )
