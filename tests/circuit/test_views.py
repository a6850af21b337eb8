"""Movement holds no index for each element, and moves what numpy moves."""

import tracemalloc

import numpy as np
import pytest

from jst.backends.transparent.encode import encode_system
from jst.backends.transparent.lower import lower
from jst.backends.transparent.poseidon2 import GOLDILOCKS
from jst.circuit.builder import Builder
from jst.circuit.solve import solve
from jst.circuit.store import from_bytes, to_bytes
from jst.circuit.wrap.check import require_no_wrap
from jst.errors import ModelError

X = np.arange(120).reshape(4, 5, 6)
MOVES = [
    lambda x: x[1],
    lambda x: x[..., -1],
    lambda x: x[::-1, 1:4],
    lambda x: x[:, None, ::2, ..., None],
    lambda x: x[-1, ..., 4:1:-2],
    lambda x: x[:, 3:3],
    lambda x: x[:, [4, 0, 0, -2]],
    lambda x: x[..., np.array([[1, 2], [5, 0]])],
    lambda x: x[[0, 0, 0]],
    lambda x: x[[0, 1], :, [2, 3]],
    lambda x: x[1, :, [2, 3]],
    lambda x: x[X % 7 == 0],
    lambda x: x[1, 2, 3],
    lambda x: x.reshape(2, -1, 3).transpose(2, 0, 1),
    lambda x: x.take([5, 3, 1], -1),
]


@pytest.mark.parametrize("move", MOVES)
def test_a_stored_program_moves_as_numpy_does(move):
    builder = Builder(GOLDILOCKS)
    ref = move(builder.private("x", X.shape)).ref
    program = from_bytes(to_bytes(builder.finish()), GOLDILOCKS)
    np.testing.assert_array_equal(solve(program, {"x": X})[ref], move(X), strict=True)


def test_a_billion_values_are_moved_checked_and_stored_in_a_megabyte():
    tracemalloc.start()
    builder = Builder(GOLDILOCKS)
    x = builder.private("x", (1 << 20, 768))
    builder.assert_range(x, 0, 255)
    heads = x.reshape(-1, 12, 64).transpose(1, 0, 2)
    turned = builder.concatenate([-heads[..., 32:], heads[..., :32]], -1)
    builder.assert_range(turned[:, ::2] - turned[:, 1::2], -9, 9)
    program = builder.finish()
    require_no_wrap(program)
    stored = len(to_bytes(program)) + sum(map(len, encode_system(lower(program))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stored < 10_000 and peak < 1_000_000


@pytest.mark.parametrize(
    ("index", "bounds_all"),
    [
        (slice(None, None, -1), True),
        ([2, 0, 3, 1, 1], True),
        (slice(3), False),
        (slice(None, None, 2), False),
        ([0, 0, 0, 0], False),
        ([2, 0, 3, 3], False),
    ],
)
def test_a_range_bounds_a_source_only_if_it_reads_all_of_it(index, bounds_all):
    builder = Builder(GOLDILOCKS)
    x = builder.private("x", (2, 4))
    builder.assert_range(x[:, index], 0, 9)
    builder.public("x", x)
    if bounds_all:
        require_no_wrap(builder.finish())
    else:
        with pytest.raises(ModelError, match="no constraint bounds"):
            require_no_wrap(builder.finish())
