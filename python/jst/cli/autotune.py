"""`jst autotune`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jst
from jst.backends import DEFAULT_COUNTER
from jst.cli import autotune_options as flags
from jst.cli import quantize_options as quantizing
from jst.cli.options import CalibrationData, ModelArgument, ModelOption, compile_command, model_path
from jst.cli.output import Report, Table

if TYPE_CHECKING:
    from jst import AutotuneOptions, AutotuneResult

_FOLDER = typer.Option("-o", "--output-path", help="The folder for models, trials and state.")
_MOST_ROWS = 12


def autotune(
    model: ModelArgument = None,
    model_option: ModelOption = None,
    output: Annotated[Path, _FOLDER] = Path("autotuner_output"),
    data: CalibrationData = None,
    objective: flags.Objective = "constraints",
    min_agreement: flags.MinAgreement = None,
    backend: flags.BackendOption = DEFAULT_COUNTER,
    mode: flags.Mode = "default",
    schemes_per_region: flags.Schemes = None,
    pattern_cache: flags.PatternCache = None,
    state_file: flags.StateFile = None,
    node_filter_list: flags.NodeFilter = None,
    seed: flags.Seed = 0,
    warmup_runs: flags.Warmups = None,
    timing_runs: flags.Runs = None,
    quant_type: flags.QuantType = "int8",
    default_dq_dtype: flags.DefaultType = "float32",
    qdq_baseline: flags.QdqBaseline = None,
    providers: flags.Providers = None,
    tolerance: quantizing.Tolerance = quantizing.DEFAULTS.tolerance,
    headroom: quantizing.Headroom = quantizing.DEFAULT_HEADROOM,
    input_range: quantizing.InputRange = None,
    input_shape: quantizing.InputShape = None,
    cut_at: quantizing.CutAt = None,
    no_rescale: quantizing.NoRescale = None,
    fix_input: quantizing.FixInput = None,
) -> Report:
    """Search for the cheapest proof, or the fastest Q/DQ placement, within an accuracy bound."""
    options = flags.autotune_options(
        objective=objective,
        min_agreement=min_agreement,
        backend=backend,
        mode=mode,
        schemes_per_region=schemes_per_region,
        pattern_cache=pattern_cache,
        state_file=state_file,
        node_filter=flags.read_wildcards(node_filter_list),
        seed=seed,
        warmup_runs=warmup_runs,
        timing_runs=timing_runs,
        quant_type=quant_type,
        default_dq_dtype=default_dq_dtype,
        qdq_baseline=qdq_baseline,
        providers=",".join(providers or ["cpu"]).split(","),
    )
    base = quantizing.DEFAULTS.scale_base
    quantize = quantizing.quantize_options(
        tolerance, headroom, base, None, input_range, input_shape, cut_at, no_rescale, fix_input
    )
    path = model_path(model, model_option)
    result = jst.autotune_model(path, output, data=data, options=options, quantize=quantize)
    proving = compile_command(result.path, backend)
    following = proving if objective == "constraints" else ["inspect", result.path]
    return Report(_fields(result, options), list(_lines(result, options)), following)


def _unit(options: "AutotuneOptions") -> str:
    return "ms" if options.objective == "latency" else f"{options.backend} constraints"


def _fields(result: "AutotuneResult", options: "AutotuneOptions") -> dict[str, Any]:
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


def _lines(result: "AutotuneResult", options: "AutotuneOptions") -> Iterator[str | Table]:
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


def _trade_off(result: "AutotuneResult", options: "AutotuneOptions") -> Table:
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
