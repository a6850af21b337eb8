"""The choices that a surgery offers. Nothing heavy is imported here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from jst.errors import JstError


class Target(StrEnum):
    """The DLA whose limits the result is checked against."""

    ORIN = "orin"
    XAVIER = "xavier"
    WINDOWS = "windows"


class QdqType(StrEnum):
    """A type of Q→DQ pair that `remove_qdq` can remove."""

    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"


class QdqClip(StrEnum):
    """Which removed pairs leave a Clip, besides those that stand in for a Relu."""

    NONE = "none"
    INPUTS = "inputs"
    ALL = "all"


@dataclass(frozen=True)
class SurgeryOptions:
    """How to operate, and how far the outputs may move. Choices may be given as strings."""

    tolerance: float | None = None
    """The largest error; by default 1e-4, or four rounding steps of a half-precision model."""
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    target: str = Target.ORIN
    qdq_types: Sequence[str] = (QdqType.INT16, QdqType.UINT16)
    qdq_chain_limit: int = 5
    qdq_clip: str = QdqClip.ALL
    finite_inputs: bool = True
    """Whether `where` may take it that no input holds an infinity or a NaN."""

    def __post_init__(self) -> None:
        _choose(Target, self.target, "target")
        _choose(QdqClip, self.qdq_clip, "qdq_clip")
        for name in self.qdq_types:
            _choose(QdqType, name, "qdq_types")
        if self.tolerance is not None and not 0 <= self.tolerance < float("inf"):
            raise JstError(f"The tolerance is {self.tolerance}.", "Give a finite number from 0 up.")
        if self.qdq_chain_limit < 0:
            raise JstError(f"The chain limit is {self.qdq_chain_limit}.", "Give 0 or more.")


def _choose(choices: type[StrEnum], name: str, option: str) -> None:
    if name not in list(choices):
        raise JstError(f"{option} cannot be {name!r}.", f"Choose from {', '.join(choices)}.")
