"""The challenge check with constant weights, and the choice of it by cost."""

import numpy as np
import pytest

from jst.backends.groth16 import arguments
from jst.backends.groth16.flatten import flatten
from jst.backends.groth16.lower import lower
from jst.backends.groth16.poseidon import BN254
from jst.backends.groth16.system import encode_witness
from jst.circuit import integers
from jst.circuit.builder import Builder
from jst.circuit.program import Contraction, Convolution
from jst.circuit.solve import solve
from jst_ops.window import Window
from tests.backends.groth16.helpers import RealProver

PADDED = Convolution(Window((3, 3), (1, 1), (1, 1, 1, 1), (1, 1)), 1)
CASES = {
    "right": (Contraction(), (7, 8), (8, 9), "b"),
    "left": (Contraction(), (7, 8), (2, 8, 9), "a"),
    "strided": (
        Convolution(Window((3, 2), (2, 1), (1, 0, 2, 1), (1, 2)), 2),
        (2, 4, 5, 4),
        (6, 2, 3, 2),
        "b",
    ),
}


def product(form, a, b, fixed):
    builder = Builder(BN254)
    left = builder.lift(a) if fixed == "a" else builder.private("x", a.shape)
    right = builder.lift(b) if fixed == "b" else builder.private("x", b.shape)
    result = builder.product(form, left, right)
    builder.assert_zero(result - builder.private("c", result.shape))
    return builder.finish(), result.ref


@pytest.mark.parametrize("name", CASES)
def test_only_the_true_product_passes_the_challenge(name, monkeypatch):
    monkeypatch.setattr(arguments, "TERMS_IN_TIME", 0)
    form, *shapes, fixed = CASES[name]
    a, b = (np.random.default_rng(1).integers(-99, 99, shape) for shape in shapes)
    program, ref = product(form, a, b, fixed)
    c = integers.bilinear(form, a, b)
    with RealProver(program) as prover:
        assert ref in prover.system.supplied
        assert prover.count() == sum(prover.system.count().values())
        for place in [None, *range(0, c.size, 5)]:
            claimed = c.copy()
            if place is not None:
                claimed.flat[place] += 1
                claimed.flat[(place + 7) % c.size] -= place % 2
            values = solve(prover.program, {"x": b if fixed == "a" else a, "c": claimed})
            witness = encode_witness([], values | {ref: claimed}, prover.system.supplied)
            assert ("proof" in prover.gnark.ask("prove", witness)) == (place is None)


def test_a_large_convolution_costs_its_activations_and_weights():
    x, w = np.zeros((1, 128, 28, 28), np.int64), np.ones((128, 128, 3, 3), np.int64)
    system = flatten(lower(product(PADDED, x, w, "b")[0]))
    assert sum(system.count().values()) < 3.1 * x.size
    assert system.terms < 20 * x.size + w.size < x.size * w[0].size / 50


@pytest.mark.parametrize(
    ("form", "a", "b"),
    [(PADDED, (1, 16, 32, 32), (16, 16, 3, 3)), (Contraction(), (1, 4096), (4096, 4096))],
)
def test_small_layers_and_single_vectors_stay_free(form, a, b):
    chosen = arguments.cheaper_strategy(form, a, b, "b")
    assert not chosen.challenge and chosen.constraints == 0
