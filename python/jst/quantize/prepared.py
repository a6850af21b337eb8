"""The shared passes, as the quantizer runs them."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from jst.graph.io import ModelSource
from jst.graph.passes.inputs import empty_inputs, fix_inputs
from jst.graph.prepare import prepare
from jst.quantize.lowering import find_problems, supported_operators
from jst.tensors import FixedInputs


def with_constants(
    model: ir.Model, fixed: FixedInputs, shapes: Mapping[str, Sequence[int]]
) -> tuple[ir.Model, FixedInputs, dict[str, Sequence[int]]]:
    """The model with its fixed and its empty inputs as constants; those; and the others' shapes."""
    fixed = {**fixed, **empty_inputs(model, shapes)}
    free = {name: shape for name, shape in shapes.items() if name not in fixed}
    return fix_inputs(model, fixed, shapes), fixed, free


def prepare_for_lowering(
    model: ModelSource, input_shapes: Mapping[str, Sequence[int]] | None, cut_at: Sequence[str]
) -> ir.Model:
    """The prepared model. Operators with no lowering give way to ONNX's definition of them.

    That is kept only if it helps, so that problems carry the names that the user knows.
    """
    known = set(supported_operators())
    plain = prepare(model, input_shapes=input_shapes, cut_at=cut_at)
    if all(node.op_type in known for node in plain.graph):
        return plain
    expanded = prepare(
        model, input_shapes=input_shapes, cut_at=cut_at, expand=lambda x: x.op_type not in known
    )
    return plain if find_problems(expanded) else expanded
