"""The error of an int64 graph against the float model in ONNX Runtime."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from onnx_ir.passes.common import InlinePass

from jst.data.metrics import Accuracy, ErrorMeter
from jst.encoding import Encoding
from jst.graph.edit import UniqueNames
from jst.graph.io import ModelSource, load_model
from jst.graph.normalize import CutAt
from jst.graph.passes.base import run_passes
from jst.graph.passes.casts import HalfToFloat
from jst.graph.runtime import Session
from jst.int64.evaluate import evaluate
from jst.int64.graph import Graph
from jst.quantize.batches import evaluate_all
from jst.quantize.vocabulary import token_scores
from jst.tensors import Array, Ints, Sample

Reference = Callable[[Sample], Mapping[str, Array]]

NUDGE = 2.0**-11
_NUDGED_SAMPLES = 64


def float_session(
    model: ModelSource, outputs: Sequence[str] = (), *, saturate: bool = False
) -> Session:
    """The model as its author wrote it, but in float32 if it has half precision."""
    # With the library's inliner, so that a fault in ours would show as an error.
    # It refuses a function of another opset, which ONNX Runtime then calls itself.
    loaded = load_model(model)
    opsets = loaded.opset_imports
    inline = InlinePass(lambda f: all(opsets.get(d, v) == v for d, v in f.opset_imports.items()))
    passes = [inline, UniqueNames(), CutAt(outputs), HalfToFloat()]
    return Session(run_passes(loaded, passes), saturate=saturate)


def real_outputs(graph: Graph, outputs: Mapping[str, Ints]) -> dict[str, Array]:
    """Outputs in real values. Those of an integer or boolean type stay exact integers."""
    ports = {port.spec.name: port for port in graph.outputs}
    exact = {n for n, p in ports.items() if p.spec.dtype.kind in "biu" and p.encoding == Encoding()}
    return {name: x if name in exact else ports[name].decode(x) for name, x in outputs.items()}


def meter_for(graph: Graph) -> ErrorMeter:
    """A meter that takes an already quantized model's 8- and 16-bit outputs for scores."""
    small = [port.spec.name for port in graph.outputs if port.spec.dtype.itemsize <= 2]
    scores = [p.spec.name for p in graph.outputs if p.spec.name in small and p.spec.dtype != bool]
    tokens = token_scores(graph.tensors, [port.tensor for port in graph.outputs])
    return ErrorMeter(
        quantities=scores if graph.notes.get("already_quantized") else (),
        sequences=[port.spec.name for port in graph.outputs if port.tensor in tokens],
    )


def measure(graph: Graph, reference: Reference, samples: Collection[Sample]) -> Accuracy:
    """Compare the two on every sample. Raises OutOfRangeError."""
    meter = meter_for(graph)
    for sample, outputs in evaluate_all(graph, samples, "Measuring the error"):
        meter.add(reference(sample), real_outputs(graph, outputs or evaluate(graph, sample)))
    return meter.result()


def jumpiness(graph: Graph, reference: Reference, samples: Sequence[Sample]) -> float:
    """The float model's error against itself, when each real input moves by up to `NUDGE` of it."""
    meter, random = meter_for(graph), np.random.default_rng(0)
    for index in range(min(len(samples), _NUDGED_SAMPLES)):
        sample = samples[index]
        nudged = {
            name: np.asarray(x * (1 + random.uniform(-NUDGE, NUDGE, x.shape)), x.dtype)
            for name, x in sample.items()
            if x.dtype.kind == "f"
        }
        meter.add(reference(sample), reference({**sample, **nudged}))
    return meter.result().error
