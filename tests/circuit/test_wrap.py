"""The wrap check: its bounds hold for every witness, and it refuses what could wrap."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import jst
from jst.backends.transparent.poseidon2 import GOLDILOCKS, PRIME
from jst.circuit import compile as compiler
from jst.circuit import program as p
from jst.circuit.builder import Builder
from jst.circuit.gadgets.digest import hash_message, pack_naturals, salt
from jst.circuit.wrap.bounds import Bounds
from jst.circuit.wrap.check import require_no_wrap
from jst.errors import ModelError
from jst.int64 import ops
from jst.int64.file import save_graph
from jst.int64.graph import apply
from jst.int64.interval import Interval
from tests.circuit.cases import NARROW_CASES
from tests.circuit.helpers import graph_of, without
from tests.circuit.search import witnesses


@pytest.mark.parametrize("name", NARROW_CASES)
def test_bounds_hold_for_every_witness_also_with_an_assertion_missing(name):
    case = NARROW_CASES[name]
    for program in (case.program, without(case.program, case.assertions[-1])):
        bounds = Bounds(case.prime)
        bounds.follow(program.instructions)
        for batch in witnesses(program, case.prime):
            for ref, residues in batch.items():
                if known := bounds[ref]:
                    above = (residues - known.low % case.prime) % case.prime
                    assert above.max(initial=0) <= known.high - known.low, ref


def program_of(write, prime=PRIME):
    builder = Builder(replace(GOLDILOCKS, prime=prime))
    x, y = builder.private("x", (2,)), builder.private("y", (2,))
    builder.assert_range(x, 0, 50)
    builder.assert_range(y, 0, 2)
    builder.layer = "dense_7"
    write(builder, x, y)
    return builder.finish()


@pytest.mark.parametrize(
    "write",
    [
        lambda b, x, y: b.assert_zero(2 * x + y - 1),
        lambda b, x, y: b.assert_range(x * y, -1, 5),
        lambda b, x, y: b.assert_product(x, y, 3 - 2 * y),
        lambda b, x, y: b.assert_product(2 * x + 1, y, 0),
        lambda b, x, y: b.assert_table((2 * x)[:, None], np.array([[-1], [4]])),
        lambda b, x, y: b.assert_zero(x.reshape(1, 2) @ np.array([[1], [1]]) + 1),
    ],
)
def test_an_equation_passes_only_if_its_sides_differ_by_less_than_the_prime(write):
    require_no_wrap(program_of(write))
    with pytest.raises(ModelError, match=r"'dense_7'.*could wrap"):
        require_no_wrap(program_of(write, 101))


def random_program(rng, prime):
    """Assertions of every kind on sums and products of three values. Not all are bounded."""
    builder = Builder(replace(GOLDILOCKS, prime=prime))
    wires = [builder.private(name, (1,)) for name in "abc"]
    for _ in range(rng.randint(3, 6)):
        x, y, z = (rng.choice(wires) for _ in range(3))
        low, other = rng.randint(-3, 3), rng.choice([x + y, x - y, x - 2 * y, x + 1, x, x])
        match rng.randrange(8):
            case 0:
                wires.append(x * y)
            case 1:
                builder.assert_zero(other)
            case 2:
                builder.assert_product(x, y, z)
            case 3:
                builder.assert_product(x - y, x - z, 0)
                builder.assert_range(2 * x - y - z, 0, 3)
            case 4:
                builder.assert_table(builder.concatenate([x, y]), np.array([[0, low], [2, 1]]))
            case _:
                builder.assert_range(other, low, low + rng.randint(0, 4))
    return builder.finish()


def holds(program, privates, modulus):
    """For each row of `privates`, whether all assertions hold. A huge modulus is no modulus."""
    values, good = dict(enumerate(privates.T[:, :, None])), np.ones(len(privates), bool)
    for ref, each in list(enumerate(program.instructions))[len(values) :]:
        read = [values[x] for x in p.reads(each)]
        match each:
            case p.Constant():
                values[ref] = np.zeros((len(privates), 1), int) + np.broadcast_to(
                    each.values, each.shape
                )
            case p.Combine():
                values[ref] = sum(map(np.multiply, read, each.coefficients)) + each.offset
            case p.Product():
                values[ref] = read[0] * read[1]
            case p.Select():
                values[ref] = np.hstack(read)
            case p.AssertZero():
                good &= (read[0] % modulus == 0).all(1)
            case p.AssertBilinear():
                good &= ((read[0] * read[1] - read[2]) % modulus == 0).all(1)
            case p.AssertRange():
                good &= ((read[0] - each.low) % modulus <= each.high - each.low).all(1)
            case p.AssertTable():
                good &= ((read[0][:, None] - each.table) % modulus == 0).all(2).any(1)
    return good


def test_every_witness_of_a_random_program_that_passes_is_one_in_the_integers():
    prime, rng, passed = 11, random.Random(0), 0
    residues = np.array(list(product(range(prime), repeat=3)))
    for _ in range(400):
        program, bounds = random_program(rng, prime), Bounds(prime)
        try:
            require_no_wrap(program)
        except ModelError:
            continue
        bounds.follow(program.instructions)
        found = residues[holds(program, residues, prime)]
        ranges = (range(x.low, x.high + 1) if (x := bounds[i]) else range(prime) for i in range(3))
        lifts = np.array(list(product(*ranges)))
        exact = lifts[holds(program, lifts, 2**62)] % prime
        assert set(map(tuple, found)) == set(map(tuple, exact))
        passed += bool(len(found))
    assert passed > 15


def test_advice_that_no_range_bounds_is_refused():
    def rescale(builder, x, y):
        quotient = builder.advice("quotient/1", x.shape, [x, builder.lift(4)], 0)
        builder.assert_range(x - 4 * quotient, 0, 3)

    with pytest.raises(ModelError, match=r"'dense_7'.*no constraint bounds"):
        require_no_wrap(program_of(rescale))


def packed(bounds, show, derived=None):
    """A program that packs two values into slots of 4 bits."""
    builder = Builder(GOLDILOCKS)
    x = builder.private("x", (2,))
    if bounds:
        builder.assert_range(x, *bounds)
    builder.public("x", show(pack_naturals(x, 4, derived)))
    return builder.finish()


def hashed(x):
    return hash_message(x.builder.concatenate([salt(x.builder, "salt"), x]))


@pytest.mark.parametrize("show", [lambda x: x, hashed], ids=["public", "hashed"])
def test_a_packed_value_must_stay_in_its_slot(show):
    """Otherwise [16, 0] and [0, 1] would be one statement."""
    require_no_wrap(packed((0, 15), show))
    require_no_wrap(packed((0, 31), show, Interval(0, 15)))
    for bounds, derived in [((0, 16), None), ((-1, 14), None), ((0, 31), Interval(1, 16))]:
        with pytest.raises(ModelError, match="may leave its slot"):
            require_no_wrap(packed(bounds, show, derived))
    with pytest.raises(ModelError, match="no constraint bounds"):
        require_no_wrap(packed(None, show, Interval(0, 15)))


def test_slots_must_not_outgrow_the_field():
    builder = Builder(GOLDILOCKS)
    x = builder.private("x", (2,))
    builder.assert_range(x, 0, 2**32 - 1)
    builder.public("x", x.dot(np.array([1, 2**32])))
    with pytest.raises(ModelError, match="may leave its slot"):
        require_no_wrap(builder.finish())


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_a_compiled_tensor_in_too_narrow_slots_is_refused(side):
    graph = graph_of(lambda x: apply(ops.Rescale(3), x), (-100, 100), shape=(3,))
    subject = compiler.make_subject(graph, GOLDILOCKS, jst.Visibility("hashed"))
    require_no_wrap(compiler.compile_subject(subject).program)
    section = getattr(subject.layout, side)
    narrow = tuple(replace(x, bits=x.bits - 1) for x in section.tensors)
    layout = replace(subject.layout, **{side: replace(section, tensors=narrow)})
    with pytest.raises(ModelError, match="may leave its slot"):
        require_no_wrap(compiler.compile_subject(replace(subject, layout=layout)).program)


def test_compile_refuses_by_name_should_the_limbs_ever_be_missing(tmp_path, monkeypatch):
    def layers(a, b):
        return apply(ops.Divide(), a, b, layer="softmax")

    model = tmp_path / "m.onnx"
    save_graph(graph_of(layers, (0, 2**40), (1, 2**30)), model)
    jst.compile_model(model, tmp_path / "c", backend="transparent")
    monkeypatch.setattr(compiler, "cut_into_limbs", lambda subject: subject)
    with pytest.raises(ModelError, match=r"'softmax'.*could wrap"):
        jst.compile_model(model, tmp_path / "c", backend="transparent")
