"""A model that outputs its input, and circuits whose outputs are facts."""

from dataclasses import replace

import numpy as np

from jst.backends.groth16.poseidon import BN254
from jst.backends.transparent.poseidon2 import GOLDILOCKS
from jst.circuit.facts import fact_ports, fact_values
from jst.circuit.pruning import prune
from jst.encoding import Encoding
from jst.int64.graph import Graph
from tests.circuit.helpers import claim_of, compile_graph, privates_of
from tests.int64.helpers import checked_input, output

FIELDS = {"groth16": BN254, "transparent": GOLDILOCKS}


def echo(shape, bounds=(-100, 100), name="y", **encoding):
    port, x = checked_input("x", shape, bounds, dtype=np.int64)
    return Graph((port,), (replace(output(name, x), encoding=Encoding(**encoding)),))


def with_facts(graph, *expressions):
    ports = fact_ports(graph, expressions)
    pruned = prune([port.tensor for port in ports])
    pairs = ((port, pruned[port.tensor]) for port in ports)
    return Graph(graph.inputs, tuple(replace(port, tensor=x) for port, x in pairs))


def stated(graph, text, x):
    """The integers of a fact about an `echo` of x, on which both fields and the witness agree."""
    x, facts = np.array(x), with_facts(graph, text)
    (expected,) = fact_values(graph.outputs, [text], {graph.outputs[0].spec.name: x})
    for field in FIELDS.values():
        circuit = compile_graph(facts, field=field)
        claim = claim_of(circuit, privates_of(circuit, facts, {"x": x}))
        assert claim.values["outputs"] == {text.strip(): expected}
    return expected
