"""Searching for the cheapest proof, or for the fastest Q/DQ placement."""

from dataclasses import dataclass
from pathlib import Path

from jst.api.quantize import refuse_int64
from jst.autotune.constraints.tune import tune_constraints
from jst.autotune.options import AutotuneOptions
from jst.autotune.search import Outcome, write_trials
from jst.autotune.store import cache_beside
from jst.data.samples import DataSource
from jst.files import StrPath, refuse_overwrite
from jst.graph.io import ModelSource, save_model
from jst.int64.file import save_graph
from jst.quantize.options import QuantizeOptions
from jst.tools.latency.tune import tune_latency


@dataclass(frozen=True)
class AutotuneResult(Outcome):
    """An outcome, with the files that hold the best model and what was learned."""

    path: Path
    pattern_cache: Path
    timing_only: Path | None
    """Without data, the model that `best` timed. `path` then holds the float model."""


def autotune_model(
    model: ModelSource,
    output: StrPath = "autotuner_output",
    *,
    data: DataSource | None = None,
    options: AutotuneOptions | None = None,
    quantize: QuantizeOptions | None = None,
) -> AutotuneResult:
    """Write `baseline.onnx`, `best.onnx` and `trials.csv` to the folder `output`.

    A search that was interrupted there resumes. `quantize` holds the tolerance, for either
    objective.
    """
    options, quantize = options or AutotuneOptions(), quantize or QuantizeOptions()
    baseline, best, trials = (Path(output, n) for n in ("baseline.onnx", "best.onnx", "trials.csv"))
    state = Path(options.state_file or Path(output, "autotuner_state.yaml"))
    inputs = (model, data, options.qdq_baseline)
    timing_only = Path(output, "timing_only.onnx") if data is None else None
    for path in filter(None, (baseline, best, trials, timing_only)):
        refuse_overwrite(path, *inputs, state, options.pattern_cache)
    refuse_int64(model)
    if options.objective == "constraints":
        tuned = tune_constraints(model, data, quantize, options, state)
        save_graph(tuned.baseline, baseline)
        save_graph(tuned.best, best)
        search, outcome = tuned.search, tuned.outcome
    else:
        placed = tune_latency(model, data, quantize, options, state)
        save_model(placed.baseline, baseline)
        save_model(placed.best, timing_only or best)
        if timing_only:
            save_model(placed.baseline, best)
        search, outcome = placed.search, placed.outcome
    write_trials(search, trials)
    return AutotuneResult(
        **vars(outcome), path=best, pattern_cache=cache_beside(state), timing_only=timing_only
    )
