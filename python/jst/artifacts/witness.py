"""A run of the model with all that is secret about it, and its file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec
import numpy as np

from jst.artifacts.manifest import Manifest
from jst.artifacts.records import Format, check_circuit
from jst.artifacts.salts import Flat, Opening, openings_from_json, openings_to_json
from jst.circuit.layout import Layout, Section
from jst.encoding import Encoding
from jst.files import StrPath
from jst.tensors import Array, Ints

WITNESS = Format("witness", 1, "Make it again with `jst witness`.", private=True)
MOST_LISTED = 1 << 22


@dataclass(frozen=True)
class Witness:
    """Scaled inputs, the outputs and facts, the openings of digests, and any context.

    The circuit derives every other value from these. `outputs` is empty until they are found.
    """

    inputs: Flat = field(repr=False)
    outputs: Flat = field(repr=False)
    openings: dict[str, Opening]
    facts: Flat = field(default_factory=dict)
    context: str | None = None

    def write(self, path: StrPath, manifest: Manifest) -> None:
        """Write a file that only its owner can read."""
        outputs = {name: list(values) for name, values in self.outputs.items()}
        fields = {"circuit": manifest.digest, "inputs": self.inputs, "outputs": outputs}
        extras = {key: x for key, x in (("facts", self.facts), ("context", self.context)) if x}
        WITNESS.write(path, fields | extras | {"openings": openings_to_json(self.openings)})

    @classmethod
    def read(cls, path: StrPath, manifest: Manifest) -> "Witness":
        """Read the witness of this circuit."""
        with WITNESS.read(path) as record:
            check_circuit(path, record["circuit"], manifest.digest)
            inputs, outputs = (
                flat(shaped(section, msgspec.convert(record[section.role], Flat)))
                for section in (manifest.layout.inputs, manifest.layout.outputs)
            )
            openings = openings_from_json(record["openings"])
            for opening in openings.values():
                manifest.backend.field.split(opening.salt)
            if openings.keys() != {x.key for x in manifest.layout.hashed("inputs", "outputs")}:
                raise ValueError("its salts are not those of the circuit's digests")
            facts = msgspec.convert(record.get("facts", {}), Flat)
            context = manifest.context(record["context"]) if "context" in record else None
            return cls(inputs, outputs, openings, facts, context)


class _Unlisted(Sequence[int]):
    """An array that reads as a list, which would take five times its memory."""

    def __init__(self, values: Ints) -> None:
        self._values = np.ascontiguousarray(values, np.int64).ravel()

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: Any) -> Any:
        return self._values[index].tolist()

    def __iter__(self) -> Iterator[int]:
        return iter(self._values.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Ints:
        return np.array(self._values, dtype, copy=copy)

    def __eq__(self, other: Any) -> bool:
        return np.array_equal(self._values, other)


def flat(tensors: Mapping[str, Ints], private: Collection[str] = ()) -> Flat:
    """Arrays as lists. Very long `private` ones, such as a text's logits, only read as lists."""
    long = {name for name in private if tensors[name].size > MOST_LISTED}
    return {
        name: cast(list[int], _Unlisted(x)) if name in long else x.ravel().tolist()
        for name, x in tensors.items()
    }


def shaped(section: Section, values: Mapping[str, Ints | list[int]]) -> dict[str, Ints]:
    """Lists as the section's arrays."""
    return {t.name: np.asarray(values[t.name], np.int64).reshape(t.shape) for t in section.tensors}


def private_values(layout: Layout, tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Inputs and hashed weights as a program takes them: wide ones in limbs."""
    values = dict(tensors)
    for packing in (*layout.inputs.tensors, *layout.weights.tensors):
        if packing.is_wide:
            limbs = packing.split(tensors[packing.name].ravel().tolist())
            values[packing.name] = np.array(limbs, np.int64).reshape(packing.in_limbs.shape)
    return values


def encodings(section: Section) -> dict[str, Encoding]:
    """The encoding of each of the section's tensors."""
    return {tensor.name: tensor.encoding for tensor in section.tensors}
