"""A circuit folder in memory: from a sample to the private values of every slice."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jst.artifacts import folder as files
from jst.artifacts.outputs import write_outputs
from jst.artifacts.salts import Opening, Salt, committed_inputs, read_salts
from jst.artifacts.stored import StoredSlice
from jst.artifacts.witness import Witness, encodings, flat, shaped
from jst.circuit.facts import fact_values
from jst.circuit.layout import CONTEXT_NAME, context_elements, link_salt_name
from jst.circuit.narrow import private_values
from jst.data.arrays import load_npz
from jst.data.samples import DataSource, read_samples
from jst.errors import ProverError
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
        self._facts = self.layout.visibility.reveal
        self.weights: dict[str, Array] = {}
        self.openings: dict[str, Opening] = {}
        if self.layout.weights.visibility == "hashed":
            self.weights = load_npz(folder.checked(files.WEIGHTS_FILE))
            self.openings = read_salts(folder.checked(files.SALT_FILE))

    def samples(self, data: DataSource) -> Sequence[Sample]:
        """The samples in `data`."""
        return read_samples(data, [port.spec for port in self.graph.inputs])

    def run(
        self, sample: Sample, salts: Sequence[Salt] = (), context: str | None = None
    ) -> Witness:
        """Run the kernels. What is hashed gets a new salt, but for the inputs that `salts` open."""
        results = evaluate(self.graph, sample)
        values = fact_values(self.graph, self._facts, results)
        outputs, facts = flat(results), dict(zip(self._facts, values, strict=True))
        inputs = flat(scale_inputs(self.graph, sample))
        committed = committed_inputs(self.layout, salts, inputs)
        ran = {"inputs": inputs, "outputs": outputs}
        openings = {
            section.key: committed.get(section.key) or Opening.fresh(section, ran[section.role])
            for section in self.layout.hashed(*ran)
        }
        return Witness(inputs, outputs, openings, facts, context)

    def privates(self, witness: Witness) -> dict[str, Array]:
        """The private values of the circuit as a whole."""
        openings = self.openings | witness.openings
        others = {
            section.salt_name: self._salt(openings[section.key].salt)
            for section in self.layout.sections
            if section.key in openings
        }
        if self.layout.binds_context:
            others[CONTEXT_NAME] = np.array(self._context(witness), object)
        tensors = shaped(self.layout.inputs, witness.inputs) | self.weights
        return private_values(self.layout, tensors) | others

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

    def _context(self, witness: Witness) -> list[int]:
        """Zeros stand in for a context that is yet to be given. No text gives them."""
        if witness.context is None:
            return [0] * len(range(*self.layout.context_run))
        return context_elements(witness.context, self.layout.field)

    def confirm(self, witness: Witness, publics: Sequence[int]) -> None:
        """Raise unless the statement's field elements say what the kernels gave, in its context."""
        claim = self.layout.read(publics)
        ran = {"inputs": witness.inputs, "outputs": witness.outputs, "revealed": witness.facts}
        values = {role: {x: ran[role].get(x) for x in claim.values[role]} for role in claim.values}
        digests = {key: x.digest for key, x in (self.openings | witness.openings).items()}
        if (claim.values, claim.digests, claim.context) != (
            values,
            digests,
            self._context(witness),
        ):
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
