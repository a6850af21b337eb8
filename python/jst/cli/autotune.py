"""`jst autotune`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import jst
from jst.autotune.options import AutotuneOptions
from jst.cli.autotune_options import autotune_options
from jst.cli.flags import Flags
from jst.cli.options import CalibrationData, Model, compile_command
from jst.cli.output import Report, Table
from jst.cli.quantize_options import quantize_options
from jst.quantize.options import QuantizeOptions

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
        "trials": result.trials,
        "held_back_samples": accuracy.samples if accuracy else 0,
        "error": accuracy and accuracy.error,
        "top1_agreement": accuracy and accuracy.top1_agreement,
        "agreement_bound": result.agreement_bound,
        "trade_off": [asdict(each) for each in result.trade_off],
    }


def _lines(result: "jst.AutotuneResult", options: AutotuneOptions) -> Iterator[str | Table]:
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
        yield "No data was given, so the result is good for timing only."
    else:
        share = accuracy.top1_agreement
        agreement = "" if share is None else f", top-1 agreement {share:.1%}"
        yield f"On {accuracy.samples} held-back samples: error {accuracy.error:.2g}{agreement}."
    if result.agreement_bound is not None:
        bound = result.agreement_bound
        yield f"Judged by the margins, agreement is at least {bound:.2%}, with 95% confidence."
    yield f"Wrote {result.path}."


def _trade_off(result: "jst.AutotuneResult", options: AutotuneOptions) -> Table:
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
    return Table(list(columns), list(zip(*columns.values(), strict=True)))
