"""The constraints search from end to end."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from jst.autotune.accuracy import Judge, hold_back
from jst.autotune.constraints.objective import Constraints
from jst.autotune.objective import Measurement, Plan
from jst.autotune.options import AutotuneOptions
from jst.autotune.search import Search, Tuned, conclude, frontier
from jst.autotune.store import PatternCache, State, data_fingerprint, model_fingerprint
from jst.backends import count_constraints, counter_id
from jst.data.metrics import Accuracy
from jst.data.samples import DataSource
from jst.errors import JstError, OutOfRangeError
from jst.graph.io import ModelSource
from jst.int64.graph import Graph
from jst.quantize.job import Job, start_job
from jst.quantize.measure import measure
from jst.quantize.options import QuantizeOptions
from jst.quantize.pipeline import finish_job
from jst.quantize.planning.precision import Widths
from jst.quantize.verdict import shortfalls
from jst.tensors import Sample

_log = logging.getLogger(__name__)


def tune_constraints(
    model: ModelSource,
    data: DataSource | None,
    quantize: QuantizeOptions,
    options: AutotuneOptions,
    state_path: Path | None,
) -> Tuned[Graph]:
    """Search for the cheapest int64 graph within the bound. It is never costlier than the plain."""
    if data is None or quantize.scale_exponent is not None:
        raise JstError(
            "The search for fewer constraints chooses the scales from data.",
            "Give typical inputs with -d, and no --scale-exponent.",
        )
    if options.objective != "constraints":
        raise JstError(
            "An int64 model is tuned for constraints.", "Use `jst autotune` for latency."
        )
    cache = PatternCache.given(options)
    job = start_job(model, data, quantize)
    searched, held = hold_back(job.samples, options.seed)
    state = State.open(state_path, _configuration(job, options))
    quantized = finish_job(job)
    plain = quantized.graph
    objective = Constraints(job, Widths.of(plain.notes["bits"]), searched, options)
    search = Search(objective, state, cache, options)
    search.run()

    plan, verdict = _accept(job, objective, search, held, quantized.accuracy)
    best = objective.graph(plan)
    search.settle(plan)
    if options.min_agreement and not verdict.acceptable:
        _log.warning("The data cannot show %s, even for the plain model.", objective.bound)
    costs = [sum(count_constraints(graph, options.backend).values()) for graph in (plain, best)]
    notes = {
        "mode": "autotuned",
        "backend": options.backend,
        "min_agreement": options.min_agreement,
    }
    notes |= {"plain_constraints": costs[0], "constraints": costs[1]}
    best = job.annotated(best, **notes) if costs[1] < costs[0] else plain
    accuracy = measure(best, job.reference, held)
    if not options.min_agreement and not job.study.graph.quantized:
        for shortfall in shortfalls(accuracy, quantize.tolerance):
            _log.warning("On the held-back samples: %s", shortfall)
    outcome = conclude(search, (costs[0], min(costs)), accuracy, verdict.agreement)
    return Tuned(plain, best, outcome, search)


def _accept(
    job: Job, objective: Constraints, search: Search, held: Sequence[Sample], plain: Accuracy | None
) -> tuple[Plan, Measurement]:
    """The cheapest plan that the held-back samples accept too, and its measurement on them."""
    references = [objective.probe.reference(sample) for sample in held]
    judge = Judge(objective.bound, references, objective.probe.logits, objective.references)
    for plan in (c.plan for c in frontier(search.candidates.values()) if c.measurement.acceptable):
        with suppress(OutOfRangeError):
            verdict = judge(0, objective.run(plan, held))
            exempt = search.options.min_agreement or job.study.graph.quantized
            if verdict.acceptable and (exempt or _as_accurate(job, objective.graph(plan), plain)):
                return plan, verdict
    return {}, judge(0, objective.run({}, held))


def _as_accurate(job: Job, graph: Graph, plain: Accuracy | None) -> bool:
    """The search saw our own float run; as in plain quantizing, the model itself decides."""
    accuracy, tolerance = measure(graph, job.reference, job.samples), job.study.options.tolerance
    # The search bounds the error by output, and the worst of many columns lies somewhat above.
    reachable = max(2 * tolerance, plain.strict_error if plain else 0.0)
    return accuracy.error <= tolerance and accuracy.strict_error <= reachable


def _configuration(job: Job, options: AutotuneOptions) -> dict[str, object]:
    return {
        "objective": options.objective,
        "model": model_fingerprint(job.model),
        "data": data_fingerprint(job.samples),
        "backend": counter_id(options.backend),
        **options.shared_configuration(),
        **{key: value for key, value in asdict(job.study.options).items() if key != "fix_inputs"},
    }
