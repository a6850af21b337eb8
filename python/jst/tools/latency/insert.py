"""Writing Q/DQ pairs, with calibrated scales, into a copy of the model."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir

from jst.autotune.options import AutotuneOptions
from jst.data.values import is_float
from jst.graph.constants import constant_of
from jst.graph.edit import Builder, UniqueNames, drop_if_unused
from jst.graph.io import load_model
from jst.graph.nodes import FLOATS, all_values, is_op, use_count
from jst.graph.normalize import normalize
from jst.graph.passes.base import run_passes
from jst.graph.passes.cleanup import ConstantsToInitializers, RemoveIdentities
from jst.graph.passes.norms import FoldBatchNorm
from jst.graph.passes.opset import UpgradeOpset
from jst.graph.passes.shapes import InferShapes
from jst.graph.runtime import Session, make_loadable, resolve_providers
from jst.graph.traits import PRODUCTS
from jst.tensors import Array, Sample
from jst.tools.latency.points import Edge, EligibleEdges, may_be_quantized, read
from jst.tools.ranges import Range, collect_ranges


@dataclass(frozen=True)
class NumberFormat:
    """A quantized type and its largest value. Only an unsigned one has a zero point."""

    dtype: type[np.generic]
    top: float


UINT8, INT8 = NumberFormat(np.uint8, 255), NumberFormat(np.int8, 127)
INT7 = NumberFormat(np.int8, 64)
"""For weights on a CPU, where without VNNI two full products overflow a 16-bit lane."""
FP8 = NumberFormat(ml_dtypes.float8_e4m3fn, 448)

_PER_CHANNEL_OPSET, _FP8_AND_HALF_OPSET = 13, 19

_Stored = tuple[Array, Array, int | None]


class Inserter:
    """Makes quantized copies of a float model. `model` is that one tidied, with its own inputs."""

    def __init__(
        self, original: ir.Model, samples: Sequence[Sample], options: AutotuneOptions
    ) -> None:
        self._original = original
        self._default = ir.DataType.from_numpy(np.dtype(options.default_dq_dtype))
        model = normalize(load_model(original))
        run_passes(
            model,
            [ConstantsToInitializers(), RemoveIdentities(), InferShapes()],
        )
        types = {v.dtype or self._default for v in all_values(model.graph) if may_be_quantized(v)}
        plain = options.quant_type == "int8" and types <= {ir.DataType.FLOAT}
        opset = _PER_CHANNEL_OPSET if plain else _FP8_AND_HALF_OPSET
        self.model = run_passes(model, [UpgradeOpset(opset), InferShapes(), FoldBatchNorm()])
        make_loadable(self.model)
        self._ranges = _calibrate(self.model, samples, options.providers)
        self.eligible = EligibleEdges(self._ranges)
        # The CPU's fast kernels take unsigned activations; accelerators want no zero point.
        on_cpu = resolve_providers(options.providers)[0] == "CPUExecutionProvider"
        integers = (UINT8, INT7) if on_cpu else (INT8, INT8)
        self._activations, self._weights = (FP8, FP8) if options.quant_type == "fp8" else integers
        self._stored: dict[tuple[str | None, int | None], _Stored] = {}

    def build(self, edges: Collection[Edge]) -> ir.Model:
        """The model with these edges quantized, and the weights of the products that they feed.

        With no edges it is the user's own.
        """
        if not edges:
            return self._original
        model = load_model(self.model)
        readers: dict[ir.Value, list[Edge]] = {}
        for original, node in zip(self.model.graph, list(model.graph), strict=True):
            slots = [slot for slot in range(len(node.inputs)) if Edge(original, slot) in edges]
            if slots and is_op(node, *PRODUCTS):
                self._quantize_weight(node)
                slots += [1] if self.eligible.can_quantize(original.inputs[1]) else []
            for edge in (Edge(node, slot) for slot in slots):
                readers.setdefault(read(edge), []).append(edge)
        for value, chosen in readers.items():
            shared = len(chosen) == use_count(value) - value.is_graph_output()
            for group in [chosen] if shared else [[edge] for edge in chosen]:
                self._insert_pair(value, group)
        UniqueNames()(model)
        return model

    def _insert_pair(self, value: ir.Value, edges: list[Edge]) -> None:
        seen, kind = self._ranges[value.name or ""], self._activations
        dtype = (value.dtype or self._default).numpy()
        low, high = (seen.low, seen.high) if kind is UINT8 else (0, seen.peak)
        scale = _scale(np.asarray(high - low), kind, dtype)
        zero = np.asarray(min(round(-low / float(scale)), kind.top)).astype(kind.dtype)
        b = Builder(edges[0].node, ahead=True, prefix=value.name)
        parameters = _parameters(b, scale, zero)
        restored = b.op("DequantizeLinear", b.op("QuantizeLinear", value, *parameters), *parameters)
        for node, slot in edges:
            node.replace_input_with(slot, restored)

    def _quantize_weight(self, node: ir.Node) -> None:
        """Store a constant weight quantized, with a scale for each output channel."""
        value, weights = node.inputs[1], constant_of(node.inputs[1])
        if value is None or weights is None or value.dtype not in FLOATS:
            return
        key = (value.name, _channel_axis(node, weights.ndim))
        if key not in self._stored:
            self._stored[key] = _quantized(weights, key[1], self._weights)
        stored, scale, axis = self._stored[key]
        b = Builder(node, ahead=True, prefix=value.name)
        levels = b.constant(stored, f"{value.name}/quantized")
        parameters = _parameters(b, scale, np.zeros(scale.shape, stored.dtype))
        node.replace_input_with(1, b.op("DequantizeLinear", levels, *parameters, axis=axis))
        drop_if_unused(value)


def _channel_axis(node: ir.Node, rank: int) -> int | None:
    if is_op(node, "Gemm"):
        return 0 if node.attributes.get_int("transB", 0) else 1
    if is_op(node, "MatMul"):
        return 1 if rank == 2 else None
    return 1 if is_op(node, "ConvTranspose") else 0


def _quantized(weights: Array, axis: int | None, kind: NumberFormat) -> _Stored:
    reals = np.nan_to_num(weights.astype(np.float32))
    others = tuple(each for each in range(reals.ndim) if each != axis)
    scale = _scale(np.abs(reals).max(others, keepdims=True, initial=0), kind, weights.dtype)
    units = np.clip(reals / scale.astype(np.float32), -kind.top, kind.top)
    stored = units if kind is FP8 else np.clip(_rounded(units), -kind.top, kind.top)
    return stored.astype(kind.dtype), scale.reshape(() if axis is None else -1), axis


def _rounded(units: Array) -> Array:
    """Whole numbers, such that each kernel of a convolution keeps its sum to within a half.

    Neighbouring pixels are alike, so it is the sum's error that shows. The weights that are
    nearest to a tie round the other way.
    """
    if units.ndim < 3 or not units.size:
        return np.asarray(np.rint(units))
    kernels = units.reshape(math.prod(units.shape[:2]), -1)
    nearest = np.rint(kernels)
    excess = np.rint((nearest - kernels).sum(axis=1, keepdims=True))
    ranks = (np.sign(excess) * (kernels - nearest)).argsort(axis=1).argsort(axis=1)
    return np.asarray(nearest - np.sign(excess) * (ranks < np.abs(excess))).reshape(units.shape)


def _scale(span: Array, kind: NumberFormat, dtype: np.dtype[np.generic]) -> Array:
    scale = np.where(span > 0, span / kind.top, 1 / kind.top)
    least = np.finfo(np.float16 if dtype == np.float16 else np.float32).tiny
    return np.asarray(np.maximum(scale, float(least))).astype(dtype)


def _parameters(b: Builder, scale: Array, zero: Array) -> list[ir.Value]:
    return [b.constant(scale, f"{b.prefix}/scale"), b.constant(zero, f"{b.prefix}/zero_point")]


def _calibrate(
    model: ir.Model, samples: Sequence[Sample], providers: Sequence[str]
) -> dict[str, Range]:
    names = [value.name or "" for value in all_values(model.graph) if may_be_quantized(value)]
    session = Session(model, outputs=names, providers=providers)

    def floats(sample: Sample) -> dict[str, Array]:
        arrays = session.run(sample).items()
        return {name: x for name, x in arrays if hasattr(x, "dtype") and is_float(x.dtype)}

    ranges = collect_ranges(floats, samples)
    return {name: _in_whole_bits(ranges[name]) for name in names if name in ranges}


def _in_whole_bits(seen: Range) -> Range:
    """A range with each end moved out to a power of two.

    The scales are in the written model, and exact ones would give away the data's extreme values.
    It also leaves room for new inputs, which would saturate.
    """
    ends = np.array([min(seen.low, 0), max(seen.high, 0)])
    with np.errstate(divide="ignore"):
        low, high = np.sign(ends) * 2 ** np.ceil(np.log2(np.abs(ends)))
    return Range(float(low), float(high), seen.shape)
