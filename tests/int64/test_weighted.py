"""The quick ways to multiply by weights, against Python's integers."""

import numpy as np
import pytest

from jst_ops import arithmetic, weights, winograd
from jst_ops.weights import Weights
from jst_ops.window import Window
from jst_ops.winograd import BY_FOUR, BY_TWO
from tests.int64 import reference
from tests.int64.reference import big

WIDTHS = [(8, 8), (20, 19), (24, 20), (40, 12), (6, 48)]
"""Bits of values and of weights: with room for each size of tile, for none, in limbs, and past."""


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    for name in ("_LEAST_CHANNELS", "_LEAST_TILES", "_BLOCK_TILES"):
        monkeypatch.setattr(winograd, name, 1)
    monkeypatch.setattr(weights, "BLOCK_ELEMENTS", 16)
    monkeypatch.setattr(weights, "LEAST_ROWS", 4)
    monkeypatch.setattr(arithmetic, "MANY_WEIGHTS", 1)


def near_the_ends(shape, bits):
    rng = np.random.default_rng([bits, *shape])
    return rng.choice([-1, 1, 1], shape) * (2**bits - 1 - rng.integers(0, 9, shape))


def both_convs(x, w, window, group=1):
    """As a kernel does it, and with weights that are known beforehand."""
    known = Weights(w.reshape(len(w), -1), 1)
    yield arithmetic.conv(x, w, window, group)
    yield arithmetic.weighted_conv(x, known, int(np.abs(x).max()), window, group)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("bits", "weight_bits"), WIDTHS)
def test_matmul(bits, weight_bits, order):
    x, w = near_the_ends((2, 2, 67), bits), near_the_ends((67, 41), weight_bits)
    held = np.array(w, np.int32 if weight_bits < 32 else np.int64, order=order)
    expected = big(x) @ big(w)
    assert np.array_equal(arithmetic.weighted_matmul(x, Weights(held, -2), 2**bits), expected)
    assert np.array_equal(arithmetic.matmul(x, held.astype(np.int64)), expected)


@pytest.mark.parametrize(("bits", "weight_bits"), WIDTHS)
@pytest.mark.parametrize(
    ("shape", "window", "group"),
    [
        ((2, 4, 9, 6), Window((3, 3), (1, 1), (1, 0, 2, 1), (1, 1)), 1),
        ((1, 4, 5, 4), Window.plain(3, 3), 1),
        ((1, 4, 7, 8), Window((3, 3), (2, 1), (1, 1, 0, 1), (1, 1)), 1),
        ((1, 4, 7, 8), Window((3, 3), (1, 1), (1, 1, 0, 1), (1, 2)), 1),
        ((1, 4, 9), Window((4,), (2,), (3, 0), (1,)), 1),
        ((1, 4, 6, 6), Window.plain(3, 3), 2),
    ],
)
def test_conv(shape, window, group, bits, weight_bits):
    x, w = near_the_ends(shape, bits), near_the_ends((6, 4 // group, *window.kernel), weight_bits)
    expected = reference.conv(x, w, window, group)
    assert np.array_equal(arithmetic.conv(big(x), w, window, group), expected)
    for actual in both_convs(x, w, window, group):
        assert np.array_equal(actual, expected)


@pytest.mark.parametrize("tiling", [BY_TWO, BY_FOUR])
def test_tiles_are_exact_up_to_their_limit_and_not_used_past_it(tiling):
    """For each point of a tile, values whose signs make its sum as large as it can be."""
    signs = np.where(np.kron(tiling.inputs, tiling.inputs) < 0, -1, 1)
    size, window, wrong = len(tiling.inputs), Window.plain(3, 3), 0
    w = np.zeros((9, 1, 3, 3), np.int64)
    w.reshape(9, 9)[np.diag_indices(9)] = 2**20 + 1
    limit = 2**53 // (tiling.growth * (2**20 + 1))
    for most in (limit << shift for shift in range(0, 16, 2)):
        x = signs.reshape(-1, 1, size, size) * (most - near_the_ends((size, size), 3) % 4)
        expected = reference.conv(x, w, window, 1)
        exact = np.array_equal(tiling.conv(x, tiling.transform(w), window), expected)
        assert exact or most > limit
        wrong += not exact
        for actual in both_convs(x, w, window):
            assert np.array_equal(actual, expected)
    assert wrong
