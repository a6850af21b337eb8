"""QuantizeLinear and DequantizeLinear: removed, folded, or made rank 4."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.nodes import input_at, is_op, made_by, required_input, use_count
from jst.graph.passes.base import LeftAlone
from jst.graph.passes.fold import FoldConstants
from jst.tensors import Array
from jst.tools.surgery.matmul import becomes_conv
from jst.tools.surgery.options import QdqClip, SurgeryOptions
from jst.tools.surgery.rewrite import (
    RANK,
    Frame,
    Results,
    Rewrite,
    Writer,
    arrange_quantizer,
    dtype_of,
    quantized_axis,
    rank_of,
    rewrites,
    stored_dequantize,
)

_BOUNDED = {"Tanh": (-1.0, 1.0), "Sigmoid": (0.0, 1.0), "Softmax": (0.0, 1.0)}

_Limits = tuple[Array | float, Array | float]


class RemoveQdq(Rewrite):
    """Bypass Q→DQ pairs of the given types, at most `chain_limit` in a row.

    This drops the pair's rounding, which the check of the result measures. Samples seldom reach
    its saturation, so by default a Clip keeps that, unless the source is known to stay in range.
    """

    op_types = ("DequantizeLinear",)

    def __init__(self, options: SurgeryOptions) -> None:
        self.types = [ir.DataType[name.upper()] for name in options.qdq_types]
        self.chain_limit, self.clip = options.qdq_chain_limit, options.qdq_clip

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        self._place: dict[ir.Node | None, int] = {}
        self._clipped: dict[ir.Value, _Limits] = {}
        for node in model.graph.all_nodes():
            if is_op(node, "DequantizeLinear") and (q := made_by(node.inputs[0], "QuantizeLinear")):
                removable = q.outputs[0].dtype in self.types and _is_round_trip(q, node)
                before = self._place.get(required_input(q, 0).producer(), 0)
                self._place[node] = before + 1 if removable else 0

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        quantize = made_by(node.inputs[0], "QuantizeLinear")
        if quantize is None or not 0 < self._place[node] <= self.chain_limit:
            return None
        source, dtype = required_input(quantize, 0), dtype_of(node.outputs[0])
        if not self._keeps_clip(quantize, source):
            return [write.cast(source, dtype)]
        low, high = _limits(quantize)
        least, most = self._known_limits(source)
        result = write.cast(source, dtype)
        if np.any(least < low) or np.any(most > high):
            with np.errstate(over="ignore"):
                ends = [write.constant(end.astype(dtype.numpy())) for end in (low, high)]
            if low.ndim:  # Clip takes scalars only.
                return [write.op("Min", write.op("Max", result, ends[0]), ends[1])]
            result = write.op("Clip", result, *ends)
            self._clipped[result] = low, high
        return [result]

    def _known_limits(self, value: ir.Value) -> _Limits:
        if node := made_by(value, *_BOUNDED):
            return _BOUNDED[node.op_type]
        return self._clipped.get(value, (-np.inf, np.inf))

    def _keeps_clip(self, quantize: ir.Node, source: ir.Value) -> bool:
        if self.clip == QdqClip.ALL or (self.clip == QdqClip.INPUTS and source.is_graph_input()):
            return True
        # Quantizers delete a Relu before a pair that cannot go below zero.
        zero, dtype = _zero_point(quantize), dtype_of(quantize.outputs[0])
        one_sided = zero is not None and np.isin(zero, [int(dtype.min), int(dtype.max)]).any()
        return bool(one_sided) and not made_by(source, "Relu", "Sigmoid", "Softmax")


def _zero_point(node: ir.Node) -> Array | None:
    data = np.zeros(()) if input_at(node, 2) is None else constant_of(node.inputs[2])
    return None if data is None else data.astype(np.float64)


def _is_round_trip(quantize: ir.Node, dequantize: ir.Node) -> bool:
    """Whether both nodes have the same scales and zero points, along the same axis."""
    for index, read in ((1, lambda node: constant_of(node.inputs[1])), (2, _zero_point)):
        if input_at(quantize, index) is not input_at(dequantize, index):
            a, b = read(quantize), read(dequantize)
            if a is None or b is None or (a.size not in (1, b.size) and b.size != 1):
                return False
            if (a.ravel() != b.ravel()).any():
                return False
    try:
        first, second = (
            (quantized_axis(node), node.attributes.get_int("block_size", 0))
            for node in (quantize, dequantize)
        )
    except LeftAlone:
        return False
    return first == second


def _limits(quantize: ir.Node) -> tuple[Array, Array]:
    """The least and greatest result of a pair, in a shape that broadcasts with it."""
    scale, zero = constant_of(quantize.inputs[1]), _zero_point(quantize)
    if scale is None or zero is None or quantize.attributes.get_int("block_size"):
        raise LeftAlone("its range is not constant along each channel, as a Clip needs")
    dtype, axis = dtype_of(quantize.outputs[0]), quantized_axis(quantize)
    shape = [] if axis is None else [-1, *[1] * (rank_of(required_input(quantize, 0)) - axis - 1)]
    ends = np.sort([(end - zero) * scale.astype(np.float64) for end in (dtype.min, dtype.max)], 0)
    return np.reshape(ends[0], shape), np.reshape(ends[1], shape)


class FoldDequantize(FoldConstants):
    """Store DQ(initializer) as floats, unless a layer can use the quantized weights as they are.

    What is then constant, such as a Transpose of the weights, is folded with it.
    """

    def __init__(self) -> None:
        super().__init__(keep=_is_quantized_weight)

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        self._reached: set[ir.Node] = set()

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "DequantizeLinear") and node not in self._reached:
            return False
        readers = [reader for value in node.outputs for reader in value.consumers()]
        folded = super().rewrite(node)
        self._reached.update(readers if folded else ())
        return folded


def _is_quantized_weight(node: ir.Node) -> bool:
    dtype = required_input(node, 0).dtype if is_op(node, "DequantizeLinear") else None
    bits = 0 if dtype is None else dtype.bitwidth
    return any(
        (bits in (4, 8) and (is_op(reader, "Conv") or becomes_conv(reader)))
        or (bits == 8 and is_op(reader, "ConvTranspose"))
        for reader, index in node.outputs[0].uses()
        if index == 1
    )


@rewrites("QuantizeLinear", "DequantizeLinear")
def qdq_to_4d(write: Writer, node: ir.Node) -> Results:
    """Run each Q and DQ on rank 4, its axis shifted. A convolution's own weights stay."""
    data = required_input(node, 0)
    if rank_of(data) == RANK or _only_parameters(node.outputs[0]):
        return None
    axis = quantized_axis(node)
    frame = Frame.around(data, named=() if axis is None else (axis,))
    return [frame.leave(write, arrange_quantizer(write, node, frame.axes))]


def _only_parameters(value: ir.Value) -> bool:
    if stored_dequantize(value) is None:
        return False
    uses = [is_op(reader, "Conv", "ConvTranspose") and index > 0 for reader, index in value.uses()]
    return sum(uses) == use_count(value)
