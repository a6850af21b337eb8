"""What a proof states, in the model's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jst.artifacts.records import Record, show_element
from jst.artifacts.salts import Flat
from jst.circuit.layout import Layout, Section


@dataclass(frozen=True)
class Statement:
    """Public tensors as flat integers by name, and the digests of hashed ones by role.

    `inputs` and `outputs` are None where the proof does not show them. `security_bits` is set once
    a proof has been verified.
    """

    layout: Layout
    inputs: Flat | None
    outputs: Flat | None
    digests: dict[str, str]
    backend: str = ""
    security_bits: int | None = field(default=None, compare=False)

    @classmethod
    def of(cls, layout: Layout, publics: Sequence[int]) -> "Statement":
        """Read the public field elements, and nothing else."""
        claim = layout.read(publics)
        digests = {role: show_element(digest) for role, digest in claim.digests.items()}
        return cls(layout, claim.values.get("inputs"), claim.values.get("outputs"), digests)

    @property
    def rescaled_outputs(self) -> dict[str, list[Any]]:
        """Each output in flat real values, or words."""
        return _rescaled(self.layout.outputs, self.outputs)

    def to_json(self) -> Record:
        """As a proof file and `--json` show it. The keys of outputs are those of an OUT file."""
        record: Record = {"digests": self.digests} if self.digests else {}
        sides = (
            ("input", self.layout.inputs, self.inputs),
            ("output", self.layout.outputs, self.outputs),
        )
        for word, section, values in sides:
            if values is None:
                continue
            forms: Record = {word: values, f"rescaled_{word}": _rescaled(section, values)}
            names = [tensor.name for tensor in section.tensors]
            record |= {
                key: [x for name in names for x in form[name]] for key, form in forms.items()
            }
            record[section.role] = {
                name: {key: forms[key][name] for key in forms} for name in names
            }
        return record


def _rescaled(section: Section, values: Flat | None) -> dict[str, list[Any]]:
    if values is None:
        return {}
    return {t.name: t.encoding.decode(values[t.name], t.shape) for t in section.tensors}
