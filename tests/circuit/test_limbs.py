"""Values wider than the field allows give the kernels' results, and no others."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings

from jst.backends.transparent.poseidon2 import GOLDILOCKS
from jst.circuit import program as p
from jst.circuit.check import violations
from jst.circuit.compile import compile_subject, make_subject
from jst.circuit.layout import Visibility
from jst.circuit.solve import solve
from jst.circuit.store import to_bytes
from jst.circuit.subject import subject_of
from jst.circuit.wrap.check import require_no_wrap
from jst.errors import ModelError, OutOfRangeError
from jst.int64 import ops
from jst.int64.evaluate import evaluate, scale_inputs
from jst.int64.graph import apply, constant
from tests.circuit.cases import Case, between, divide, lookup, piecewise, relu, rescale
from tests.circuit.helpers import checked, claim_of, compile_graph, flat, graph_of, privates_of
from tests.circuit.search import relation
from tests.int64.helpers import STEPS, graphs, passing_sample, random_graph, random_sample
from tests.slicing.helpers import Cut

TINY = replace(GOLDILOCKS, prime=251)
"""It holds values of 5 bits, and is small enough to try every element as every advice."""


def times(a, b):
    return apply(ops.Mul(), a, b)


def tiny(function, *bounds):
    return Case(graph_of(function, *bounds), TINY.prime, TINY)


WIDE = {
    "product": tiny(times, (-9, 9), (-14, 15)),
    "rescale": tiny(lambda a, b: rescale(times(a, b), 16), (-12, 12), (-14, 15)),
    "rescale by 23": tiny(lambda x: rescale(times(x, constant(21)), 23), (-6, 7)),
    "divide": tiny(divide, (-3, 4), (1, 9)),
    "wide quotient": tiny(lambda a, b: divide(times(a, constant(19)), b), (-1, 2), (1, 2)),
    "relu": tiny(lambda x: relu(times(x, constant(-37))), (-9, 9)),
    "max": tiny(lambda x: apply(ops.Max(), times(x, x), times(x, constant(11))), (-15, 15)),
    "narrow check": tiny(lambda x: checked(times(x, constant(125)), -9, 9), (-9, 9)),
    "wide check": tiny(lambda x: checked(times(x, constant(50)), -100, 200), (-9, 9)),
    "lookup": tiny(lambda x: lookup(x, [300, -2, 49, -251]), (0, 3)),
    "between": tiny(lambda x: between(times(x, constant(40)), (0, -80, 160)), (-9, 9)),
    "piecewise": tiny(
        lambda x: piecewise(times(x, constant(29)), [-300, -58, 30, 300], [7, -90, 0], [0, 1, -1]),
        (-9, 9),
    ),
}


@pytest.mark.parametrize("name", WIDE)
def test_all_advice_gives_exactly_the_kernels_output(name):
    case = WIDE[name]
    assert case.truth and relation(case.program, case.prime) == case.small_truth


def test_without_limbs_the_field_wraps_and_the_check_says_so():
    case = WIDE["rescale"]
    program = compile_subject(subject_of(case.graph, TINY, Visibility())).program
    assert relation(program, case.prime) > case.small_truth
    with pytest.raises(ModelError, match="could wrap"):
        require_no_wrap(program)


def compare_with_the_kernels(graph, weights, seed):
    """What became of two samples: each is "proved" or "refused", as the kernels have it."""
    try:
        circuit = compile_graph(graph, Visibility("public", "public", weights), GOLDILOCKS)
    except ModelError as error:
        assert "widths alone" in str(error) or "can pass" in str(error)
        return
    for extreme in (False, True):
        sample = random_sample(graph, seed, extreme=extreme)
        privates = privates_of(circuit, graph, sample)
        try:
            outputs = evaluate(graph, sample)
        except OutOfRangeError:
            assert list(violations(circuit.program, solve(circuit.program, privates)))
            yield "refused"
        else:
            expected = {"inputs": flat(scale_inputs(graph, sample)), "outputs": flat(outputs)}
            assert claim_of(circuit, privates).values == expected
            yield "proved"


@pytest.mark.parametrize("weights", ["fixed", "hashed"])
@pytest.mark.parametrize("first", range(len(STEPS)))
def test_models_of_up_to_64_bits_agree_with_the_kernels(first, weights):
    seen = Counter()

    @settings(max_examples=4, phases=[Phase.generate])
    @given(graphs(first=STEPS[first], steps=3, bits=62, max_size=40))
    def compare(graph):
        seen.update(compare_with_the_kernels(graph, weights, first))

    compare()
    assert seen.total() >= 4 and seen["proved"] >= 2, seen


@pytest.mark.parametrize("seed", [0, 1, 2, 4])
def test_wide_models_in_slices_state_the_digests_of_plain_python(seed):
    graph = random_graph(seed, steps=3, bits=62, max_size=40)
    visibility, sample = Visibility("hashed", "hashed"), passing_sample(graph, seed)
    circuit = compile_graph(graph, visibility, GOLDILOCKS)
    privates = privates_of(circuit, graph, sample, salt=7)
    publics = Cut(graph, visibility, seed=seed, field=GOLDILOCKS).publics(privates)
    assert circuit.layout.read(publics).digests == {
        "inputs": circuit.layout.inputs.digest(flat(scale_inputs(graph, sample)), 7),
        "outputs": circuit.layout.outputs.digest(flat(evaluate(graph, sample)), 7),
    }


def test_widths_of_hidden_weights_may_pass_the_field():
    def layers(x):
        for _ in range(4):
            x = times(x, constant(2**11))
        return x, rescale(x, 3)

    graph, sample = graph_of(layers, (-(2**14), 2**14), shape=()), {"x0": np.array(-9999.0)}
    circuit = compile_graph(graph, Visibility(weights="hashed"), GOLDILOCKS)
    assert min(packing.bits for packing in circuit.layout.outputs.tensors) > 64
    claim = claim_of(circuit, privates_of(circuit, graph, sample))
    assert claim.values["outputs"] == flat(evaluate(graph, sample))


@pytest.mark.parametrize("seed", range(8))
def test_a_model_that_fits_pays_nothing(seed):
    graph = random_graph(seed, steps=4)
    plain, cut = (make(graph, GOLDILOCKS, Visibility()) for make in (subject_of, make_subject))
    assert cut.tensors == plain.tensors
    assert to_bytes(compile_subject(cut).program) == to_bytes(compile_subject(plain).program)


def test_an_interval_is_asserted_only_where_its_slack_could_wrap():
    def ranges(bits):
        def layers(x):
            quotient = rescale(x, 3)
            return rescale(times(quotient, quotient), 2**20)

        program = compile_graph(graph_of(layers, (-(2**bits), 2**bits)), field=GOLDILOCKS).program
        return sum(isinstance(each, p.AssertRange) for each in program.instructions)

    assert (ranges(20), ranges(31)) == (5, 6)
