import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jst_ops import arithmetic
from jst_ops.window import Window
from tests.int64 import reference
from tests.int64.helpers import GENERATORS, windows
from tests.int64.reference import big

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def draw(rng, bits, *shape):
    """Random values, half of them within 3 of a limit, where carries and signs go wrong."""
    low, high = -(2**bits), 2**bits - 1
    near = np.where(rng.random(shape) < 0.5, low + rng.integers(0, 3, shape), high)
    return np.where(rng.random(shape) < 0.5, near, rng.integers(low, high, shape, endpoint=True))


def wrapped(values):
    return (values + 2**63) % 2**64 - 2**63


@settings(max_examples=60)
@given(window=windows(), block=st.integers(0, 6), rng=GENERATORS)
def test_conv_equals_big_integers(window, block, rng, monkeypatch):
    monkeypatch.setattr(arithmetic, "BLOCK_ELEMENTS", 4**block)
    group, channels, filters = rng.integers(1, 3, 3).tolist()
    bits_x, bits_w = rng.integers(1, 64, 2).tolist()
    x = draw(rng, bits_x, 2, group * channels, *(s + rng.integers(0, 3) for s in window.spans))
    w = draw(rng, bits_w, group * filters, channels, *window.kernel)
    expected = reference.conv(x, w, window, group)
    assert np.array_equal(arithmetic.conv(x, w, window, group, wrap=False), expected)
    assert np.array_equal(arithmetic.conv(x, w, window, group), wrapped(expected))
    assert np.array_equal(arithmetic.conv(big(x), big(w), window, group), expected)
    small = (x % 9).astype(float), (w % 9).astype(float)
    assert np.array_equal(
        arithmetic.conv(*small, window, group), reference.conv(*small, window, group)
    )


@pytest.mark.parametrize("terms", [1, 2, 3, 64, 1025])
def test_matmul_equals_big_integers_at_every_width(terms):
    rng = np.random.default_rng(terms)
    for bits_a in range(1, 64):
        for bits_b in {*rng.integers(1, 64, 2).tolist(), max(1, 54 - bits_a - terms.bit_length())}:
            a, b = draw(rng, bits_a, 2, 1, 2, terms), draw(rng, bits_b, 2, terms, 2)
            a[..., 0, :], b[..., 0] = 2**bits_a - 1, 2**bits_b - 1
            expected = big(a) @ big(b)
            assert np.array_equal(arithmetic.matmul(a, b, wrap=False), expected)
            assert np.array_equal(arithmetic.matmul(a, b), wrapped(expected))


def test_a_result_that_fits_is_exact_though_its_terms_do_not():
    a = np.array([[HIGHEST, HIGHEST, LOWEST, 1]])
    b = np.array([[HIGHEST], [-HIGHEST], [-1], [-1]])
    assert arithmetic.matmul(a, b).tolist() == [[HIGHEST]]


@given(windows(), GENERATORS)
def test_padding_never_wins_a_pool(window, rng):
    x = draw(rng, 63, 1, 2, *(span + rng.integers(0, 3) for span in window.spans)) | LOWEST
    expected = reference.max_pool(x, window)
    empty = np.equal(expected, None)
    assert np.array_equal(arithmetic.max_pool(x, window), np.where(empty, LOWEST, expected))
    assert np.array_equal(np.isneginf(arithmetic.max_pool(x.astype(float), window)), empty)
    if empty.any():
        with pytest.raises(ValueError, match="only padding"):
            window.output_of_pool(x.shape)
    else:
        assert window.output_of_pool(x.shape) == expected.shape


def test_a_dilated_window_can_step_over_all_elements():
    with pytest.raises(ValueError, match="only padding"):
        Window((2,), (1,), (1, 1), (3,)).output_of_pool((1, 1, 2))


def test_piecewise_takes_the_piece_that_starts_at_an_edge():
    table = np.array([-4, 0, 3]), np.array([10, -7]), np.array([2, -1])
    assert arithmetic.piecewise(np.array([-4, -1, 0, 2]), *table).tolist() == [10, 16, -7, -9]
    assert arithmetic.piecewise(np.array(-0.5), *table).tolist() == 17


@pytest.mark.parametrize("width", [1, 3, 2**61, 2**62])
def test_even_pieces_are_found_and_the_outer_ones_extend(width):
    table = np.array([-width, 0, width]), np.array([10, 20]), np.array([0, 0])
    xs = np.array([1 - 2**63, -width, -1, 0, width - 1, width, 2**63 - 1])
    assert arithmetic.piecewise(xs, *table).tolist() == [10] * 3 + [20] * 4


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("jst_ops.arithmetic", {"onnxruntime", "onnx", "jst"}),
        ("jst.int64.file", {"onnxruntime", "onnx_ir", "onnxscript", "scipy"}),
    ],
)
def test_imports_stay_light(module, heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
