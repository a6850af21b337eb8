"""Float against int64 against the circuit, on random graphs."""

import pytest
from hypothesis import Phase, given, settings

from jst.quantize.pipeline import quantize_graph
from tests.quantize.lowering.helpers import assert_close, circuit_outputs, float_outputs
from tests.quantize.lowering.random_graphs import float_graphs


@pytest.mark.parametrize("count", [20, pytest.param(300, marks=pytest.mark.slow)])
def test_random_graphs_on_a_sample_they_were_not_calibrated_on(count):
    checked = []

    @settings(max_examples=count, phases=[Phase.generate])
    @given(float_graphs(samples=17))
    def check(case):
        model, (sample, *calibration) = case
        graph = quantize_graph(model, calibration).graph
        assert_close(circuit_outputs(graph, sample), float_outputs(model, sample))
        checked.append(model)

    check()
    assert len(checked) >= count
