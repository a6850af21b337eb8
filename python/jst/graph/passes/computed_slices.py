"""The shape of a Slice whose ends are computed, such as `x[start : start + 4]`."""

import numpy as np
import onnx_ir as ir

from jst.graph.constants import constant_of
from jst.graph.edit import Builder
from jst.graph.nodes import input_at, is_op, made_by, required_input, static_shape
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.fold import IN_NUMPY
from jst.tensors import Array


class SettleSlices(NodePass):
    """Split such a Slice by axis, and give each part the length that its ends keep between them.

    The length is found by trying two inputs. Whoever computes the Slice must check it.
    """

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "Slice") or all(constant_of(v) is not None for v in node.inputs[1:3]):
            return False
        shapes = [static_shape(value) for value in node.inputs if value is not None]
        given = [value for value in node.inputs[3:] if value is not None]
        if shapes[0] is None or None in shapes or any(constant_of(v) is None for v in given):
            return False
        starts, ends = _tried(node)
        count = starts.shape[1]
        axes = _parameter(node, 3, list(range(count)))
        steps = _parameter(node, 4, [1] * count)
        fixed = (starts[0] == starts[1]) & (ends[0] == ends[1])
        distances = ends - starts
        if (distances[0] != distances[1]).any():
            raise LeftAlone("the distance between its ends depends on the input")
        if count == 1:
            shape = list(shapes[0])
            shape[axes[0]] = len(range(0, distances[0, 0], steps[0]))
            node.outputs[0].shape = ir.Shape(shape) if 0 not in shape else None
            return False
        builder, x = Builder(node), node.inputs[0]
        for i in range(count):
            if fixed[i]:
                bounds = [builder.value(each[0, [i]]) for each in (starts, ends)]
            else:
                bounds = [_element(builder, required_input(node, each), i) for each in (1, 2)]
            x = builder.op("Slice", x, *bounds, [axes[i]], [steps[i]])
        builder.replace(x)
        return True


def _parameter(node: ir.Node, index: int, default: list[int]) -> list[int]:
    given = constant_of(input_at(node, index))
    return default if given is None else list(given.tolist())


def _element(builder: Builder, vector: ir.Value, index: int) -> ir.Value:
    """One entry as an int64 vector, from before any Concat: its neighbours may be enormous."""
    if producer := made_by(vector, "Concat"):
        for part in producer.inputs:
            (length,) = static_shape(part) or (0,)
            if part is not None and index < length:
                return _element(builder, part, index)
            index -= length
    return builder.op("Cast", builder.op("Gather", vector, [index]), to=int(ir.DataType.INT64))


def _tried(node: ir.Node) -> tuple[Array, Array]:
    """The starts and the ends, with a row for each of two random choices of what they come from."""
    random = np.random.default_rng(0)

    def value_of(value: ir.Value, known: dict[ir.Value, Array]) -> Array:
        if value not in known:
            producer, constant = value.producer(), constant_of(value)
            if constant is not None:
                known[value] = constant
            elif producer is not None and _is_followed(producer):
                operands = [value_of(each, known) for each in producer.inputs if each]
                rule = IN_NUMPY.get(producer.op_type)  # none for a Cast, which changes nothing
                known[value] = np.asarray(rule(producer, *operands)) if rule else operands[0]
            else:
                known[value] = random.integers(2**20, size=static_shape(value) or ())
        return known[value]

    trials: list[dict[ir.Value, Array]] = [{}, {}]
    starts, ends = (
        np.array([value_of(required_input(node, index), known) for known in trials], np.int64)
        for index in (1, 2)
    )
    return starts, ends


def _is_followed(node: ir.Node) -> bool:
    looks_up = is_op(node, "Gather") and constant_of(node.inputs[1]) is None
    shaped = all(static_shape(value) is not None for value in (*node.inputs, *node.outputs))
    return is_op(node, "Cast", *IN_NUMPY) and shaped and not looks_up
