"""The latency search from end to end."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from jst.autotune.accuracy import Bound, Judge, hold_back
from jst.autotune.objective import Plan
from jst.autotune.options import AutotuneOptions
from jst.autotune.search import Search, Tuned, conclude
from jst.autotune.store import PatternCache, State, data_fingerprint, model_fingerprint
from jst.data.samples import DataSource, random_samples, read_samples
from jst.errors import JstError
from jst.graph.io import ModelSource, input_specs, load_model
from jst.graph.passes.inputs import FixInputShapes
from jst.graph.runtime import Session
from jst.metrics import ErrorMeter
from jst.quantize.options import QuantizeOptions
from jst.tensors import Sample
from jst.tools.equivalence import worst_error
from jst.tools.latency.insert import Inserter
from jst.tools.latency.objective import LEAST_GAIN, Latency, device
from jst.tools.latency.points import imported_tensors

_RANDOM_SAMPLES = 4


def tune_latency(
    source: ModelSource,
    data: DataSource | None,
    quantize: QuantizeOptions,
    options: AutotuneOptions,
    state_path: Path | None,
) -> Tuned[ir.Model]:
    """Search for the fastest Q/DQ placement within the bound. It may be none at all."""
    if quantize.cut_at or quantize.no_rescale or quantize.fix_inputs:
        raise JstError(
            "--cut-at, --no-rescale and --fix-input need --objective constraints.",
            "Leave them out.",
        )
    if data is None and options.min_agreement:
        raise JstError("--min-agreement cannot be judged without data.", "Give inputs with -d.")
    cache, original = PatternCache.given(options), load_model(source)
    samples = _samples(original, data, quantize, options.seed)
    searched, held = ([], []) if data is None else hold_back(samples, options.seed)
    bound = Bound(quantize.tolerance, options.min_agreement)
    state = State.open(state_path, _configuration(original, samples, bound, options))
    inserter = Inserter(original, samples, options)
    reference = Session(original, providers=options.providers)
    seen, unseen = (list(map(reference.run, part)) for part in (searched, held))
    judge = Judge(bound, seen, error_of=worst_error) if seen else None
    baseline = options.qdq_baseline
    imported = set() if baseline is None else imported_tensors(baseline, inserter.model.graph)
    objective = Latency(inserter, options, judge, searched or samples, imported)
    search = Search(objective, state, cache, options)
    search.run()
    if judge is None:
        plan, costs = _fastest(search, objective, [])
        return Tuned(original, objective.model(plan), conclude(search, costs, None, None), search)

    # The searched samples count again, since a stored state may have judged them otherwise.
    last_judge = Judge(bound, unseen, others=seen, error_of=worst_error)
    plan, costs = _fastest(search, objective, [(last_judge, held), (judge, searched)])
    outputs, meter = list(map(objective.session(plan).run, held)), ErrorMeter()
    for wanted, got in zip(unseen, outputs, strict=True):
        meter.add(wanted, got)
    outcome = conclude(search, costs, meter.result(), last_judge(0, outputs).agreement)
    return Tuned(original, objective.model(plan), outcome, search)


def _samples(
    model: ir.Model, data: DataSource | None, quantize: QuantizeOptions, seed: int
) -> Sequence[Sample]:
    shapes = quantize.input_shapes
    if shapes:
        FixInputShapes(shapes)(load_model(model))  # On a copy, for its refusals.
    specs = input_specs(model, shapes)
    if data is not None:
        return read_samples(data, specs)
    low, high = quantize.input_range or (-1.0, 1.0)
    return random_samples(specs, _RANDOM_SAMPLES, seed=seed, low=low, high=high)


def _fastest(
    search: Search, objective: Latency, checks: Sequence[tuple[Judge, Sequence[Sample]]]
) -> tuple[Plan, tuple[float, float]]:
    """The last winner that each judge accepts on its samples, and that beats the float model."""
    for winner in search.winners[:0:-1]:
        run = objective.session(winner.plan).run
        if all(judge(0, map(run, samples)).acceptable for judge, samples in checks):
            baseline, best = objective.compare({}, winner.plan)
            if baseline >= LEAST_GAIN * best:
                return winner.plan, (baseline, best)
    (baseline,) = objective.compare({})
    return {}, (baseline, baseline)


def _configuration(
    model: ir.Model, samples: Sequence[Sample], bound: Bound, options: AutotuneOptions
) -> dict[str, object]:
    return {
        "objective": options.objective,
        "model": model_fingerprint(model),
        "device": device(options.providers),
        **options.shared_configuration(),
        "data": data_fingerprint(samples),
        "tolerance": bound.tolerance,
        "quant_type": options.quant_type,
        "default_dq_dtype": options.default_dq_dtype,
    }
