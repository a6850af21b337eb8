"""Inputs made constant, so that what depends on them folds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from jst.errors import ModelError
from jst.graph.constants import add_constant
from jst.graph.io import input_specs, load_model
from jst.graph.nodes import static_shape
from jst.graph.passes.input_shapes import FixInputShapes, InputShapes


def empty_inputs(model: ir.Model, shapes: InputShapes) -> dict[str, tuple[()]]:
    """The inputs without elements, such as a cache before the first token. They count as fixed."""
    if not any(0 in spec.shape for spec in input_specs(model, shapes)):
        return {}
    sized = input_specs(FixInputShapes(shapes)(load_model(model)).model)
    empty = [spec.name for spec in sized if 0 in spec.shape]
    return dict.fromkeys(empty, ()) if len(empty) < len(sized) else {}


def fix_inputs(
    model: ir.Model, values: Mapping[str, Sequence[object]], shapes: InputShapes
) -> ir.Model:
    """The model with those inputs as constants: one value fills an input, and more are its own.

    `shapes` settle the dimensions that they share with other inputs.
    """
    if not values:
        return model
    empty = {
        spec.name: [int(axis == 0) if n is None else n for axis, n in enumerate(spec.shape)]
        for spec in input_specs(model)
        if spec.name in values and not values[spec.name]
    }
    model = FixInputShapes({**empty, **shapes})(load_model(model)).model
    for value in [value for value in model.graph.inputs if value.name in values]:
        name, shape = value.name or "", static_shape(value) or ()
        flat = np.array(values[name], value.dtype.numpy() if value.dtype else object)
        if flat.size not in (1, math.prod(shape)):
            raise ModelError(
                f"--fix-input gives {flat.size} values to '{name}', which has shape {list(shape)}.",
                f"Give one value for all, or {math.prod(shape)}.",
            )
        constant = add_constant(model.graph, name, np.resize(flat, shape))
        value.replace_all_uses_with(constant, replace_graph_outputs=True)
        model.graph.inputs.remove(value)
    model.ir_version = max(model.ir_version, 4)  # Before it, an initializer is an input too.
    return model
