"""Running a rewritten model beside the original."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from jst import progress
from jst.data.samples import random_samples
from jst.data.values import is_float
from jst.errors import ModelError
from jst.graph.io import input_specs
from jst.graph.reference import open_session
from jst.metrics import Accuracy, ErrorMeter
from jst.tensors import Array, Sample, TensorSpec

ENOUGH_SAMPLES = 8
"""With fewer, a column is often near zero by chance, and its size says nothing."""

_TRIAL_SIZES = (8, 64, 224, 1)
# From −1..1 into the domains of operators such as Log and Acosh.
_INTO_DOMAINS: Sequence[Callable[[Array], Array]] = (abs, lambda x: -abs(x), lambda x: 1 + abs(x))

Run = Callable[[Sample], Sample]


class Baseline:
    """A model's outputs on some samples, to compare others with.

    Without `samples` it draws random ones, in the shapes of `specs` or of the model's inputs.
    """

    def __init__(
        self,
        model: ir.Model,
        samples: Sequence[Sample] | None = None,
        *,
        specs: Sequence[TensorSpec] = (),
        providers: Sequence[str] = ("cpu",),
    ) -> None:
        run, self._providers = runner(model, providers), providers
        self.samples = samples or _random_samples(run, specs or input_specs(model))
        self.outputs = [
            _tensors(run(sample)) for sample in progress.track(self.samples, "Running the original")
        ]
        for name in self.outputs[0]:
            if all(each[name].size and _nans(each[name]).all() for each in self.outputs):
                raise ModelError(
                    f"The output '{name}' is all NaN, so no result can be checked against it.",
                    "Give inputs on which the model works with -d.",
                )

    def compare(
        self, model: ir.Model, only: Iterable[int] = (), quantities: Collection[str] = ()
    ) -> Accuracy:
        """The accuracy of `model` on all samples, or on those numbered in `only`.

        NaN matches NaN alone. Integer outputs count by agreement, unless they are `quantities`.
        """
        run, meter = runner(model, self._providers), ErrorMeter(quantities=quantities)
        for index in progress.track(sorted(only) or range(len(self.samples)), "Comparing"):
            wanted, got = self.outputs[index], _tensors(run(self.samples[index]))
            if missing := [name for name in wanted if name not in got]:
                raise ModelError(f"The result has lost the output '{missing[0]}'.")
            meter.add(*_without_shared_nans(wanted, got))
        return meter.result()


def worst_error(accuracy: Accuracy, slack: float = 1.0) -> float:
    """The worst of the error by output, the share of labels that differ and the error by column.

    The last, which judges each column and sample by its own size, is divided by `slack`.
    """
    labels = 1 - min(accuracy.label_agreement.values(), default=1.0)
    column = accuracy.worst_sample if accuracy.samples >= ENOUGH_SAMPLES else None
    return max(accuracy.error, labels, column.error / slack if column else 0.0)


def runner(model: ir.Model, providers: Sequence[str]) -> Run:
    """A function that runs `model` on samples whose floats may have another precision."""
    session = open_session(model, providers)
    types = {spec.name: spec.dtype for spec in input_specs(model)}

    def run(sample: Sample) -> Sample:
        with np.errstate(over="ignore"):
            feed = {
                name: array.astype(types.get(name, array.dtype)) for name, array in sample.items()
            }
        return session.run(feed)

    return run


def _random_samples(run: Run, specs: Sequence[TensorSpec]) -> Sequence[Sample]:
    """Samples in −1..1. While the model gives NaN, which shows no fault, more from other ranges."""
    drawn = random_samples(_runnable(run, specs), ENOUGH_SAMPLES)
    samples = list(drawn)
    for move in _INTO_DOMAINS:
        if not any(_nans(array).any() for array in _tensors(run(samples[-1])).values()):
            break
        samples += [
            {name: np.asarray(move(x)) if is_float(x.dtype) else x for name, x in sample.items()}
            for sample in drawn
        ]
    return samples


def _runnable(run: Run, specs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
    """The inputs, with a size for the unknown dimensions that the model accepts."""
    *earlier, last = dict.fromkeys(tuple(_sized(x, size) for x in specs) for size in _TRIAL_SIZES)
    for sized in earlier:
        try:
            run(random_samples(sized, 1)[0])
        except ModelError:
            continue
        return sized
    return last


def _sized(spec: TensorSpec, size: int) -> TensorSpec:
    inner = tuple(size if dim is None else dim for dim in spec.shape[1:])
    return replace(spec, shape=spec.shape[:1] + inner)


def _tensors(outputs: Mapping[str, object]) -> dict[str, Array]:
    """Outputs with each sequence laid out flat, and an absent optional as an empty tensor."""
    flat = {
        name: np.concatenate([np.ravel(item) for item in value]) if value else np.zeros(0)
        for name, value in outputs.items()
        if value is None or isinstance(value, list)
    }
    return {name: np.asarray(flat.get(name, value)) for name, value in outputs.items()}


def _nans(array: Array) -> Array:
    return np.isnan(array) if is_float(array.dtype) else np.zeros(array.shape, bool)


def _without_shared_nans(wanted: Sample, got: Sample) -> tuple[Sample, Sample]:
    wanted, got = dict(wanted), dict(got)
    for name, array in wanted.items():
        if array.shape == got[name].shape and (shared := _nans(array) & _nans(got[name])).any():
            wanted[name], got[name] = np.where(shared, 0, array), np.where(shared, 0, got[name])
    return wanted, got
