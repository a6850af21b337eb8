"""The search's flags, for every command that has some of them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jst.autotune.options import AutotuneOptions, Backend, FloatType, Mode, ObjectiveName, QuantType
from jst.backends import DEFAULT_COUNTER
from jst.errors import JstError


def _flag(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Autotune")


def _latency(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Latency only")


Autotune = Annotated[bool, _flag("Search for the cheapest widths, layer by layer.", "--autotune")]
BackendOption = Annotated[Backend, _flag("Whose constraints to count.")]


def autotune_options(
    objective: Annotated[ObjectiveName, _flag("What to minimise.")] = "constraints",
    min_agreement: Annotated[
        float | None, _flag("Bound top-1 agreement, such as 0.99, not the error.")
    ] = None,
    backend: BackendOption = DEFAULT_COUNTER,
    mode: Annotated[Mode, _flag("How long to search.")] = "default",
    schemes_per_region: Annotated[int | None, _flag("The most trials for a pattern.")] = None,
    pattern_cache: Annotated[Path | None, _flag("Start from an earlier search.")] = None,
    state_file: Annotated[Path | None, _flag("Where to save, and resume from.")] = None,
    node_filter_list: Annotated[
        Path | None, _flag("A file of wildcards: tune only regions that match.")
    ] = None,
    seed: Annotated[int, _flag("Seeds the search and the choice of held-back samples.")] = 0,
    warmup_runs: Annotated[int | None, _latency("Runs before each timing.")] = None,
    timing_runs: Annotated[int | None, _latency("Runs in each timing.")] = None,
    quant_type: Annotated[QuantType, _latency("The quantized type.")] = "int8",
    default_dq_dtype: Annotated[
        FloatType, _latency("The type of tensors that declare none.")
    ] = "float32",
    qdq_baseline: Annotated[Path | None, _latency("Start from this model's Q/DQ.")] = None,
    providers: Annotated[
        list[str] | None, _latency("Execution providers, such as cuda,cpu (cpu).")
    ] = None,
) -> AutotuneOptions:
    """The flags' values as options. Anything wrong with them is a usage error."""
    try:
        return AutotuneOptions(
            objective=objective,
            min_agreement=min_agreement,
            backend=backend,
            mode=mode,
            schemes_per_region=schemes_per_region,
            pattern_cache=pattern_cache,
            state_file=state_file,
            node_filter=_read_wildcards(node_filter_list),
            seed=seed,
            warmup_runs=warmup_runs,
            timing_runs=timing_runs,
            quant_type=quant_type,
            default_dq_dtype=default_dq_dtype,
            qdq_baseline=qdq_baseline,
            providers=",".join(providers or ["cpu"]).split(","),
        )
    except JstError as error:
        raise typer.BadParameter(error.message) from error


def _read_wildcards(path: Path | None) -> list[str] | None:
    """The lines of a filter file, without blank ones and # comments."""
    if path is None:
        return None
    lines = map(str.strip, path.read_text("utf-8-sig", errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]
