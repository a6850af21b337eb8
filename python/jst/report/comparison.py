"""Runs a float model and its int64 form side by side."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from jst import progress
from jst.backends import count_constraints
from jst.data.metrics import Accuracy, class_scores
from jst.errors import DataError, ModelError, OutOfRangeError
from jst.graph.io import input_specs
from jst.int64.evaluate import evaluate
from jst.int64.graph import Graph
from jst.quantize.measure import float_session, meter_for, real_outputs
from jst.quantize.prepared import prepare_for_lowering
from jst.report.layers import Layer, LayerMeter
from jst.tensors import Array, Sample

_NEARLY_FULL = 0.8


@dataclass(frozen=True)
class Flip:
    """A sample on which the two models choose differently. `label` is the truth, if given."""

    sample: int
    float_class: int | None
    int64_class: int | None
    label: int | None


@dataclass(frozen=True)
class Comparison:
    """What quantizing did. Samples that are out of range count as wrong, and in no error."""

    accuracy: Accuracy
    float_accuracy: float | None
    int64_accuracy: float | None
    flips: Sequence[Flip]
    out_of_range: Mapping[int, str]
    layers: Sequence[Layer]
    constraints: int
    advice: Sequence[str]

    @property
    def worst_layer(self) -> Layer | None:
        """The layer where most error enters."""
        return _worst(self.layers)


def compare(
    model: ir.Model, graph: Graph, samples: Sequence[Sample], labels: Array | None
) -> Comparison:
    """Measure every output and every layer on the samples."""
    shapes = {p.spec.name: p.tensor.shape for p in graph.inputs}
    names = [port.spec.name for port in graph.outputs]
    if set(shapes) != {spec.name for spec in input_specs(model)}:
        raise ModelError(
            "The two models have different inputs.", "Give the int64 model made from this one."
        )
    reference, meter = float_session(model, names), meter_for(graph)
    layer_meter = LayerMeter(prepare_for_lowering(model, shapes, names), graph)
    ran: list[Flip] = []
    refused: dict[int, str] = {}
    float_classes = []
    for index, sample in enumerate(progress.track(samples, "Comparing")):
        wanted = reference.run(sample)
        float_classes.append(_class_of(wanted))
        try:
            got = real_outputs(graph, evaluate(graph, sample))
        except OutOfRangeError as error:
            refused[index] = f"{error.message} {error.remedy}"
            continue
        meter.add(wanted, got)
        layer_meter.add(sample)
        label = None if labels is None else int(labels[index])
        ran.append(Flip(index, float_classes[-1], _class_of(got), label))
    if not ran:
        raise OutOfRangeError("Every sample is out of range.", refused[0])
    if labels is not None and None in float_classes:
        raise DataError("No output gives one class per sample.", "Leave --labels out.")
    costs = count_constraints(graph)
    accuracy, layers = meter.result(), layer_meter.result(costs)
    right = sum(each.int64_class == each.label for each in ran)
    return Comparison(
        accuracy=accuracy,
        float_accuracy=None if labels is None else float(np.mean(labels == float_classes)),
        int64_accuracy=None if labels is None else right / len(samples),
        flips=[ran[position] for position in accuracy.flipped],
        out_of_range=refused,
        layers=layers,
        constraints=sum(costs.values()),
        advice=_advice(graph.notes, accuracy, layers, refused),
    )


def _class_of(outputs: Mapping[str, Array]) -> int | None:
    """The choice of the first output that is one label, or one row of scores."""
    for output in outputs.values():
        scores = class_scores(output)
        if output.size == 1 and output.dtype.kind in "biu":
            return int(output.item())
        if scores is not None and len(scores) == 1:
            return int(scores.argmax())
    return None


def _worst(layers: Sequence[Layer]) -> Layer | None:
    return max((x for x in layers if x.added_error), key=lambda x: x.added_error, default=None)


def _advice(
    notes: Mapping[str, Any], accuracy: Accuracy, layers: Sequence[Layer], refused: dict[int, str]
) -> list[str]:
    advice = []
    if worst := _worst(layers):
        if notes.get("mode") == "uniform":
            remedy = "Quantize with -d DATA alone for a scale per tensor, or raise --scale-exponent"
        elif notes.get("already_quantized"):
            remedy = "The model's own rounding flips here; quantize its float original instead"
        else:
            tolerance = min(notes.get("tolerance", 1), accuracy.error or 1) / 2
            remedy = f"--tolerance {tolerance:.1g} would give it more bits"
        advice.append(f"Most error enters at '{worst.name}' (+{worst.added_error:.2g}). {remedy}.")
    if refused:
        first = min(refused)
        advice.append(f"Out of range: {len(refused)} samples. Sample {first}: {refused[first]}")
    # An input's range may be given exactly, and is then meant to be filled.
    fullest = max(layers[1:], key=lambda x: x.range_used or 0, default=None)
    headroom = notes.get("headroom")
    if fullest and (fullest.range_used or 0) > _NEARLY_FULL and isinstance(headroom, int | float):
        advice.append(
            f"'{fullest.name}' uses {fullest.range_used:.0%} of its checked range. "
            f"--headroom {math.ceil(2 * headroom)} would leave more room."
        )
    return advice
