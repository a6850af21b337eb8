"""The ways in which circuits of this kind have been forged, tried in the real field.

Each attempt goes to the checker, the exported R1CS and gnark.
"""

import numpy as np
import pytest

from jst.backends.groth16.poseidon import PRIME
from jst.circuit import integers
from jst.circuit.check import check, violations
from jst.circuit.layout import Visibility
from jst.circuit.solve import public_values, solve
from jst.errors import FormatError, JstError
from jst.int64 import ops
from jst.int64.evaluate import scale_inputs
from jst.int64.graph import apply, constant
from jst_ops.window import Window
from tests.backends.groth16.helpers import RealProver
from tests.backends.r1cs.helpers import export, judge
from tests.circuit.cases import CASES, forgery, relu, rescale
from tests.circuit.helpers import compile_graph, graph_of, privates_of


@pytest.fixture
def rejected(tmp_path):
    """Asserts that all three judges accept the `honest` private values, and none the forgery."""

    def judge_all(program, honest, forge=None, forged=None):
        with RealProver(program) as prover:
            for privates, how, verdict in ((honest, None, True), (forged or honest, forge, False)):
                assert (not list(violations(program, solve(program, privates, how)))) == verdict
                assert all(judge(*export(tmp_path, program, privates, how))[0]) == verdict
                assert prover.accepts(privates, how) == verdict

    return judge_all


def choosing(**values):
    """A forger that sets the advice of the named hints."""

    def forge(advice, honest):
        return integers.array(values.get(advice.hint.removesuffix("/1"), honest))

    return forge


def inputs(*values):
    return {f"x{i}": integers.array(value) for i, value in enumerate(values)}


def linear(*weights):
    def layer(x):
        return apply(ops.MatMul(), x, constant(np.array(weights)[:, None]), constant(0))

    return graph_of(layer, (-8, 7), shape=(1, len(weights)))


@pytest.mark.parametrize("name", CASES)
def test_gnark_rejects_the_forgery_of_each_assertion(name):
    case = CASES[name]
    with RealProver(case.program) as prover:
        assert prover.accepts(case.sample(next(iter(case.truth))))
        for position in case.assertions:
            forged = forgery(name, position)
            assert not prover.accepts(forged.privates, forged.forge())


def test_a_quotient_that_wraps_the_field(rejected):
    program = compile_graph(graph_of(lambda x: rescale(x, 16), (0, 999))).program
    rejected(program, inputs([100]), choosing(quotient=[100 * pow(16, -1, PRIME)]))


def test_a_reciprocal_that_wraps_the_field(rejected):
    graph = graph_of(lambda x: apply(ops.Divide(), constant(1000), x), (1, 99))
    forge = choosing(quotient=[1000 * pow(7, -1, PRIME) - 10])
    rejected(compile_graph(graph).program, inputs([7]), forge)


def test_zero_cannot_be_negative(rejected):
    sign = compile_graph(graph_of(lambda x: rescale(x, 128), (-100, 100))).program
    rejected(sign, inputs([0]), choosing(quotient=[0]))


def test_zero_cannot_be_a_difference_of_equal_parts(rejected):
    program = compile_graph(graph_of(lambda x: relu(rescale(x, 4)), (-99, 99))).program
    rejected(program, inputs([0]), choosing(quotient=[3], shortfall=[3]))


def test_a_rounding_tie_goes_one_way(rejected):
    graph = graph_of(lambda x: rescale(apply(ops.Add(), x, constant(8)), 16), (0, 99))
    rejected(compile_graph(graph).program, inputs([24]), choosing(quotient=[1]))


def test_an_argmax_tie_goes_one_way(rejected):
    def minus_argmax(a, b):
        return rescale(apply(ops.Add(), a, apply(ops.Mul(), b, constant(-1))), 64)

    program = compile_graph(graph_of(minus_argmax, (0, 30), (0, 30))).program
    rejected(program, inputs([17], [17]), choosing(quotient=[0]))


@pytest.mark.parametrize("maxima", [[10, 6], [6, 9], [9, 9], [2, 6]])
def test_a_maximum_is_neither_an_upper_bound_nor_any_other_element(rejected, maxima):
    pool = ops.MaxPool(Window((2,), (2,), (0, 0), (1,)))
    program = compile_graph(graph_of(lambda x: apply(pool, x), (0, 15), shape=(1, 1, 4))).program
    rejected(program, inputs([[[2, 9, 6, 6]]]), choosing(maximum=[[maxima]]))


@pytest.mark.parametrize("value", [8, -9, 2**64 + 1, pow(2, -1, PRIME)])
def test_an_input_outside_its_range(rejected, value):
    rejected(compile_graph(linear(2, 3)).program, inputs([[1, 2]]), forged=inputs([[value, 2]]))


@pytest.mark.parametrize(
    ("visibility", "name"),
    [
        (Visibility(inputs="public"), "x0"),
        (Visibility(inputs="hashed"), "x0"),
        (Visibility(weights="hashed"), "jst.weight.0"),
    ],
)
def test_a_carry_between_packed_values(rejected, visibility, name):
    graph = linear(2, 3)
    circuit = compile_graph(graph, visibility)
    honest = privates_of(circuit, graph, {"x0": np.array([[0.0, 0.0]])})
    forged = honest | {name: honest[name] + np.reshape([16, -1], honest[name].shape)}
    true, false = (
        public_values(circuit.program, solve(circuit.program, x)) for x in (honest, forged)
    )
    place = 0 if name == "x0" else -1
    assert true[place] == false[place]
    rejected(circuit.program, honest, forged=forged)


def test_a_forged_product_with_hidden_weights(rejected):
    graph = linear(2, 3)
    circuit = compile_graph(graph, Visibility(weights="hashed"))
    honest = privates_of(circuit, graph, {"x0": np.array([[1.0, 2.0]])})
    rejected(circuit.program, honest, choosing(contraction=[[9]]))


def test_a_sponge_cannot_restart_from_another_messages_capacity(rejected):
    graph = graph_of(lambda x: x, (-(2**60), 2**60), shape=(60,))
    circuit = compile_graph(graph, Visibility(outputs="hashed"))
    honest = privates_of(circuit, graph, {"x0": np.zeros(60)})
    rejected(circuit.program, honest, choosing(sponge=[[12345]]))


def test_the_key_binds_the_constants():
    ours, theirs = (compile_graph(linear(2, weight)).program for weight in (3, -3))
    with RealProver(ours) as prover, RealProver(theirs) as other:
        proved = prover.prove(inputs([[1, 2]]))
        assert prover.verify(*proved) and not other.verify(*proved)
        assert other.prove(inputs([[1, 2]]))[1] != proved[1]


def test_nan_never_becomes_a_number():
    graph, sample = linear(2, 3), {"x0": np.array([[np.nan, 1.0]])}
    program = compile_graph(graph).program
    with pytest.raises(FormatError, match="integers"):
        solve(program, sample)
    with pytest.raises(JstError):
        check(program, solve(program, scale_inputs(graph, sample)))
