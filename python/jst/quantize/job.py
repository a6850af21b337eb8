"""A model made ready for planning: prepared, lowered, rewritten and calibrated."""

import difflib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from jst import progress
from jst.data.fixed import fixed_values
from jst.data.samples import DataSource, Samples, random_samples, read_samples
from jst.errors import DataError, ModelError
from jst.graph.io import ModelSource, input_specs, load_model
from jst.graph.traits import reduction_depth
from jst.int64.graph import Graph
from jst.quantize.bands import measure_bands
from jst.quantize.calibration import calibrate, range_of, trace_real
from jst.quantize.lowering import lower
from jst.quantize.lowering.tracing import may_handle_missing
from jst.quantize.measure import Reference, float_session
from jst.quantize.optimize.columns import observe_columns
from jst.quantize.optimize.equalize import equalize
from jst.quantize.optimize.fuse import fuse_tables
from jst.quantize.optimize.rewrite import simplify
from jst.quantize.options import QuantizeOptions
from jst.quantize.planning.search import with_column_scales
from jst.quantize.planning.study import Study
from jst.quantize.prepared import prepare_for_lowering, with_constants
from jst.tensors import Array, Sample, Shape, TensorSpec

_log = logging.getLogger(__name__)
_BAND_SAMPLES = 8


@dataclass(frozen=True)
class Job:
    """The float model, its calibration samples (perhaps none), and the study made of them."""

    model: ir.Model
    samples: Sequence[Sample]
    study: Study
    channel_factors: Mapping[str, list[float]]
    prepared: ir.Model
    """The model as it was lowered: its nodes' names are the study's layers."""

    @cached_property
    def reference(self) -> Reference:
        """Runs the float model."""
        try:
            return float_session(self.model, self.study.options.cut_at).run
        except ModelError as error:
            _log.warning("%s The error is measured against jst's own float64 run.", error.message)
            return self._in_float64

    def annotated(self, graph: Graph, **notes: Any) -> Graph:
        """The graph with a record of how it was made."""
        options = self.study.options
        common = {
            "already_quantized": self.study.graph.quantized,
            "calibration_samples": len(self.samples),
            "channel_factors": self.channel_factors,
            "headroom": options.headroom,
            "tolerance": options.tolerance,
        }
        held = {x.source: x.factors for x in self.study.graph.values() if x.source}
        if factors := {name: x.tolist() for name, x in held.items() if x is not None}:
            common["column_factors"] = factors
        samples = self.samples or random_samples(list(self.study.graph.inputs), _BAND_SAMPLES)
        bands = measure_bands(self.study.graph, graph, samples)
        return replace(graph, notes=common | notes | ({"bands": bands} if bands else {}))

    def _in_float64(self, sample: Sample) -> dict[str, Array]:
        graph = self.study.graph
        wanted = set(graph.outputs.values())
        arrays = {
            x: array if x.factors is None else array / x.factors
            for x, array in trace_real(graph, sample)
            if x in wanted
        }
        return {
            spec.name: self._typed(spec, arrays[x] if x.constant is None else x.constant)
            for spec, x in graph.outputs.items()
        }

    def _typed(self, spec: TensorSpec, array: Array) -> Array:
        words = self.study.graph.words.get(spec.name)
        return np.array(words)[array.astype(int)] if words else array.astype(spec.dtype)


def start_job(source: ModelSource, data: DataSource | None, options: QuantizeOptions) -> Job:
    """Do all that comes before the choice of scales."""
    model = load_model(source)
    samples: Sequence[Sample] = ()
    shapes = dict(options.input_shapes)
    fixed = fixed_values(options.fix_inputs, input_specs(model)) if options.fix_inputs else {}
    if data is not None:
        common: dict[str, Any] = {"fixed": fixed, "missing": may_handle_missing(model)}
        specs = [replace(x, **common) for x in input_specs(model, shapes) if x.name not in fixed]
        samples = read_samples(data, specs)
        shapes = {**_common_shapes(samples), **shapes}
    model, fixed, shapes = with_constants(model, fixed, shapes)
    with progress.stage("Preparing the model"):
        prepared = prepare_for_lowering(model, shapes, options.cut_at)
        graph = lower(prepared)
    inputs = {replace(spec, fixed=fixed): x for spec, x in graph.inputs.items()}
    if isinstance(samples, Samples):
        inputs = {samples.describe(spec): x for spec, x in inputs.items()}
    graph = replace(graph, inputs=inputs)
    _check_names(options.no_rescale, {value.layer for value in graph.values()})
    depths = {node.name or "": reduction_depth(node) or 1 for node in prepared.graph}
    calibrated = bool(samples) and options.scale_exponent is None
    simplify(graph, calibrated=calibrated)
    if not calibrated or graph.quantized:
        ranges = calibrate(graph, samples)
        fuse_tables(graph, ranges)
        return Job(model, samples, Study(graph, ranges, options, depths), {}, prepared)
    factors = equalize(graph, samples)
    columns = observe_columns(graph, samples)
    ranges = {x: range_of(x, seen.low, seen.high) for x, seen in columns.items()}
    fuse_tables(graph, ranges)
    study = with_column_scales(Study(graph, ranges, options, depths), columns, samples)
    return Job(model, samples, study, factors, prepared)


def _common_shapes(samples: Sequence[Sample]) -> dict[str, Shape]:
    shapes = {name: array.shape for name, array in samples[0].items()}
    for index, sample in enumerate(samples):
        for name, array in sample.items():
            if array.shape != shapes[name]:
                raise DataError(
                    f"Input '{name}' has shape {array.shape} in sample {index}, "
                    f"but {shapes[name]} in the first.",
                    "A circuit has one fixed shape: pad or crop the samples to it.",
                )
    return shapes


def _check_names(nodes: Sequence[str], known: set[str]) -> None:
    for name in nodes:
        if name not in known:
            close = " or ".join(map(repr, difflib.get_close_matches(name, known)))
            raise ModelError(
                f"--no-rescale names '{name}', which is not a computing node of the model.",
                f"Did you mean {close}?" if close else "Give the name of a node.",
            )
