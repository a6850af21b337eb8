"""How large a model may be. Each limit lies well above real use."""

from dataclasses import dataclass

from jst.errors import ModelError


@dataclass(frozen=True)
class Limit:
    """The most of something that a model may have."""

    most: int
    unit: str
    remedy: str

    def check(self, amount: int, subject: str) -> None:
        """Refuse an `amount` past the limit; `subject` starts the sentence."""
        if amount > self.most:
            shown = f"{amount:,}" if amount < 10**30 else "over 10^30"
            raise ModelError(
                f"{subject} {shown} {self.unit}; the limit is {self.most:,}.", self.remedy
            )


_SPLIT = "Split the model into smaller ones."

FILE_BYTES = Limit(2**31 - 1, "bytes", "Save the model with its weights as external data.")
NESTING = Limit(16, "levels of subgraphs or functions", "Export the model with less nesting.")
NODES = Limit(500_000, "nodes", _SPLIT)
RANK = Limit(32, "dimensions", "Export the model with tensors of lower rank.")
ELEMENTS = Limit(2**29, "elements", "Use smaller inputs, or split the model.")
GROWTH_BYTES = Limit(2**31, "bytes of constants", _SPLIT)
STEPS = Limit(4096, "steps", "Export the model for shorter sequences, or for one step at a time.")
