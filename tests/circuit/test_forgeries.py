"""The ways in which circuits of this kind have been forged, tried in each real field.

Each attempt goes to the checker and to the backend's prover, and in BN254 to the exported R1CS.
"""

from contextlib import contextmanager

import numpy as np
import pytest

from jst.backends.groth16.poseidon import BN254
from jst.backends.transparent.poseidon2 import GOLDILOCKS
from jst.circuit import integers
from jst.circuit.check import check, violations
from jst.circuit.layout import Visibility
from jst.circuit.solve import public_values, solve
from jst.encoding import NAN_ORDINAL
from jst.errors import FormatError, JstError
from jst.int64 import ops
from jst.int64.evaluate import scale_inputs
from jst.int64.graph import apply, constant
from jst_ops.window import Window
from tests.backends.groth16.helpers import RealProver
from tests.backends.r1cs.helpers import export, judge
from tests.backends.transparent.helpers import sides, with_advice, with_free_advice
from tests.circuit.cases import ALL_CASES, forgery, relu, rescale
from tests.circuit.helpers import compile_graph, graph_of, privates_of
from tests.quantize.helpers import parse, quantized


@pytest.fixture(params=[BN254, GOLDILOCKS], ids=["groth16", "transparent"])
def field(request):
    return request.param


@contextmanager
def real_prover(program):
    """A function that says whether private values and a forger lead to a proof that verifies."""
    if program.field is BN254:
        with RealProver(program) as prover:
            yield prover.accepts
    else:
        with sides(with_free_advice(program)) as both:
            yield lambda privates, forge=None: both.accepts(with_advice(program, privates, forge))


@pytest.fixture
def rejected(tmp_path):
    """Asserts that all judges accept the `honest` private values, and none the forgery."""

    def judge_all(program, honest, forge=None, forged=None):
        with real_prover(program) as accepts:
            for privates, how, verdict in ((honest, None, True), (forged or honest, forge, False)):
                assert (not list(violations(program, solve(program, privates, how)))) == verdict
                assert accepts(privates, how) == verdict
                if program.field is BN254:
                    assert all(judge(*export(tmp_path, program, privates, how))[0]) == verdict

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


@pytest.mark.parametrize("name", ALL_CASES)
def test_the_prover_rejects_the_forgery_of_each_assertion(name):
    case = ALL_CASES[name]
    with real_prover(case.program) as accepts:
        assert accepts(case.sample(next(iter(case.truth))))
        for position in case.assertions:
            if forged := forgery(name, position):  # test_soundness.py sees that there is one.
                assert not accepts(forged.privates, forged.forge())


def test_a_quotient_that_wraps_the_field(rejected, field):
    program = compile_graph(graph_of(lambda x: rescale(x, 16), (0, 999)), field=field).program
    rejected(program, inputs([100]), choosing(quotient=[100 * pow(16, -1, field.prime)]))


def test_a_reciprocal_that_wraps_the_field(rejected, field):
    graph = graph_of(lambda x: apply(ops.Divide(), constant(1000), x), (1, 99))
    forge = choosing(quotient=[1000 * pow(7, -1, field.prime) - 10])
    rejected(compile_graph(graph, field=field).program, inputs([7]), forge)


def test_zero_cannot_be_negative(rejected, field):
    sign = compile_graph(graph_of(lambda x: rescale(x, 128), (-100, 100)), field=field).program
    rejected(sign, inputs([0]), choosing(quotient=[0]))


def test_zero_cannot_be_a_difference_of_equal_parts(rejected, field):
    program = compile_graph(graph_of(lambda x: relu(rescale(x, 4)), (-99, 99)), field=field).program
    rejected(program, inputs([0]), choosing(quotient=[3], shortfall=[3]))


def test_a_rounding_tie_goes_one_way(rejected, field):
    graph = graph_of(lambda x: rescale(apply(ops.Add(), x, constant(8)), 16), (0, 99))
    rejected(compile_graph(graph, field=field).program, inputs([24]), choosing(quotient=[1]))


def test_an_argmax_tie_goes_one_way(rejected, field):
    def minus_argmax(a, b):
        return rescale(apply(ops.Add(), a, apply(ops.Mul(), b, constant(-1))), 64)

    program = compile_graph(graph_of(minus_argmax, (0, 30), (0, 30)), field=field).program
    rejected(program, inputs([17], [17]), choosing(quotient=[0]))


@pytest.mark.parametrize("maxima", [[10, 6], [6, 9], [9, 9], [2, 6]])
def test_a_maximum_is_neither_an_upper_bound_nor_any_other_element(rejected, field, maxima):
    pool = ops.MaxPool(Window((2,), (2,), (0, 0), (1,)))
    program = compile_graph(
        graph_of(lambda x: apply(pool, x), (0, 15), shape=(1, 1, 4)), field=field
    ).program
    rejected(program, inputs([[[2, 9, 6, 6]]]), choosing(maximum=[[maxima]]))


@pytest.mark.parametrize("value", [8, -9, 2**64 + 1, "a half"])
def test_an_input_outside_its_range(rejected, field, value):
    value = pow(2, -1, field.prime) if value == "a half" else value
    rejected(
        compile_graph(linear(2, 3), field=field).program,
        inputs([[1, 2]]),
        forged=inputs([[value, 2]]),
    )


@pytest.mark.parametrize(
    ("visibility", "name"),
    [
        (Visibility(inputs="public"), "x0"),
        (Visibility(inputs="hashed"), "x0"),
        (Visibility(weights="hashed"), "jst.weight.0"),
    ],
)
def test_a_carry_between_packed_values(rejected, field, visibility, name):
    graph = linear(2, 3)
    circuit = compile_graph(graph, visibility, field)
    honest = privates_of(circuit, graph, {"x0": np.array([[0.0, 0.0]])})
    forged = honest | {name: honest[name] + np.reshape([16, -1], honest[name].shape)}
    true, false = (
        public_values(circuit.program, solve(circuit.program, x)) for x in (honest, forged)
    )
    place = 0 if name == "x0" else -1
    assert true[place] == false[place]
    rejected(circuit.program, honest, forged=forged)


def test_a_forged_product_with_hidden_weights(rejected, field):
    graph = linear(2, 3)
    circuit = compile_graph(graph, Visibility(weights="hashed"), field)
    honest = privates_of(circuit, graph, {"x0": np.array([[1.0, 2.0]])})
    rejected(circuit.program, honest, choosing(contraction=[[9]]))


def test_a_sponge_cannot_restart_from_another_messages_capacity(rejected, field):
    graph = graph_of(lambda x: x, (-(2**60), 2**60), shape=(60,))
    circuit = compile_graph(graph, Visibility(outputs="hashed"), field)
    honest = privates_of(circuit, graph, {"x0": np.zeros(60)})
    rejected(circuit.program, honest, choosing(sponge=[[12345]], poseidon2=[[12345]]))


def test_a_quotient_of_limbs_cannot_be_off_by_one_or_by_the_prime(rejected):
    graph = graph_of(lambda a, b: apply(ops.Divide(), a, b), (0, 2**59), (1, 2**40))
    program = compile_graph(graph, field=GOLDILOCKS).program
    a, b = 2**58 + 12345, 2**39 + 1
    for wrong in (a // b - 1, a // b + 1, (a + GOLDILOCKS.prime) // b):
        rejected(program, inputs([a], [b]), choosing(wide_quotient=[wrong]))


def test_a_wide_input_has_one_spelling_and_stays_in_its_range(rejected):
    circuit = compile_graph(graph_of(relu, (-(2**62), 2**62)), Visibility("public"), GOLDILOCKS)
    (packing,) = circuit.layout.inputs.tensors

    def limbs(value, carry=0):
        return inputs([np.array(packing.split([value])) + np.array([2**30, -1, 0]) * carry])

    for forged in (limbs(2**40, carry=1), limbs(2**62 + 1), limbs(-(2**62) - 1)):
        rejected(circuit.program, limbs(2**62), forged=forged)


@pytest.mark.parametrize("reveal", [(), ("y > 0",)])
def test_an_ordinal_is_that_of_a_float_in_range_or_of_a_nan_that_is_handled(field, reveal):
    text = """(float[2] x) => (float[1] y) {
        a, b = Split<num_outputs = 2>(x)
        missing = IsNaN(a)
        filled = Where(missing, b, a)
        y = Add(filled, b)
    }"""
    graph, nan = quantized(parse(text), input_range=(-1, 1)).graph, NAN_ORDINAL[32]
    program = compile_graph(graph, Visibility(reveal=reveal), field).program
    one = int(np.float32(1).view(np.int32))

    def holds(*ordinals):
        return not list(violations(program, solve(program, {"x": np.array(ordinals)})))

    assert holds(nan, one) and holds(-one, 0)
    assert not holds(0, nan)
    for stray in (one + 1, -one - 1, nan - 1, nan + 1, -nan):
        assert not holds(stray, 0) and not holds(0, stray)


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
