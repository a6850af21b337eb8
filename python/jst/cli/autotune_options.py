"""The search's flags, for every command that has some of them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jst.autotune import options
from jst.errors import JstError


def _flag(name: str, text: str, panel: str = "Autotune") -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


def _latency(name: str, text: str) -> Any:
    return _flag(name, text, "Latency only")


Autotune = Annotated[bool, _flag("--autotune", "Search for the cheapest widths, layer by layer.")]
Objective = Annotated[options.ObjectiveName, _flag("--objective", "What to minimise.")]
MinAgreement = Annotated[
    float | None, _flag("--min-agreement", "Bound top-1 agreement, such as 0.99, not the error.")
]
BackendOption = Annotated[options.Backend, _flag("--backend", "Whose constraints to count.")]
Mode = Annotated[options.Mode, _flag("--mode", "How long to search.")]
Schemes = Annotated[int | None, _flag("--schemes-per-region", "The most trials for a pattern.")]
PatternCache = Annotated[Path | None, _flag("--pattern-cache", "Start from an earlier search.")]
StateFile = Annotated[Path | None, _flag("--state-file", "Where to save, and resume from.")]
NodeFilter = Annotated[
    Path | None, _flag("--node-filter-list", "A file of wildcards: tune only regions that match.")
]
Seed = Annotated[int, _flag("--seed", "Seeds the search and the choice of held-back samples.")]

Warmups = Annotated[int | None, _latency("--warmup-runs", "Runs before each timing.")]
Runs = Annotated[int | None, _latency("--timing-runs", "Runs in each timing.")]
QuantType = Annotated[options.QuantType, _latency("--quant-type", "The quantized type.")]
DefaultType = Annotated[
    options.FloatType, _latency("--default-dq-dtype", "The type of tensors that declare none.")
]
QdqBaseline = Annotated[Path | None, _latency("--qdq-baseline", "Start from this model's Q/DQ.")]
Providers = Annotated[
    list[str] | None, _latency("--providers", "Execution providers, such as cuda,cpu (cpu).")
]


def autotune_options(**values: Any) -> options.AutotuneOptions:
    """The flags' values as options. Anything wrong with them is a usage error."""
    try:
        return options.AutotuneOptions(**values)
    except JstError as error:
        raise typer.BadParameter(error.message) from error


def read_wildcards(path: Path | None) -> list[str] | None:
    """The lines of a filter file, without blank ones and # comments."""
    if path is None:
        return None
    lines = map(str.strip, path.read_text("utf-8-sig", errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]
