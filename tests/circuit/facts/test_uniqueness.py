"""No advice gives a fact another value: not in a tie, and not at the threshold."""

import numpy as np
import pytest

from jst.circuit import integers
from jst.circuit import program as p
from jst.circuit.check import violations
from jst.circuit.facts import fact_values
from jst.circuit.solve import public_values, solve
from tests.backends.groth16.helpers import RealProver
from tests.backends.transparent.helpers import sides, with_advice, with_free_advice
from tests.circuit.cases import Case
from tests.circuit.facts.helpers import FIELDS, echo, with_facts
from tests.circuit.helpers import compile_graph, privates_of
from tests.circuit.search import relation

SMALL = {
    "y >= 1": echo((1,), (-5, 6), scale=2),
    "y > 1": echo((1,), (-5, 6), scale=2),
    "y <= -1.25": echo((1,), (-5, 6), scale=2),
    "y < 3": echo((1,), (-5, 6), scale=2),
    "argmax(y[:2])": echo((2,), (-2, 2), scale=(1, 2)),
    "argmax(y)": echo((3,), (0, 1)),
}


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("text", SMALL)
def test_all_advice_gives_exactly_the_fact(text, field):
    graph = SMALL[text]
    case = Case(with_facts(graph, text), 71)
    (packing,) = case.circuit.layout.outputs.tensors
    for x, publics in case.truth.items():
        assert [packing.unpack(publics)] == fact_values(graph.outputs, [text], {"y": np.array(x)})
    program = compile_graph(case.graph, field=FIELDS[field]).program
    assert relation(program, case.prime) == case.small_truth


def forgers(program, privates):
    """Each changes one element of the advice, and goes on as an honest prover would."""
    values, prime = solve(program, privates), program.field.prime
    for ref, advice in enumerate(program.instructions):
        if not isinstance(advice, p.Advice):
            continue
        for place in {0, values[ref].size - 1, int(np.argmax(values[ref]))}:
            for step in (1, -1, -2, 64, pow(2, -1, prime)):

                def forge(instruction, honest, advice=advice, place=place, step=step):
                    if instruction != advice:
                        return honest
                    forged = np.array(honest, object)
                    forged.flat[place] += step
                    return integers.array(forged)

                yield forge


TIED = np.where(np.isin(np.arange(70), [3, 5, 69]), 9, -9)


@pytest.mark.parametrize(
    ("text", "graph", "x"),
    [
        ("y >= 0.5", echo((1,), scale=16), [8]),
        ("y > 0.5", echo((1,), scale=16), [8]),
        ("y < 0.5", echo((1,), (-(2**62), 2**62), scale=2**62), [2**61]),
        ("argmax(y)", echo((2,)), [17, 17]),
        ("argmax(y)", echo((2,), (-(2**62), 2**62)), [2**62, 2**62]),
        ("argmax(y)", echo((70,), (-9, 9)), TIED),
    ],
)
def test_both_provers_reject_forged_advice(text, graph, x):
    facts = with_facts(graph, text)
    wide, narrow = (compile_graph(facts, field=field) for field in FIELDS.values())
    privates = privates_of(wide, facts, {"x": np.array(x)})
    with RealProver(wide.program) as prover:
        assert prover.accepts(privates)
        assert not any(prover.accepts(privates, f) for f in lies(wide.program, privates))
    privates = privates_of(narrow, facts, {"x": np.array(x)})
    with sides(with_free_advice(narrow.program)) as both:
        assert both.accepts(with_advice(narrow.program, privates))
        forged = (with_advice(narrow.program, privates, f) for f in lies(narrow.program, privates))
        assert not any(map(both.accepts, forged))


def lies(program, privates):
    """A few forgers that state another value. The checker must refuse every forger."""
    truth, found = public_values(program, solve(program, privates)), []
    for forge in forgers(program, privates):
        values = solve(program, privates, forge)
        assert list(violations(program, values))
        found += [forge] * (public_values(program, values) != truth)
    assert found
    return found[:: -(-len(found) // 3)]
