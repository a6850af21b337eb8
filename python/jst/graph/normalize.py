"""The passes that open every tool."""

from collections.abc import Sequence

import onnx_ir as ir

from jst.graph.passes.base import run_passes
from jst.graph.passes.cut import CutAt, DropDanglingOutputs
from jst.graph.passes.dead_code import RemoveDeadCode
from jst.graph.passes.functions import InlineFunctions
from jst.graph.passes.initializers import WeightsOutOfInputs
from jst.graph.passes.names import UniqueNames
from jst.graph.passes.validate import Validate


def normalize(model: ir.Model, *, flatten: bool = True, cut_at: Sequence[str] = ()) -> ir.Model:
    """Give `model` valid nodes, unique names and only true inputs, in place.

    With `flatten`, functions are inlined, and only what the outputs or `cut_at` need remains.
    """
    run_passes(model, [WeightsOutOfInputs(), UniqueNames()])
    if flatten:
        run_passes(
            model, [InlineFunctions(), CutAt(cut_at), DropDanglingOutputs(), RemoveDeadCode()]
        )
    return Validate()(model).model
