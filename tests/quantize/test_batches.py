"""Several samples at once give what each gives alone."""

import numpy as np

from jst.int64.evaluate import evaluate
from jst.quantize.calibration import evaluate_batch
from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import build, normal

BODY = """c = Conv(x, filters) pooled = MaxPool<kernel_shape=[2,2]>(c) rows = Reshape(pooled, shape)
    p = MatMul(rows, w) a = Add(p, bias) t = Transpose<perm=[0,2,1]>(a) square = MatMul(t, a)
    joined = Concat<axis=1>(square, bias) picked = Gather<axis=1>(joined, order) y = Tanh(picked)"""


def test_each_sample_gets_its_own_integers_or_is_out_of_range():
    samples = [{"x": normal(1, 2, 4, 4, seed=seed)} for seed in range(6)]
    constants = {"filters": normal(3, 2, 2, 2), "w": normal(4, 5), "bias": normal(1, 1, 5)}
    model = build(BODY, samples[0], shape=[1, 3, 4], order=[5, 0, 0], **constants)
    graph = quantize_graph(model, samples).graph
    far = {"x": samples[0]["x"] * 1000}
    for given in (samples, [*samples[:2], far, *samples[2:]]):
        (y,) = (port.tensor for port in graph.outputs)
        arrays, in_range = evaluate_batch(graph, given, [y])
        assert in_range.tolist() == [sample is not far for sample in given]
        for sample, got in zip(given, arrays[y], strict=True):
            if sample is not far:
                np.testing.assert_array_equal(got, evaluate(graph, sample)["y"])
