"""Pruning keeps the values, and drops the work that they do not need."""

import numpy as np
import pytest

from jst.int64 import movement, ops
from jst.int64.evaluate import evaluate
from jst.int64.graph import Graph, apply, constant
from jst.quantize.options import QuantizeOptions
from jst.quantize.pipeline import quantize_graph
from jst.slicing.parts import is_computed
from tests.circuit.facts.helpers import FIELDS, with_facts
from tests.circuit.helpers import claim_of, compile_graph, flat, graph_of, privates_of
from tests.int64.helpers import passing_sample, random_graph
from tests.quantize.tiny_transformers import decoder, tokens


@pytest.mark.parametrize("seed", range(68))
def test_a_part_of_a_random_graph_keeps_its_values(seed):
    graph, rng = random_graph(seed, steps=6), np.random.default_rng(seed)
    sample = passing_sample(graph, seed) or pytest.skip("no sample passes the range checks")
    expected = {}
    for name, values in evaluate(graph, sample).items():
        index = [rng.choice([rng.integers(size), ...]) for size in values.shape]
        text = ",".join(":" if each is ... else str(each) for each in index) or "..."
        part = tuple(slice(None) if each is ... else each for each in index)
        expected[f"{name}[{text}]"] = np.ravel(values[part]).tolist()
    pruned = with_facts(graph, *expected)
    assert flat(evaluate(pruned, sample)) == expected
    for field in FIELDS.values():
        circuit = compile_graph(pruned, field=field)
        assert claim_of(circuit, privates_of(circuit, pruned, sample)).values["outputs"] == expected


def test_the_last_position_does_not_pay_for_the_others():
    def dense(x, width):
        weights = constant(np.ones((x.shape[-1], width)))
        return apply(ops.Rescale(8), apply(ops.MatMul(), x, weights, constant(np.arange(width))))

    def model(x):
        keys = apply(movement.Transpose((0, 2, 1)), dense(x, 4))
        scores = apply(ops.MatMul(), dense(x, 4), keys, constant(0))
        hidden = apply(ops.Relu(), dense(apply(movement.Reshape((6, 6)), scores), 5))
        return apply(movement.Reshape((1, 6, 9)), dense(hidden, 9)), dense(x, 7)

    def rescaled(graph: Graph):
        return sorted(x.size for x in graph.tensors if isinstance(x.op, ops.Rescale))

    graph = graph_of(model, (-9, 9), shape=(1, 6, 3))
    assert rescaled(graph) == [24, 24, 30, 42, 54]
    assert rescaled(with_facts(graph, "y0[0,-1]")) == [4, 5, 9, 24]
    assert rescaled(with_facts(graph, "y0[0,-1,0]", "y0[0,0,0]")) == [2, 8, 10, 24]


def test_pruning_passes_through_a_decoders_norms_and_attention():
    samples = tokens(16)
    graph = quantize_graph(decoder(), samples, QuantizeOptions(tolerance=0.05)).graph
    name = graph.outputs[0].spec.name
    whole, last = with_facts(graph, name), with_facts(graph, f"{name}[0,-1]")
    (values,) = evaluate(last, samples[0]).values()
    assert np.array_equal(values, evaluate(graph, samples[0])[name][0, -1])
    sizes = [sum(x.size for x in each.tensors if is_computed(x)) for each in (last, whole)]
    assert sizes[0] < 0.6 * sizes[1]
