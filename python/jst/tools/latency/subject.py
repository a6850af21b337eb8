"""A float model made ready for Q/DQ: tidied, but with its own inputs, and calibrated."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from jst.autotune.options import AutotuneOptions
from jst.data.ranges import Range, collect_ranges
from jst.data.values import is_float
from jst.graph.io import load_model
from jst.graph.nodes import all_values
from jst.graph.normalize import normalize
from jst.graph.passes.base import run_passes
from jst.graph.passes.cleanup import ConstantsToInitializers, RemoveIdentities
from jst.graph.passes.norms import FoldBatchNorm
from jst.graph.passes.opset import UpgradeOpset
from jst.graph.passes.shapes import InferShapes
from jst.graph.runtime import Session, make_loadable, resolve_providers
from jst.tensors import Array, Sample
from jst.tools.latency.insert import FP8, INT7, INT8, UINT8, NumberFormat
from jst.tools.latency.points import may_be_quantized

_TYPES = {
    "float32": ir.DataType.FLOAT,
    "float16": ir.DataType.FLOAT16,
    "bfloat16": ir.DataType.BFLOAT16,
}
_PER_CHANNEL_OPSET, _FP8_AND_HALF_OPSET = 13, 19


@dataclass(frozen=True)
class Subject:
    """`ranges` covers the float tensors of `model`, and `timed` is the input of every timing."""

    original: ir.Model
    model: ir.Model
    ranges: dict[str, Range]
    timed: Sample
    formats: tuple[NumberFormat, NumberFormat]
    """Those of activations and of weights."""
    default: ir.DataType


def make_subject(
    original: ir.Model, samples: Sequence[Sample], options: AutotuneOptions
) -> Subject:
    """Tidy and calibrate a model."""
    default = _TYPES[options.default_dq_dtype]
    model = normalize(load_model(original))
    run_passes(model, [ConstantsToInitializers(), RemoveIdentities(), InferShapes()])
    types = {v.dtype or default for v in all_values(model.graph) if may_be_quantized(v)}
    plain = options.quant_type == "int8" and types <= {ir.DataType.FLOAT}
    opset = _PER_CHANNEL_OPSET if plain else _FP8_AND_HALF_OPSET
    model = run_passes(model, [UpgradeOpset(opset), InferShapes(), FoldBatchNorm()])
    make_loadable(model)
    ranges = _calibrate(model, samples, options.providers)
    return Subject(original, model, ranges, samples[0], _formats(options), default)


def _calibrate(
    model: ir.Model, samples: Sequence[Sample], providers: Sequence[str]
) -> dict[str, Range]:
    names = [value.name or "" for value in all_values(model.graph) if may_be_quantized(value)]
    session = Session(model, outputs=names, providers=providers)

    def floats(sample: Sample) -> dict[str, Array]:
        arrays = session.run(sample).items()
        return {name: x for name, x in arrays if hasattr(x, "dtype") and is_float(x.dtype)}

    ranges = collect_ranges(floats, samples)
    return {name: ranges[name] for name in names if name in ranges}


def _formats(options: AutotuneOptions) -> tuple[NumberFormat, NumberFormat]:
    """The CPU's fast kernels take unsigned activations; accelerators want no zero point."""
    if options.quant_type == "fp8":
        return FP8, FP8
    on_cpu = resolve_providers(options.providers)[0] == "CPUExecutionProvider"
    return (UINT8, INT7) if on_cpu else (INT8, INT8)
