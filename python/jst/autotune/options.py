"""What a user can ask of autotune."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args, get_origin, get_type_hints

from jst.backends import COUNTERS, DEFAULT_COUNTER
from jst.errors import JstError
from jst.files import StrPath

ObjectiveName = Literal["constraints", "latency"]
if TYPE_CHECKING:
    Backend = str
else:
    Backend = Literal[COUNTERS]
Mode = Literal["quick", "default", "extensive"]
QuantType = Literal["int8", "fp8"]
FloatType = Literal["float32", "float16", "bfloat16"]


class Budget(NamedTuple):
    """How many schemes a pattern gets, and how many runs a timing."""

    schemes: int
    warmups: int
    runs: int


_MODES = {
    "quick": Budget(30, 10, 50),
    "default": Budget(50, 50, 100),
    "extensive": Budget(200, 50, 200),
}


@dataclass(frozen=True, kw_only=True)
class AutotuneOptions:
    """The flags of `jst autotune`, under the same names. `node_filter` holds the wildcards."""

    objective: ObjectiveName = "constraints"
    min_agreement: float | None = None
    backend: Backend = DEFAULT_COUNTER
    mode: Mode = "default"
    schemes_per_region: int | None = None
    warmup_runs: int | None = None
    timing_runs: int | None = None
    quant_type: QuantType = "int8"
    default_dq_dtype: FloatType = "float32"
    providers: Sequence[str] = ("cpu",)
    pattern_cache: StrPath | None = None
    qdq_baseline: StrPath | None = None
    state_file: StrPath | None = None
    node_filter: Sequence[str] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(AutotuneOptions).items():
            if get_origin(kind) is Literal and getattr(self, name) not in get_args(kind):
                flag, choices = name.replace("_", "-"), ", ".join(get_args(kind))
                raise JstError(f"--{flag} must be one of {choices}.")
        budget, share = self.budget, self.min_agreement
        lists = (self.providers, self.node_filter)
        rules = {
            "--min-agreement must lie between 0 and 1, such as 0.99.": share is None
            or 0 < share < 1,
            "--schemes-per-region must be 1 or more.": budget.schemes >= 1,
            "--warmup-runs must be 0 or more.": budget.warmups >= 0,
            "--timing-runs must be 1 or more.": budget.runs >= 1,
            "--providers must name a provider.": len(self.providers) > 0,
            "providers and node_filter take a list.": not any(isinstance(x, str) for x in lists),
            "--qdq-baseline needs --objective latency.": self.objective == "latency"
            or self.qdq_baseline is None,
        }
        if broken := [message for message, holds in rules.items() if not holds]:
            raise JstError(broken[0])

    @property
    def budget(self) -> Budget:
        """The mode's numbers, where no option overrides them."""
        given = (self.schemes_per_region, self.warmup_runs, self.timing_runs)
        pairs = zip(_MODES[self.mode], given, strict=True)
        return Budget(*(usual if own is None else own for usual, own in pairs))

    def shared_configuration(self) -> dict[str, object]:
        """The options that a state of either objective must agree with."""
        wildcards = None if self.node_filter is None else sorted(self.node_filter)
        return {"min_agreement": self.min_agreement, "node_filter": wildcards, "seed": self.seed}
