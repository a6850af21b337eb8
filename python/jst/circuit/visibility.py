"""What a circuit's proofs are to show, as its maker chooses it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

from jst.errors import JstError

Mode = Literal["private", "public", "hashed"]
WeightMode = Literal["fixed", "hashed"]

MODES = {
    "inputs": get_args(Mode),
    "outputs": get_args(Mode),
    "weights": get_args(WeightMode),
    "revealed": ("public",),
}
OTHERS = "*"
"""In a mapping of modes, the key for the tensors that it does not name."""


@dataclass(frozen=True)
class Visibility:
    """What a proof shows of the inputs, the outputs and the weights.

    A mapping gives a mode to each tensor by name, and under "*" to the others. Each that is hashed
    then has a digest of its own, where a lone "hashed" is one digest of them all. The facts to
    `reveal` take the place of public outputs, but for those that a mapping makes public.
    """

    inputs: Mode | Mapping[str, Mode] = "private"
    outputs: Mode | Mapping[str, Mode] = "public"
    weights: WeightMode = "fixed"
    _: KW_ONLY
    reveal: Sequence[str] = ()
    bind_context: bool = False

    def __post_init__(self) -> None:
        facts = (self.reveal,) if isinstance(self.reveal, str) else tuple(self.reveal)
        object.__setattr__(self, "reveal", facts)
        for role in ("inputs", "outputs", "weights"):
            given = getattr(self, role)
            by_name = isinstance(given, Mapping) and role != "weights"
            for mode in given.values() if by_name else [given]:
                if mode not in MODES[role]:
                    raise JstError(f"The {role} cannot be {mode!r}.", f"Choose from {MODES[role]}.")

    def modes(self, role: str, names: Sequence[str]) -> str | tuple[str, ...]:
        """The mode of the inputs or outputs with these names: one for all, or one for each."""
        given = self.inputs if role == "inputs" else self.outputs
        usual = "public" if role == "outputs" and not self.reveal else "private"
        if isinstance(given, str):
            return usual if (role, given) == ("outputs", "public") else given
        for name in given.keys() - {*names, OTHERS}:
            raise JstError(
                f"--{role[:-1]}-visibility names {name!r}, which is no {role[:-1]} of the model.",
                f"Its {role} are {', '.join(map(repr, names))}.",
            )
        each = tuple(given.get(name, given.get(OTHERS, usual)) for name in names)
        alike = len(set(each)) == 1 and (each[0] != "hashed" or len(each) == 1)
        return each[0] if alike else each
