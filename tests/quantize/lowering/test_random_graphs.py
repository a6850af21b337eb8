"""Float against int64 against the circuit, on random graphs."""

import pytest

from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import assert_close, circuit_outputs, float_outputs
from tests.quantize.lowering.random_graphs import random_graph

QUICK = 20


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, 300))]
)
def test_random_graph_on_a_sample_it_was_not_calibrated_on(seed):
    model, (sample, *calibration) = random_graph(seed, samples=17)
    graph = quantize_graph(model, calibration).graph
    assert_close(circuit_outputs(graph, sample), float_outputs(model, sample))
