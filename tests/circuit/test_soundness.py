"""Each gadget allows the kernel's result and no other, and needs each of its assertions."""

import itertools

import numpy as np
import pytest

from jst.backends.groth16.poseidon import BN254
from jst.circuit import program as p
from jst.circuit.gadgets import GADGETS
from jst.circuit.layout import Visibility
from jst.int64 import movement, ops
from jst.slicing import holdings
from tests.circuit.cases import CASES, forgery, lookup
from tests.circuit.helpers import compile_graph, graph_of, without
from tests.circuit.search import relation


@pytest.mark.parametrize("name", CASES)
def test_all_advice_gives_exactly_the_kernels_output(name):
    case = CASES[name]
    assert case.truth
    assert relation(case.program, case.prime) == case.small_truth


@pytest.mark.parametrize("name", CASES)
def test_dropping_any_assertion_lets_a_forgery_through(name):
    case = CASES[name]
    assert case.assertions
    assert [position for position in case.assertions if not forgery(name, position)] == []


def test_every_primitive_has_a_gadget_and_all_but_movement_are_searched():
    classes = [kind for module in (ops, movement, holdings) for kind in vars(module).values()]
    primitives = {kind for kind in classes if isinstance(kind, type) and hasattr(kind, "evaluate")}
    searched = {type(tensor.op) for case in CASES.values() for tensor in case.graph.tensors}
    assert set(GADGETS) == primitives
    assert all(issubclass(kind, movement.Movement) for kind in primitives - searched)


def test_a_hidden_table_gives_only_its_own_row():
    prime = 17
    whole = compile_graph(
        graph_of(lambda x: lookup(x, [5, -3]), (0, 1)), Visibility(weights="hashed")
    )
    end = 1 + [type(s) for s in whole.program.instructions].index(p.Public)
    program = p.Program(whole.program.instructions[:end], whole.program.layers[:end], BN254)
    truth = {
        ((x, *np.mod(table, prime).tolist()), (table[x] + 8,))
        for x in (0, 1)
        for table in itertools.product(range(-8, 8), repeat=2)
    }
    assert relation(program, prime) == truth
    for position, instruction in enumerate(program.instructions):
        if isinstance(instruction, p.Assertion):
            assert relation(without(program, position), prime) > truth
