"""`jst autotune`."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import jst
from jst.autotune.options import AutotuneOptions, Backend, FloatType, Mode, ObjectiveName, QuantType
from jst.cli.options import CalibrationData, Flag, Flags, Model, compile_command, flags_for
from jst.cli.output import Report, TextTable
from jst.cli.quantize_options import quantize_options
from jst.quantize.options import QuantizeOptions


def _read_wildcards(path: Path) -> list[str]:
    """The lines of a filter file, without blank ones and # comments."""
    lines = map(str.strip, path.read_text("utf-8-sig", errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


_latency = partial(Flag, panel="Latency only")
autotune_options = flags_for(
    AutotuneOptions,
    AutotuneOptions,
    "Autotune",
    objective=Flag(ObjectiveName, "What to minimise."),
    min_agreement=Flag(float, "Bound top-1 agreement, such as 0.99, not the error."),
    backend=Flag(Backend, "Whose constraints to count."),
    mode=Flag(Mode, "How long to search."),
    schemes_per_region=Flag(int, "The most trials for a pattern."),
    pattern_cache=Flag(Path, "Start from an earlier search."),
    state_file=Flag(Path, "Where to save, and resume from."),
    node_filter_list=Flag(
        Path,
        "A file of wildcards: tune only regions that match.",
        None,
        _read_wildcards,
        "node_filter",
    ),
    seed=Flag(int, "Seeds the search and the choice of held-back samples."),
    warmup_runs=_latency(int, "Runs before each timing."),
    timing_runs=_latency(int, "Runs in each timing."),
    quant_type=_latency(QuantType, "The quantized type."),
    default_dq_dtype=_latency(FloatType, "The type of tensors that declare none."),
    qdq_baseline=_latency(Path, "Start from this model's Q/DQ."),
    providers=_latency(
        list[str],
        "Execution providers, such as cuda,cpu (cpu).",
        parse=lambda x: ",".join(x).split(","),
    ),
)
_FOLDER = typer.Option("-o", "--output-path", help="The folder for models, trials and state.")
_QUANTIZING = Flags(quantize_options, without=("scale_base", "scale_exponent"))
_MOST_ROWS = 12


def autotune(
    model: Model,
    output: Annotated[Path, _FOLDER] = Path("autotuner_output"),
    data: CalibrationData = None,
    *,
    options: Annotated[AutotuneOptions, Flags(autotune_options).option],
    quantize: Annotated[QuantizeOptions, _QUANTIZING.option],
) -> Report:
    """Search for the cheapest proof, or the fastest Q/DQ placement, within an accuracy bound."""
    result = jst.autotune_model(model, output, data=data, options=options, quantize=quantize)
    proving = compile_command(result.path, options.backend)
    following = proving if options.objective == "constraints" else ["inspect", result.path]
    return Report(_fields(result, options), list(_lines(result, options)), following)


def _unit(options: AutotuneOptions) -> str:
    return "ms" if options.objective == "latency" else f"{options.backend} constraints"


def _fields(result: "jst.AutotuneResult", options: AutotuneOptions) -> dict[str, Any]:
    accuracy = result.accuracy
    return {
        "objective": options.objective,
        "unit": _unit(options),
        "baseline": result.baseline,
        "best": result.best,
        "output": result.path,
        "pattern_cache": result.pattern_cache,
        "timing_only": result.timing_only,
        "trials": result.trials,
        "held_back_samples": accuracy.samples if accuracy else 0,
        "error": accuracy and accuracy.error,
        "top1_agreement": accuracy and accuracy.top1_agreement,
        "agreement_bound": result.agreement_bound,
        "trade_off": [asdict(each) for each in result.trade_off],
    }


def _lines(result: "jst.AutotuneResult", options: AutotuneOptions) -> Iterator[str | TextTable]:
    unit, accuracy = _unit(options), result.accuracy
    if accuracy is not None:
        yield _trade_off(result, options)
    if result.best < result.baseline:
        saved = 1 - result.best / result.baseline
        baseline, best = (f"{x:,.{3 * (unit == 'ms')}f}" for x in (result.baseline, result.best))
        yield f"From {baseline} to {best} {unit}, {saved:.1%} less, in {result.trials} trials."
    else:
        plain = "float model" if options.objective == "latency" else "plain int64 model"
        yield f"Nothing beat the {plain} within the bound in {result.trials} trials, so it stays."
    if accuracy is None:
        yield f"Without data (-d) the scales are guesses: {result.timing_only} is for timing only."
        yield f"{result.path} is the float model."
        return
    share = accuracy.top1_agreement
    agreement = "" if share is None else f", top-1 agreement {share:.1%}"
    yield f"On {accuracy.samples} held-back samples: error {accuracy.error:.2g}{agreement}."
    if result.agreement_bound is not None:
        bound = result.agreement_bound
        yield f"Judged by the margins, agreement is at least {bound:.2%}, with 95% confidence."
    yield f"Wrote {result.path}."


def _trade_off(result: "jst.AutotuneResult", options: AutotuneOptions) -> TextTable:
    """Evenly spaced rows of the frontier, as measured on the searched samples."""
    front = result.trade_off
    last = len(front) - 1
    rows = [front[i] for i in sorted({n * last // (_MOST_ROWS - 1) for n in range(_MOST_ROWS)})]
    columns: dict[str, list[object]] = {
        _unit(options): [row.cost for row in rows],
        "error": [row.error for row in rows],
    }
    if options.min_agreement:
        columns["agreement at least"] = [f"{row.agreement or 1:.2%}" for row in rows]
    columns["within the bound"] = ["yes" if row.acceptable else "no" for row in rows]
    return TextTable(list(columns), list(zip(*columns.values(), strict=True)))
