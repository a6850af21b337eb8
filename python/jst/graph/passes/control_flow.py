"""Branches, loops and sequences that the input has no say in, as straight-line code."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from jst.graph import limits
from jst.graph.constants import constant_of
from jst.graph.edit import Builder, drop_if_unused, splice
from jst.graph.nodes import (
    describe,
    input_at,
    is_op,
    is_random,
    made_by,
    required_input,
    static_shape,
    subgraphs,
    use_count,
)
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.shapes import run_alone
from jst.tensors import Array

_Values = Sequence[ir.Value | None]

_VARIES = "the number of its steps depends on the input"
_Items = list[ir.Value | None]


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


def trip_count(loop: ir.Node, model: ir.Model) -> int:
    """The number of steps; `LeftAlone` if the model's input has a say in it."""
    body = loop.attributes["body"].as_graph()
    most = None if input_at(loop, 0) is None else _known(loop.inputs[0]).item()
    updates = dict(zip(body.inputs[1:], body.outputs, strict=False))
    starts = dict(zip(body.inputs[1:], loop.inputs[1:], strict=False))
    needed = _deciders(body, updates)
    nodes = [node for node in body if needed.intersection(node.outputs)]
    counter, flag = body.inputs[:2]
    state = {v: _known(starts[v]) for v in updates if v in needed and v is not flag}
    state[flag] = np.array(True) if starts.get(flag) is None else _known(starts[flag])
    step = 0
    while state[flag].item() and (most is None or step < most):
        if step == limits.STEPS.most:
            limits.STEPS.check(step + 1, f"Unrolling {describe(loop)} would take at least")
        values = {**state, counter: np.full(static_shape(counter) or (), step, np.int64)}
        for node in nodes:
            values.update(zip(node.outputs, _compute(node, values, model), strict=True))
        state = {value: _known(updates[value], values) for value in state}
        step += 1
    return step


def _compute(node: ir.Node, values: dict[ir.Value, Array], model: ir.Model) -> list[Array]:
    if is_op(node, "Identity"):
        return [_known(node.inputs[0], values)]
    return run_alone(node, model, [None if v is None else _known(v, values) for v in node.inputs])


def _known(value: ir.Value | None, computed: dict[ir.Value, Array] | None = None) -> Array:
    array = computed[value] if computed and value in computed else constant_of(value)
    if array is None:
        raise LeftAlone(_VARIES)
    return array


def _deciders(body: ir.Graph, updates: dict[ir.Value, ir.Value]) -> set[ir.Value]:
    """The values that the condition depends on, in this step or through earlier ones."""
    needed: set[ir.Value] = set()
    pending = [body.outputs[0]]
    while pending:
        value = pending.pop()
        if value in needed or value.graph is not body:
            continue
        needed.add(value)
        node = value.producer()
        if value in updates:
            pending.append(updates[value])
        elif node is not None:
            if is_random(node) or subgraphs(node):
                raise LeftAlone(_VARIES)
            pending += (source for source in node.inputs if source is not None)
    return needed


class ResolveSequences(NodePass):
    """Read straight from the tensors that a sequence was made of, which leaves it dead."""

    def rewrite(self, node: ir.Node) -> bool:
        builder = Builder(node)
        result: ir.Value | None
        if is_op(node, "SplitToSequence"):
            result = builder.op("SequenceConstruct", *_split(builder))
        elif is_op(node, "SequenceAt"):
            result = _items(node.inputs[0])[_position(node.inputs[1])]
        elif is_op(node, "SequenceLength"):
            result = builder.value(len(_items(node.inputs[0])))
        elif is_op(node, "ConcatFromSequence"):
            items, axis = _items(node.inputs[0]), node.attributes["axis"].as_int()
            stacks = node.attributes.get_int("new_axis", 0)
            result = (
                builder.stack(items, axis) if stacks else builder.op("Concat", *items, axis=axis)
            )
        else:
            return False
        builder.replace(result)
        return True


def _position(value: ir.Value | None) -> int:
    position = constant_of(value)
    if position is None:
        raise LeftAlone("a position in its sequence depends on the input")
    return int(position.item())


def _items(sequence: ir.Value | None) -> _Items:
    edits: list[ir.Node] = []
    while edit := made_by(sequence, "SequenceInsert", "SequenceErase"):
        edits.append(edit)
        sequence = required_input(edit, 0)
    if (node := made_by(sequence, "SequenceConstruct", "SequenceEmpty")) is None:
        raise LeftAlone("the items of its sequence are not known in advance")
    items = list(node.inputs)
    for edit in reversed(edits):
        if edit.op_type == "SequenceErase":
            del items[_position(edit.inputs[1]) if input_at(edit, 1) else -1]
        else:
            items.insert(
                _position(edit.inputs[2]) if input_at(edit, 2) else len(items), edit.inputs[1]
            )
    return items


def _split(builder: Builder) -> _Items:
    node = builder.node
    x, axis, given = node.inputs[0], node.attributes.get_int("axis", 0), input_at(node, 1)
    shape, sizes = static_shape(x), np.array(1) if given is None else constant_of(given)
    if not shape or sizes is None or not shape[axis]:
        raise LeftAlone("the sizes of its pieces are not known in advance")
    ends = (
        np.cumsum(sizes).tolist()
        if sizes.ndim
        else range(sizes.item(), shape[axis] + sizes.item(), sizes.item())
    )
    limits.NODES.check(len(ends), f"Splitting by {describe(node)} would take")
    pieces = [builder.op("Slice", x, [a], [b], [axis]) for a, b in pairwise([0, *ends])]
    if given is None and not node.attributes.get_int("keepdims", 1):
        return [builder.op("Squeeze", piece, [axis]) for piece in pieces]
    return list(pieces)
