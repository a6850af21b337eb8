"""A static check of a model against the documented limits of the DLA. Nothing here runs on one."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from jst.graph.constants import tensor_of
from jst.graph.nodes import is_op, made_by, static_shape
from jst.graph.traits import VIEWS
from jst.tools.surgery.options import Target
from jst.tools.surgery.rewrite import RANK, is_stored

_T = ir.DataType
_TYPES = (_T.FLOAT, _T.FLOAT16, _T.INT8, _T.UINT8)  # The builder runs FP32 layers in fp16.
_COMPARISONS = ("Equal", "Greater", "Less")
_MOST_BATCH, _MOST_LENGTH = 4096, 8192
_CONV_LIMITS = {"kernel": 32, "stride": 8, "padding": 31, "dilation": 32}
_POOL_LIMITS = {"kernel": 8, "stride": 16, "padding": 7, "dilation": 1}
_DECONV_LIMITS = {"kernel": 32, "stride": 32}
_DECONV_STRIPS = ([1, 64], [1, 96], [1, 128])
"""The larger kernels and strides that a deconvolution may have, in either order."""

Check = Callable[[ir.Node, str], Iterator[str]]


@dataclass(frozen=True)
class Violation:
    """A node that the DLA cannot run, and every limit that it breaks."""

    node: str
    op_type: str
    reasons: tuple[str, ...]


def find_violations(model: ir.Model, target: str = Target.ORIN) -> list[Violation]:
    """The nodes that break a limit, in order. Shapes must have been inferred."""
    found = []
    for node in model.graph:
        check = _CHECKS.get(node.op_type, _undocumented) if node.domain == "" else _undocumented
        if reasons := tuple(dict.fromkeys([*check(node, target), *_tensors(node, target)])):
            found.append(Violation(node.name or "", node.op_type, reasons))
    return found


def _tensors(node: ir.Node, target: str) -> Iterator[str]:
    """The limits on every tensor that is computed at run time."""
    most_batch = 1 if target == Target.WINDOWS else _MOST_BATCH
    for value in (*node.inputs, *node.outputs):
        if value is None or not value.name or is_stored(value):
            continue
        compared = made_by(value, *_COMPARISONS) is not None
        if value.dtype is not None and value.dtype not in _TYPES and not compared:
            yield f"it has a tensor of type {value.dtype.name.lower()}"
        shape = static_shape(value)
        if shape is None:
            yield "it has a shape that is not static"
        elif is_op(node, *VIEWS) and (value.is_graph_input() or value.is_graph_output()):
            continue  # The caller's buffer, which is only read in another shape.
        elif len(shape) != RANK:
            yield f"it has a tensor of rank {len(shape)}"
        elif shape[0] > most_batch:
            yield f"its batch is {shape[0]}, over {most_batch}"
        elif max(shape[1:]) > _MOST_LENGTH:
            yield f"it has a dimension of {max(shape[1:])}, over {_MOST_LENGTH}"


def _breaks(*reasons: str) -> Check:
    return lambda node, target: iter(reasons)


_supported, _undocumented = _breaks(), _breaks("the DLA has no such layer")


def _weights(node: ir.Node, target: str) -> Iterator[str]:
    if not is_stored(node.inputs[1]):
        yield "its weights are not constant"


def _window(node: ir.Node, kernel: Sequence[int]) -> dict[str, Sequence[int]]:
    """The sizes of a sliding window along each axis; its padding has the starts, then the ends."""
    get, ones = node.attributes.get_ints, [1] * len(kernel)
    strides, dilations, pads = get("strides", ones), get("dilations", ones), get("pads", ())
    shape = static_shape(node.inputs[0])
    if shape and node.attributes.get_string("auto_pad", "").startswith("SAME"):
        axes = zip(shape[2:], kernel, strides, dilations, strict=False)
        totals = [max(0, (k - 1) * d - (n - 1) % s) for n, k, s, d in axes]
        pads = [total - total // 2 for total in totals]
    return {"kernel": kernel, "stride": strides, "padding": pads, "dilation": dilations}


def _within(window: Mapping[str, Sequence[int]], limits: Mapping[str, int]) -> Iterator[str]:
    if len(window["kernel"]) != 2:
        yield "it is not 2D"
    for name, most in limits.items():
        if (size := max(window[name], default=0)) > most:
            yield f"its {name} is {size}, over {most}"


def _kernel(node: ir.Node) -> Sequence[int]:
    return (static_shape(node.inputs[1]) or ())[2:]


def _conv(node: ir.Node, target: str) -> Iterator[str]:
    yield from _weights(node, target)
    window = _window(node, _kernel(node))
    yield from _within(window, _CONV_LIMITS)
    if any(pad >= size for pad, size in zip(window["padding"], itertools.cycle(window["kernel"]))):
        yield "its padding is not less than its kernel"


def _pool(node: ir.Node, target: str) -> Iterator[str]:
    """A global pool's kernel is its whole input."""
    whole = (static_shape(node.inputs[0]) or ())[2:]
    yield from _within(_window(node, node.attributes.get_ints("kernel_shape", whole)), _POOL_LIMITS)


def _deconv(node: ir.Node, target: str) -> Iterator[str]:
    yield from _weights(node, target)
    window = _window(node, _kernel(node))
    limits = {
        k: most for k, most in _DECONV_LIMITS.items() if sorted(window[k]) not in _DECONV_STRIPS
    }
    yield from _within(window, limits)
    get = node.attributes.get_ints
    same = node.attributes.get_string("auto_pad", "").startswith("SAME")
    if same or any(get("pads", ())) or any(get("output_padding", ())) or get("output_shape"):
        yield "it has padding"
    if node.attributes.get_int("group", 1) != 1:
        yield "it has groups"
    if any(step != 1 for step in get("dilations", ())):
        yield "it has dilation"


def _batch_norm(node: ir.Node, target: str) -> Iterator[str]:
    if not all(map(is_stored, node.inputs[1:])) or node.attributes.get_int("training_mode"):
        yield "its statistics are not constant"


def _comparison(node: ir.Node, target: str) -> Iterator[str]:
    sources = [(made_by(v, "DequantizeLinear"), v) for v in node.inputs if tensor_of(v) is None]
    operands = [value if dq is None else dq.inputs[0] for dq, value in sources]
    if any(value is not None and value.dtype != _T.INT8 for value in operands):
        yield "comparisons run in int8 only"
    result = node.outputs[0]
    if result.is_graph_output() or not all(is_op(n, "Cast") for n in result.consumers()):
        yield "its result is not cast at once"


def _concat(node: ir.Node, target: str) -> Iterator[str]:
    if node.attributes.get_int("axis") not in (1, 1 - len(node.outputs[0].shape or ())):
        yield "it does not join along the channels"


def _lrn(node: ir.Node, target: str) -> Iterator[str]:
    if (size := node.attributes.get_int("size")) not in (3, 5, 7, 9):
        yield f"its window is {size}, not 3, 5, 7 or 9"


def _orin_only(node: ir.Node, target: str) -> Iterator[str]:
    if target != Target.ORIN:
        yield "only Orin has this layer"


def _at_boundary(node: ir.Node, target: str) -> Iterator[str]:
    if not any(
        v and (v.is_graph_input() or v.is_graph_output()) for v in (*node.inputs, *node.outputs)
    ):
        yield "it is not at the model's boundary"


_FAMILIES: dict[Check, str] = {
    _supported: """Relu Sigmoid Tanh Clip LeakyRelu PRelu Abs Cos Add Sum Sub Mul Max Min Resize
        Slice Reshape Flatten Transpose Identity Cast QuantizeLinear DequantizeLinear Constant""",
    _pool: "MaxPool AveragePool GlobalMaxPool GlobalAveragePool",
    _batch_norm: "BatchNormalization",
    _conv: "Conv",
    _deconv: "ConvTranspose",
    _weights: "MatMul Gemm",
    _comparison: " ".join(_COMPARISONS),
    _concat: "Concat",
    _lrn: "LRN",
    _orin_only: "Softmax ReduceMax",
    _at_boundary: "Squeeze Unsqueeze",
    _breaks("it is supported with restrictions only"): "Div Pow",
    _breaks("Max is the only supported reduction"): "ReduceSum ReduceMean ReduceMin ReduceProd",
    _breaks("it needs rewriting"): """And DepthToSpace Gather GRU Neg Not Or ScatterElements
        SpaceToDepth Where Xor""",
}
_CHECKS = {op_type: check for check, op_types in _FAMILIES.items() for op_type in op_types.split()}
