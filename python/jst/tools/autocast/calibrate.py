"""Running the sanitised model to see what its tensors hold."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from jst.data.ranges import Range, collect_ranges
from jst.graph.io import load_model
from jst.graph.passes.shapes import InferShapes
from jst.tensors import Sample
from jst.tools.equivalence import runner


def calibrate(
    model: ir.Model, samples: Sequence[Sample], providers: Sequence[str]
) -> dict[str, Range]:
    """The range of every input and every result in the main graph."""
    results = (value for node in model.graph for value in node.outputs)
    names = [
        value.name for value in results if value.name and isinstance(value.type, ir.TensorType)
    ]
    return collect_ranges(runner(_exposing(model, names), providers), samples)


def learn_types(model: ir.Model, sample: Sample, providers: Sequence[str]) -> None:
    """Give the results of custom operators, which ONNX cannot infer, the types of one run."""
    untyped = {v.name: v for node in model.graph for v in node.outputs if v.name and not v.type}
    if not untyped:
        return
    for name, array in runner(_exposing(model, list(untyped)), providers)(sample).items():
        if isinstance(array, np.ndarray):
            untyped[name].dtype = ir.DataType.from_numpy(array.dtype)
    InferShapes()(model)


def _exposing(model: ir.Model, names: Sequence[str | None]) -> ir.Model:
    copy, wanted = load_model(model), set(names)
    copy.graph.outputs.clear()
    copy.graph.outputs.extend(v for node in copy.graph for v in node.outputs if v.name in wanted)
    return copy
