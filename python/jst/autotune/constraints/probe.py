"""Running a planned graph for the reals that decide its outputs, logits included."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jst.encoding import Encoding
from jst.graph.nodes import is_op
from jst.int64.evaluate import evaluate
from jst.int64.graph import Port, walk
from jst.int64.movement import Movement
from jst.metrics import class_scores
from jst.quantize.calibration import trace_real
from jst.quantize.job import Job
from jst.quantize.planning.planner import Planner
from jst.quantize.planning.rules import Form
from jst.quantize.real import RealGraph, Value
from jst.tensors import Array, Sample, TensorSpec


class Probe:
    """Watches a job's deciding values or, given `samples` to find them on, its class scores."""

    def __init__(self, job: Job, samples: Sequence[Sample] = ()) -> None:
        self._graph, deciders = job.graph, _deciders(job.graph)
        choosers = {node.name or "" for node in job.prepared.graph if is_op(node, "ArgMax")}
        choosers &= {value.layer for value in deciders if samples}
        scores = (_head(x)[1] if x.layer in choosers else x for x in deciders)
        self._watched = {f"\0{i}": value for i, value in enumerate(dict.fromkeys(scores))}
        found = {name: _head(value) for name, value in self._watched.items() if samples}
        self._logits = {f"{name} logits": value for name, (_, value) in found.items()}
        references = [self.reference(sample) for sample in samples]
        self.logits = {
            name: f"{name} logits"
            for name in found
            if all(_squashes(each[f"{name} logits"], each[name]) for each in references)
        }
        """For each watched value that is a Softmax or Sigmoid of scores, those scores' name."""
        self._logits = {name: self._logits[name] for name in self.logits.values()}
        self.heads = choosers | {found[name][0] for name in self.logits}
        """The layers that come after the logits, whose error the margins do not show."""

    def reference(self, sample: Sample) -> dict[str, Array]:
        """The watched values in float64."""
        values = self._watched | self._logits
        wanted = set(values.values())
        arrays = {x: array for x, array in trace_real(self._graph, sample) if x in wanted}
        return {name: arrays[value] for name, value in values.items()}

    def run(self, planner: Planner, samples: Sequence[Sample]) -> Iterator[dict[str, Array]]:
        """The same values as the int64 graph has them. Raises OutOfRangeError."""
        tensors = {name: planner.get(value) for name, value in self._watched.items()}
        tensors |= {name: planner.get(value, Form.ROUNDED) for name, value in self._logits.items()}
        real = np.dtype(np.float64)
        ports = [
            Port(TensorSpec(name, real, x.shape), Encoding(), x) for name, x in tensors.items()
        ]
        graph = replace(planner.graph, outputs=(*planner.graph.outputs, *ports))
        for sample in samples:
            outputs = evaluate(graph, sample)
            yield {name: x.real(outputs[name]) for name, x in tensors.items()}


def _deciders(graph: RealGraph) -> list[Value]:
    """The real-valued outputs, and for integer ones the last reals that decide them."""
    reals = {x for x in graph.values() if not x.integer}
    outputs = list(graph.outputs.values())
    read = (operand for x in walk(outputs, reals) for operand in x.operands)
    return [x for x in dict.fromkeys([*outputs, *read]) if x in reals and x.constant is None]


def _head(value: Value) -> tuple[str, Value]:
    """The layer that computes a value, and what that layer reads."""
    while isinstance(value.op, Movement):
        value = value.operands[0]
    layer = value.layer
    while value.layer == layer and value.op is not None:
        value = next(x for x in value.operands if x.constant is None)
    return layer, value


def _squashes(logits: Array, output: Array) -> bool:
    """Whether `output` is scores between 0 and 1 that are in the order of `logits`."""
    scores = class_scores(output)
    if scores is None or logits.size != scores.size or scores.min() < 0 or scores.max() > 1:
        return False
    in_order = np.take_along_axis(scores, logits.reshape(scores.shape).argsort(axis=1), axis=1)
    return bool((np.diff(in_order, axis=1) >= 0).all())
