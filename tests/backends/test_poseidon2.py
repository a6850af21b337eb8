"""The transparent backend's digest, against the crate, the gadget and the recipe in the docs."""

import numpy as np
import pytest

from jst.backends.transparent.poseidon2 import GOLDILOCKS, PRIME, permute
from jst.circuit.builder import Builder
from jst.circuit.check import check
from jst.circuit.gadgets.digest import hash_message
from jst.circuit.solve import public_values, solve


def test_the_permutation_gives_the_known_answer_of_p3_goldilocks():
    expected = """f292ab67c0f14b03 0a32f1b37656544c 053c61ab895498de 02ff92e55b196ffb
    58176e8f6f58cab2 b0aa1206e7aec0f8 e90c13f3dce83ca4 f4da15333edf39c2
    23b701c053c2ca6c d233d593dcdfbf58 4effa5f9516fb52e 0aaf4489f1f40166"""
    assert permute(range(12)) == [int(word, 16) for word in expected.split()]


@pytest.mark.parametrize("length", [1, 8, 9, 30])
def test_the_gadget_gives_the_plain_hash(length):
    message = [PRIME - 1, *(pow(7, 99 + i, PRIME) for i in range(length - 1))]
    builder = Builder(GOLDILOCKS)
    builder.public("digest", hash_message(builder.private("message", (length,))))
    program = builder.finish()
    values = solve(program, {"message": np.array(message, object)})
    check(program, values)
    assert public_values(program, values) == GOLDILOCKS.sponge.hash(message)
