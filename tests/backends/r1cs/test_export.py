"""The exported files hold the program's relation, judged by a reader of their own."""

import stat

import numpy as np
import pytest

from jst.backends import r1cs
from jst.backends.groth16.poseidon import BN254
from jst.backends.r1cs.lowering import lower
from jst.circuit import program as p
from jst.circuit.builder import Builder
from jst.circuit.layout import Visibility
from jst.int64 import ops
from jst.int64.evaluate import evaluate
from jst.int64.graph import apply, constant
from tests.backends.r1cs.helpers import export, judge
from tests.circuit.cases import CASES, forgery
from tests.circuit.helpers import claim_of, compile_graph, flat, graph_of, privates_of, without
from tests.circuit.search import relation
from tests.int64.helpers import passing_sample, random_graph


@pytest.mark.parametrize("bits", [5, 61])
def test_random_exports_hold_and_state_the_kernels_outputs(tmp_path, bits):
    ran = 0
    for seed in range(16):
        graph = random_graph(seed, bits=bits, steps=5, max_size=60)
        if (sample := passing_sample(graph, seed)) is None:
            continue
        circuit = compile_graph(graph)
        privates = privates_of(circuit, graph, sample)
        holds, public = judge(*export(tmp_path, circuit.program, privates))
        assert all(holds), seed
        assert len(holds) == sum(r1cs.count(circuit.program).values())
        assert circuit.layout.read(public).values["outputs"] == flat(evaluate(graph, sample))
        ran += 1
    assert ran > 12


@pytest.mark.parametrize("seed", [7, 10])
def test_hashed_modes_export_the_same_statement(tmp_path, seed):
    graph = random_graph(seed, steps=2, max_size=60)
    circuit = compile_graph(graph, Visibility("hashed", "hashed", "hashed"))
    privates = privates_of(circuit, graph, passing_sample(graph, seed))
    holds, public = judge(*export(tmp_path, circuit.program, privates))
    assert all(holds)
    assert circuit.layout.read(public) == claim_of(circuit, privates)


@pytest.mark.parametrize("name", CASES)
def test_forged_advice_fails_just_because_of_its_assertion(tmp_path, name):
    program = CASES[name].program
    for position in CASES[name].assertions:
        forged = forgery(name, position)
        for exported, accepted in ((program, False), (without(program, position), True)):
            holds, _ = judge(*export(tmp_path, exported, forged.privates, forged.forge()))
            assert all(holds) == accepted


def asserting(shape, instruction):
    builder = Builder(BN254)
    builder.emit(instruction(builder.private("x", shape).ref))
    return builder.finish()


def assert_exact_and_minimal(program, prime, allowed):
    truth = {(tuple(x % prime for x in row), ()) for row in allowed}
    assert relation(program, prime) == truth
    for position, instruction in enumerate(program.instructions):
        if isinstance(instruction, p.Assertion):
            assert relation(without(program, position), prime) > truth


@pytest.mark.parametrize("size", range(1, 17))
def test_bits_allow_exactly_the_range(size):
    program = asserting((1,), lambda x: p.AssertRange(x, -3, size - 4))
    assert_exact_and_minimal(lower(program), 19, [[x] for x in range(-3, size - 3)])
    assert sum(r1cs.count(program).values()) == max(1, (size - 1).bit_length())


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
def test_the_selector_allows_exactly_the_rows(rows):
    table = np.array([[2 * i - 3, i * i % 5] for i in range(rows)])
    program = asserting((2,), lambda x: p.AssertTable(x, table))
    assert_exact_and_minimal(lower(program), 7, table.tolist())


def test_a_table_costs_about_the_root_of_its_size():
    table = np.arange(2 * 4096).reshape(-1, 2)
    assert sum(r1cs.count(asserting((2,), lambda x: p.AssertTable(x, table))).values()) < 190


def test_linear_layers_in_a_row_do_not_multiply_their_terms(tmp_path):
    weights = constant(np.random.default_rng(0).integers(1, 3, (30, 30)))

    def layers(x):
        return apply(ops.MatMul(), weights, apply(ops.MatMul(), x, weights, zero), zero)

    zero = constant(0)
    graph = graph_of(lambda x: apply(ops.Relu(), layers(x)), (-1, 1), shape=(30, 30))
    files = export(tmp_path, compile_graph(graph).program, {"x0": np.eye(30, dtype=np.int64)})
    assert all(judge(*files)[0])
    assert files[0].stat().st_size < 900 * 900 * 36 / 3


def test_the_witness_is_for_its_owner_only(tmp_path):
    _, witness = export(tmp_path, CASES["input"].program, {"x0": np.array([1])})
    assert stat.S_IMODE(witness.stat().st_mode) == 0o600
