"""Running a rewritten model beside the original."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from jst import progress
from jst.data.metrics import Accuracy, ErrorMeter
from jst.data.samples import random_samples
from jst.data.values import is_float
from jst.errors import ModelError
from jst.graph.io import input_specs
from jst.graph.reference import open_session
from jst.tensors import Array, Sample, TensorSpec

_log = logging.getLogger(__name__)

_RANDOM_SAMPLES = 4
_TRIAL_SIZES = (8, 64, 224, 1)


class Baseline:
    """A model's outputs on some samples, by default random ones, to compare others with."""

    def __init__(
        self,
        model: ir.Model,
        samples: Sequence[Sample] | None = None,
        *,
        providers: Sequence[str] = ("cpu",),
    ) -> None:
        run = runner(model, providers)
        self.samples = samples or _runnable_samples(run, input_specs(model))
        self.outputs = [
            _tensors(run(sample)) for sample in progress.track(self.samples, "Running the original")
        ]
        self._providers = providers
        if any(_nans(array).any() for outputs in self.outputs for array in outputs.values()):
            _log.warning("The original model gives NaN on this data; only NaN can match there.")

    def compare(self, model: ir.Model, *, limit: int | None = None) -> Accuracy:
        """The accuracy of `model` on the first `limit` samples, by default on all."""
        run, meter = runner(model, self._providers), ErrorMeter()
        for index in progress.track(range(len(self.samples))[:limit], "Comparing"):
            wanted, got = self.outputs[index], _tensors(run(self.samples[index]))
            if missing := [name for name in wanted if name not in got]:
                raise ModelError(f"The result has lost the output '{missing[0]}'.")
            meter.add(*_without_shared_nans(wanted, got))
        return meter.result()


def runner(model: ir.Model, providers: Sequence[str]) -> Callable[[Sample], Sample]:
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


def _runnable_samples(
    run: Callable[[Sample], object], specs: Sequence[TensorSpec]
) -> Sequence[Sample]:
    """Random samples, with a size for the unknown dimensions that the model accepts."""
    trials = dict.fromkeys(tuple(_sized(spec, size) for spec in specs) for size in _TRIAL_SIZES)
    *earlier, last = trials
    for sized in earlier:
        try:
            run(random_samples(sized, 1)[0])
        except ModelError:
            continue
        return random_samples(sized, _RANDOM_SAMPLES)
    return random_samples(last, _RANDOM_SAMPLES)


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
