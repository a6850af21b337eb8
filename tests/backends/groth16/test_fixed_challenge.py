"""A map with fixed weights that is checked by challenge has a result that the prover supplies."""

import numpy as np
import pytest

from jst.backends.groth16 import arguments
from jst.backends.groth16.poseidon import BN254
from jst.backends.groth16.system import encode_witness
from jst.circuit import integers
from jst.circuit.builder import Builder
from jst.circuit.solve import solve
from tests.backends.groth16.helpers import RealProver
from tests.backends.groth16.test_bilinear import CASES, operands


@pytest.mark.parametrize(
    ("name", "fixed"), [("batches", "a"), ("batches", "b"), ("strided", "b"), ("depthwise", "b")]
)
def test_only_the_true_result_is_accepted(monkeypatch, name, fixed):
    monkeypatch.setattr(arguments, "TERMS_IN_TIME", -1000)
    given = dict(zip("ab", operands(name), strict=True))
    builder = Builder(BN254)
    sides = [
        builder.lift(v) if k == fixed else builder.private(k, v.shape) for k, v in given.items()
    ]
    result = builder.product(CASES[name][0], *sides)
    builder.public("y", result)
    with RealProver(builder.finish()) as prover:
        assert result.ref in prover.system.supplied
        assert prover.accepts(given)
        values = solve(prover.program, given)
        for place in range(0, result.size, 3):
            error = np.zeros(result.size, np.int64)
            error[place], error[0] = -1, 1
            wrong = values[result.ref] + error.reshape(result.shape)
            publics = integers.residues(wrong, BN254.prime).ravel().tolist()
            witness = encode_witness(publics, values | {result.ref: wrong}, prover.system.supplied)
            assert "unsatisfied" in prover.gnark.ask("prove", witness)
