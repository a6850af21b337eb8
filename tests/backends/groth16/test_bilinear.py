"""Linear maps, products and Freivalds' check in the real prover."""

import numpy as np
import pytest

from jst.backends.groth16 import count
from jst.backends.groth16.poseidon import BN254
from jst.backends.groth16.system import SHARED, Kind
from jst.circuit import integers
from jst.circuit.builder import Builder
from jst.circuit.program import Contraction, Convolution, Elementwise
from jst_ops.window import Window
from tests.backends.groth16.helpers import RealProver

STRIDED = Window((3, 2), (2, 1), (1, 0, 2, 1), (1, 2))
CASES = {
    "elementwise": (Elementwise(), (2, 1, 3), (4, 1)),
    "vector": (Contraction(), (1, 5), (5, 3)),
    "outer": (Contraction(), (3, 1), (1, 2)),
    "matrices": (Contraction(), (7, 8), (8, 9)),
    "batches": (Contraction(), (2, 1, 5, 6), (2, 6, 5)),
    "small window": (Convolution(Window.plain(2), 2), (1, 2, 3), (2, 1, 2)),
    "strided": (Convolution(STRIDED, 2), (2, 4, 5, 4), (6, 2, 3, 2)),
    "depthwise": (Convolution(Window((5,), (3,), (2, 4), (2,)), 1), (1, 2, 20), (6, 2, 5)),
}
CHALLENGED = ["matrices", "batches", "strided", "depthwise"]


def operands(name):
    generator = np.random.default_rng(0)
    return [generator.integers(-99, 99, shape) for shape in CASES[name][1:]]


@pytest.mark.parametrize("name", CASES)
def test_maps_with_a_constant_on_either_side_are_free_and_right(name):
    form, (a, b) = CASES[name][0], operands(name)
    builder = Builder(BN254)
    builder.layer = "map"
    left = builder.product(form, builder.private("a", a.shape), builder.lift(b))
    right = builder.product(form, builder.lift(a), builder.private("b", b.shape))
    builder.layer = "output"
    builder.public("y", (left + right * 3 + 5).reshape(-1)[::3])
    assert "map" not in count(builder.finish())
    with RealProver(builder.finish()) as prover:
        proof, publics = prover.prove({"a": a, "b": b})
        assert prover.verify(proof, publics)
    assert (
        publics
        == integers.residues(4 * integers.bilinear(form, a, b) + 5, BN254.prime)
        .ravel()[::3]
        .tolist()
    )


@pytest.mark.parametrize("name", CASES)
def test_only_the_true_product_is_accepted(name):
    form, (a, b) = CASES[name][0], operands(name)
    c = integers.bilinear(form, a, b)
    builder = Builder(BN254)
    privates = {"a": a, "b": b, "c": c}
    builder.assert_product(*(builder.private(k, v.shape) for k, v in privates.items()), form)
    with RealProver(builder.finish()) as prover:
        assert prover.count() == sum(prover.system.count().values())
        assert (prover.system.count()[SHARED] > 1) == (name in CHALLENGED)
        assert prover.accepts(privates)
        # One wrong element, and every pair that includes it, with errors that cancel if two
        # elements get the same weight. Weights r^i × (r²)^j would give (2, 0) that of (0, 1).
        for first in (0, 1):
            for second in range(first, min(c.size, 80)):
                error = np.zeros(c.size, np.int64)
                error[second], error[first] = -1, 1
                assert not prover.accepts(privates | {"c": c + error.reshape(c.shape)})


def test_a_product_of_two_secrets_needs_no_advice():
    form, (a, b) = CASES["matrices"][0], operands("matrices")
    builder = Builder(BN254)
    product = builder.product(form, builder.private("a", a.shape), builder.private("b", b.shape))
    builder.public("y", product[0] * product[1])
    with RealProver(builder.finish()) as prover:
        _, publics = prover.prove({"a": a, "b": b})
    assert publics == integers.residues((a @ b)[0] * (a @ b)[1], BN254.prime).tolist()


def test_the_cost_of_a_checked_convolution_follows_its_operands():
    builder = Builder(BN254)
    shapes = {"x": (1, 16, 32, 32), "w": (16, 16, 3, 3), "y": (1, 16, 32, 32)}
    form = Convolution(Window((3, 3), (1, 1), (1, 1, 1, 1), (1, 1)), 1)
    builder.assert_product(*(builder.private(*item) for item in shapes.items()), form)
    assert sum(count(builder.finish()).values()) < 1.1 * sum(map(np.prod, shapes.values()))


def test_maps_in_a_row_get_wires_between_them():
    generator = np.random.default_rng(1)
    x, first, second = (generator.integers(1, 9, s) for s in [(30, 70), (70, 2), (40, 30)])
    builder = Builder(BN254)
    inner = builder.product(Contraction(), builder.private("x", x.shape), builder.lift(first))
    outer = builder.product(Contraction(), builder.lift(second), inner)
    builder.public("y", outer)
    with RealProver(builder.finish()) as prover:
        assert [step.size for step in prover.system.steps if step.kind == Kind.PIN] == [60]
        assert prover.count() == 60 + 80 + 1
        assert prover.prove({"x": x})[1] == (second @ x @ first).ravel().tolist()


def test_sums_that_share_their_wires_neither_explode_nor_get_wires():
    mix = np.random.default_rng(2).integers(1, 9, (8, 8))
    builder = Builder(BN254)
    state = builder.private("x", (3, 8))
    for _ in range(60):
        state = builder.product(Contraction(), state, builder.lift(mix))
    builder.public("y", state)
    with RealProver(builder.finish()) as prover:
        assert prover.count() == 24 + 1
        assert prover.accepts({"x": np.arange(24).reshape(3, 8)})


def test_the_commitment_hides_the_secrets_and_the_proof_binds_the_statement():
    builder = Builder(BN254)
    x = builder.private("x", (1,))
    builder.public("y", x * x)
    with RealProver(builder.finish()) as prover:
        (one, publics), (other, _) = (prover.prove({"x": np.array([3])}) for _ in range(2))
        assert all(one[i : i + 32] != other[i : i + 32] for i in range(0, len(one), 32))
        assert prover.verify(one, publics)
        assert not prover.verify(one, [10])
        assert not prover.verify(one, [9, 0])
        assert not prover.verify(one[:256] + other[256:], publics)
