"""Field arithmetic equals Python's integers modulo the prime, across the limits of int64."""

import itertools

import numpy as np
import pytest

from jst.backends.groth16.poseidon import BN254, PRIME
from jst.circuit import hints, integers
from jst.circuit.builder import Builder
from jst.circuit.program import Combine, Contraction, Convolution, Private
from jst.circuit.solve import solve
from jst_ops.window import Window

EDGES = [0, 1, -1, 2**31, 3037000500, 2**62, 2**63 - 1, -(2**63), 2**63, PRIME // 2, PRIME - 2]


def residue(array):
    return integers.residues(integers.reduced(array, PRIME), PRIME).ravel().tolist()


def test_operations_agree_with_big_integers():
    for a, b in itertools.product(EDGES, repeat=2):
        x, y = integers.array([a]), integers.array(b)
        assert residue(integers.add(x, y)) == [(a + b) % PRIME]
        assert residue(integers.multiply(x, y)) == [a * b % PRIME]
        rows, columns = integers.array([[a, a, 1]]), integers.array([[b], [b], [a]])
        expected = [(2 * a * b + a) % PRIME]
        assert residue(integers.bilinear(Contraction(), rows, columns)) == expected
        form = Convolution(Window.plain(3), 1)
        assert residue(integers.bilinear(form, rows[None], columns.T[None])) == expected


def test_small_results_return_to_int64():
    inverse = integers.array([pow(3, -1, PRIME)])
    result = integers.reduced(integers.multiply(inverse, np.array(-6)), PRIME)
    assert result.dtype == np.int64 and result.tolist() == [-2]


@pytest.mark.parametrize("x", EDGES)
def test_limbs_are_the_bits_of_the_value(x):
    shifts, widths = [0, 16, 60, 130], [16, 44, 70, 124]
    limbs = hints.limbs(integers.array([x]), np.array(shifts), np.array(widths))
    assert (
        sum(int(limb) << shift for limb, shift in zip(limbs[0], shifts, strict=True)) == x % 2**254
    )


def test_linear_algebra_on_wires_is_one_statement():
    builder = Builder(BN254)
    x, y = builder.private("x", (2,)), builder.private("y", ())
    ref = (5 - (np.array([2, 3]) * x - y) * 2 + x).ref
    program = builder.finish()
    assert [type(instruction) for instruction in program.instructions] == [
        Private,
        Private,
        Combine,
    ]
    assert solve(program, {"x": np.array([1, 10]), "y": np.array(4)})[ref].tolist() == [10, -37]
