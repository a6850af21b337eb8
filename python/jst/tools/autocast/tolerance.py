"""Holding a conversion to the tolerance: the nodes where the error enters return to FP32.

The search is adaptive group testing. It starts with every node in FP32, and tries to lower a group
of them at a time, the largest first. A group that fits stays low, and one that does not is split.
So k faulty nodes among n take about 2k·log₂(n/k) trials, and every state that is kept was measured.
Nodes with the same operator and neighbours are split last: a fault that repeats in every layer of a
deep model then counts once.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import replace
from decimal import ROUND_CEILING, Context

import numpy as np
import onnx_ir as ir

from jst import progress
from jst.errors import ModelError
from jst.graph.constants import constant_of, tensor_of
from jst.graph.edit import Builder, UniqueNames
from jst.graph.io import load_model
from jst.graph.nodes import all_values, input_at, is_op, required_input
from jst.graph.reference import RoundAfterEachNode
from jst.metrics import Accuracy
from jst.tools.autocast.convert import convert
from jst.tools.autocast.options import TOLERANCES, AutocastOptions
from jst.tools.autocast.rules import Verdict
from jst.tools.equivalence import Baseline, worst_error

MOST_TRIALS = 64

_MARGIN = 0.7  # The share of the tolerance that the search spends, as new samples do worse.
_SEARCHED_SAMPLES = 64
_MOST_NODES_AS_RUN = 2000  # ONNX Runtime takes quadratic time to load fp16 nodes on a CPU.
_ROUNDINGS = {"fp16": 2.0**-11, "bf16": 2.0**-8}


class Trials:
    """Converts `model`, which is sanitised, and measures each result against the `baseline`."""

    def __init__(
        self, model: ir.Model, original: ir.Model, baseline: Baseline, options: AutocastOptions
    ) -> None:
        self._model, self._original, self._baseline = model, original, baseline
        self._options = options
        # The 8- and 16-bit outputs of a quantized model are scores, not labels.
        outputs = baseline.outputs[0].items() if _quantizers(model) else ()
        self._scores = [name for name, x in outputs if x.dtype.kind in "iu" and x.itemsize < 4]
        # An original in bf16 has that type's errors already.
        in_bf16 = any(value.dtype == ir.DataType.BFLOAT16 for value in all_values(model.graph))
        self.tolerance = TOLERANCES["bf16" if in_bf16 else options.low_precision_type]
        self._slack = 1.0  # The columns may be off by this many times the tolerance.
        if options.tolerance is not None:
            self.tolerance = options.tolerance
        elif _quantizers(model):
            self._allow_for_jumps()

    def fit(self, verdict: Verdict) -> Accuracy:
        """Move nodes to `verdict.fp32` until the tolerance holds, or raise if it cannot."""
        accuracy = self._measure(verdict.low)
        if self._fits(accuracy):
            return accuracy
        best = self._measure(verdict.included)
        if not self._fits(best):
            raise self._refusal(verdict, min(accuracy, best, key=worst_error))
        # Some samples are enough as a rule. The second search measures in full, so it cannot fail.
        some = {*range(min(accuracy.samples, _SEARCHED_SAMPLES)), *_worst_samples(accuracy)}
        for only in (some, ()):
            raised = self._search(verdict, only)
            accuracy = self._measure(set(verdict.low).difference(raised))
            if self._fits(accuracy):
                break
        verdict.keep_fp32(raised)
        return accuracy

    def _error(self, accuracy: Accuracy) -> float:
        return worst_error(accuracy, self._slack)

    def _fits(self, accuracy: Accuracy) -> bool:
        return self._error(accuracy) <= self.tolerance

    def _search(self, verdict: Verdict, only: Collection[int]) -> dict[str, str]:
        nodes = {node.name: node for node in self._model.graph.all_nodes()}
        kinds = {name: _kind(nodes[name]) for name in verdict.low if name not in verdict.included}

        def error(low: Collection[str]) -> float:
            return self._error(self._measure({*verdict.included, *low}, only))

        with progress.stage("Finding where the error enters"):
            raised = nodes_to_raise(kinds, error, _MARGIN * self.tolerance)
        why = f"the tolerance {self.tolerance:.2g} needs it: in {self._options.low_precision_type}"
        return {name: f"{why} the error was {found:.2g}" for name, found in raised.items()}

    def _measure(
        self, low: Collection[str], only: Collection[int] = (), *, keep_io_types: bool = False
    ) -> Accuracy:
        """The worse of the result as ONNX Runtime runs it, and as hardware that rounds would.

        On `only` some samples, the latter alone.
        """
        options = replace(self._options, keep_io_types=True) if keep_io_types else self._options
        mixed, _ = convert(self._model, low, self._original, options)
        has_kernels = options.low_precision_type == "fp16" or tuple(options.providers) != ("cpu",)
        as_run = has_kernels and len(mixed.graph) <= _MOST_NODES_AS_RUN and not only
        variants = [*([load_model(mixed)] if as_run else []), RoundAfterEachNode()(mixed).model]
        results = [self._baseline.compare(each, only, self._scores) for each in variants]
        return max(results, key=self._error)

    def _allow_for_jumps(self) -> None:
        """Widen the tolerance by the size of a quantized model's own jumps, by each measure.

        Where one of its roundings falls the other way, such a model moves by whole steps, in any
        float type. To see how far, move what each quantizer reads by one rounding of the low type.
        """
        jumps, rounding = [], _ROUNDINGS[self._options.low_precision_type]
        for share in (-rounding, rounding):
            nudged = load_model(self._model)
            for node in _quantizers(nudged):
                _nudge(node, share)
            jumps.append(self._baseline.compare(UniqueNames()(nudged).model, (), self._scores))
        jumps = [each for each in jumps if math.isfinite(worst_error(each))]
        by_column = self.tolerance + max(map(worst_error, jumps), default=0.0)
        self.tolerance += max((worst_error(each, math.inf) for each in jumps), default=0.0)
        self._slack = by_column / self.tolerance

    def _refusal(self, verdict: Verdict, accuracy: Accuracy) -> ModelError:
        error = worst_error(accuracy)
        enough = Context(2, ROUND_CEILING).create_decimal(error)
        remedies = [f"--tolerance {float(enough):g} would accept the model."]
        if verdict.included:
            remedies.append("Or include fewer nodes.")
        if self._fits(self._measure(verdict.included, keep_io_types=True)):
            remedies.insert(0, "Rounding the inputs and outputs causes it, so add --keep-io-types.")
        return ModelError(
            f"The error is {error:.3g}{_place(accuracy)}, over the tolerance {self.tolerance:.2g}, "
            "even with every node that may be in FP32. Nothing was written.",
            " ".join(remedies),
        )


def nodes_to_raise(
    kinds: Mapping[str, Hashable], error: Callable[[Collection[str]], float], target: float
) -> dict[str, float]:
    """The nodes to keep in FP32, each with the error that it or its group gave when low.

    `kinds` has the candidates in order, and `error` measures with the given ones low. With the
    others low, the error is at most `target`, or else no more than it is with none low.
    """
    least, low = error(()), list[str]()
    raised = dict.fromkeys(kinds, math.inf)
    groups = _split(list(kinds), kinds) or [list(kinds)]
    for _ in range(MOST_TRIALS):
        if not groups:
            break
        groups.sort(key=len, reverse=True)
        group = groups.pop(0)
        found = error([*low, *group])
        # Independent errors add as squares. So that the first groups leave room for the later
        # ones, a share s of the nodes may spend √s of the target.
        if found <= max(least, target * math.sqrt((len(low) + len(group)) / len(kinds))):
            low += group
        else:
            raised.update(dict.fromkeys(group, found))
            groups += _split(group, kinds)
    return {name: raised[name] for name in raised.keys() - low}


def _split(group: list[str], kinds: Mapping[str, Hashable]) -> list[list[str]]:
    """Two halves, by kind while there are several and then by position. One node has none."""
    present = list(dict.fromkeys(kinds[name] for name in group))
    if len(present) > 1:
        first = set(present[: len(present) // 2])
        return [[x for x in group if (kinds[x] in first) == side] for side in (True, False)]
    return [group[: len(group) // 2], group[len(group) // 2 :]] if len(group) > 1 else []


def _kind(node: ir.Node) -> Hashable:
    sides = (node.predecessors(), node.successors())
    return node.op_type, tuple(frozenset(each.op_type for each in side) for side in sides)


def _worst_samples(accuracy: Accuracy) -> set[int]:
    worst = [case.sample for case in (accuracy.worst_column, accuracy.worst_sample) if case]
    return {*worst, *accuracy.flipped[:_SEARCHED_SAMPLES]}


def _place(accuracy: Accuracy) -> str:
    """Where the worst error is, as words to follow it."""
    error = worst_error(accuracy)
    for name, share in accuracy.label_agreement.items():
        if 1 - share == error:
            return f" (the share of '{name}' that changes)"
    if (case := accuracy.worst_sample) and case.error == error:
        return f" in {case.place} on sample {case.sample}"
    return f" in '{max(accuracy.per_output, key=accuracy.per_output.__getitem__)}'"


def _quantizers(model: ir.Model) -> list[ir.Node]:
    """The nodes that round computed floats to steps. Quantized weights alone make no jumps."""
    nodes = model.graph.all_nodes()
    found = (node for node in nodes if is_op(node, "QuantizeLinear", "DynamicQuantizeLinear"))
    return [node for node in found if tensor_of(node.inputs[0]) is None]


def _nudge(quantizer: ir.Node, share: float) -> None:
    """Move what a quantizer reads by a share of itself, and by half a step at most."""
    value, scale = required_input(quantizer, 0), constant_of(input_at(quantizer, 1))
    if value.dtype is None or not value.dtype.is_floating_point():
        return
    # A scale that is computed follows the values, so a rounding of theirs is within its step.
    most = math.inf if scale is None else float(np.abs(scale).min()) / 2
    factor, low, high = (np.array(x, value.dtype.numpy()) for x in (share, -most, most))
    b = Builder(quantizer, ahead=True)
    nudge = b.op("Clip", b.op("Mul", value, factor), low, high)
    quantizer.replace_input_with(0, b.op("Add", value, nudge))
