"""If with a constant condition, and Loop and Scan with a fixed count, as straight-line code."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from jst.graph import limits
from jst.graph.constants import constant_of
from jst.graph.edit import Builder, drop_if_unused
from jst.graph.nodes import describe, input_at, is_op, is_random, static_shape, subgraphs, use_count
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.trip_count import trip_count
from jst.graph.splice import splice

_Values = Sequence[ir.Value | None]


class InlineBranches(NodePass):
    """Replace an If whose condition is constant with the branch that it takes."""

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "If"):
            return False
        condition = constant_of(node.inputs[0])
        if condition is None:
            raise LeftAlone("its condition depends on the input (fix a setting with --fix-input)")
        branch = node.attributes["then_branch" if condition.item() else "else_branch"].as_graph()
        builder = Builder(node)
        builder.replace(*splice(builder, branch))
        return True


class UnrollLoops(NodePass):
    """Unroll Loop and Scan, at opset 13 or later. Counts come from a `Sweep` with folding."""

    def rewrite(self, node: ir.Node) -> bool:
        if not is_op(node, "Loop", "Scan"):
            return False
        if self.model.opset_imports[""] < 13:
            raise LeftAlone("unrolling it needs opset 13 or later")
        body = node.attributes["body"].as_graph()
        if _hoist(node, body):
            return True
        if node.op_type == "Loop":
            _unroll_loop(node, body, trip_count(node, self.model))
        else:
            _unroll_scan(node, body)
        return True


def _hoist(loop: ir.Node, body: ir.Graph) -> bool:
    """Move what every step shares ahead of the loop, which is then visited again."""
    builder, moved = Builder(loop), False
    for name, value in list(body.initializers.items()):
        if value.const_value is not None and not (
            value.is_graph_output() or value.is_graph_input()
        ):
            value.replace_all_uses_with(builder.constant(value.const_value, name))
            drop_if_unused(value)
    for node in body:
        stays = is_random(node) or subgraphs(node) or any(v.is_graph_output() for v in node.outputs)
        if not stays and all(value is None or value.graph is not body for value in node.inputs):
            body.remove(node)
            builder.add(node)
            moved = True
    if moved:
        builder.graph.remove(loop)
        builder.add(loop)
    return moved


def _check_size(node: ir.Node, body: ir.Graph, count: int) -> None:
    subject = f"Unrolling {describe(node)} would take"
    limits.STEPS.check(count, subject)
    limits.NODES.check(count * _unrolled_size(body), subject)


def _unrolled_size(graph: ir.Graph) -> int:
    """The nodes of a graph once its plainly counted loops are unrolled."""
    size = len(graph)
    for node in graph:
        most = constant_of(input_at(node, 0)) if is_op(node, "Loop") else None
        count = most.item() if most is not None and most.item() <= limits.STEPS.most else 1
        size += max(count, 0) * max(map(_unrolled_size, subgraphs(node)), default=0)
    return size


def _unroll_loop(node: ir.Node, body: ir.Graph, count: int) -> None:
    _check_size(node, body, count)
    builder, state = Builder(node), list(node.inputs[2:])
    if count == 0 and any(map(use_count, node.outputs[len(state) :])):
        raise LeftAlone("it never runs, so its stacked outputs have no shape")
    steps: list[_Values] = []
    # Exporters declare the counter and the condition as scalars or with shape [1].
    counter_shape, flag_shape = (static_shape(value) or () for value in body.inputs[:2])
    for step in range(count):
        builder.prefix = f"{node.name}/step{step}"
        counter = builder.constant(np.full(counter_shape, step, np.int64))
        results = splice(
            builder, body, [counter, builder.constant(np.full(flag_shape, True)), *state]
        )
        state = results[1 : 1 + len(state)]
        steps.append(results[1 + len(state) :])
    builder.prefix = node.name or node.op_type
    builder.replace(*state, *(builder.stack(pieces, 0) for pieces in zip(*steps, strict=True)))


def _unroll_scan(node: ir.Node, body: ir.Graph) -> None:
    carried = len(node.inputs) - node.attributes["num_scan_inputs"].as_int()
    state, scanned = list(node.inputs[:carried]), node.inputs[carried:]
    reads = list(zip(scanned, *_axes_and_directions(node, "input", len(scanned)), strict=True))
    lengths = {shape[axis] if (shape := static_shape(value)) else 0 for value, axis, _ in reads}
    count = lengths.pop()
    if lengths or not count:
        raise LeftAlone("its inputs have no single, static length, so it cannot be unrolled")
    _check_size(node, body, count)
    builder = Builder(node)
    steps: list[_Values] = []
    for step in range(count):
        builder.prefix = f"{node.name}/step{step}"
        items = [
            builder.op("Gather", value, count - 1 - step if backward else step, axis=axis)
            for value, axis, backward in reads
        ]
        results = splice(builder, body, [*state, *items])
        state = results[:carried]
        steps.append(results[carried:])
    builder.prefix = node.name or node.op_type
    writes = zip(
        zip(*steps, strict=True), *_axes_and_directions(node, "output", len(steps[0])), strict=True
    )
    stacked = [
        builder.stack(pieces[::-1] if back else pieces, axis) for pieces, axis, back in writes
    ]
    builder.replace(*state, *stacked)


def _axes_and_directions(
    node: ir.Node, side: str, count: int
) -> tuple[Sequence[int], Sequence[int]]:
    get = node.attributes.get_ints
    return get(f"scan_{side}_axes", [0] * count), get(f"scan_{side}_directions", [0] * count)
