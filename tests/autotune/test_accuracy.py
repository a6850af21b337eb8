import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest

from jst.autotune.accuracy import Bound, Judge, hold_back, most_agreement
from jst.errors import DataError, JstError


def outputs(rows):
    return [{"y": row[None]} for row in rows]


@pytest.mark.parametrize("squash", [lambda x: x, lambda x: softmax(x, axis=1), expit])
def test_the_bound_from_48_samples_covers_the_rate_counted_on_many(squash):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, (200_000, 10))
    noisy = logits + rng.normal(0, 0.05, logits.shape)
    flips = np.mean(logits.argmax(1) != noisy.argmax(1))
    bounds = []
    for start in range(0, 48 * 60, 48):
        clean, seen = (outputs(squash(rows[start : start + 48])) for rows in (logits, noisy))
        bounds.append(1 - Judge(Bound(0.005, 0.99), clean)(0, seen).agreement)
    assert np.mean(np.array(bounds) >= flips) >= 0.9
    assert np.median(bounds) < 2.5 * flips


def test_the_load_is_the_share_of_the_tolerance():
    judge = Judge(Bound(0.1), outputs(np.array([[1.0, 10.0]])))
    assert judge(7, outputs(np.array([[1.5, 10.0]]))).load == pytest.approx(0.5)
    assert not judge(7, outputs(np.array([[np.nan, 10.0]]))).acceptable


def test_other_outputs_keep_the_tolerance_beside_an_agreement():
    reference = {"y": np.array([[0.0, 5.0]]), "box": np.ones((1, 2, 2))}
    judge = Judge(Bound(0.01, 0.99), [reference])
    assert judge(1, [reference | {"y": reference["y"] + 1}]).acceptable
    assert not judge(1, [reference | {"box": reference["box"] * 1.1}]).acceptable


def test_agreement_needs_class_scores():
    with pytest.raises(JstError, match="class scores"):
        Judge(Bound(0.01, 0.99), [{"y": np.ones((1, 1))}])


@pytest.mark.parametrize("agreed", [0, 90, 99, 100])
def test_a_counted_agreement_is_bounded_as_by_the_binomial_test(agreed):
    wanted = binomtest(agreed, 100, alternative="less").proportion_ci(0.95).high
    assert most_agreement(agreed / 100, 100) == pytest.approx(wanted)


def test_a_seeded_quarter_is_held_back():
    searched, held = hold_back(range(64), seed=0)
    assert len(held) == 16 and sorted(searched + held) == list(range(64))
    assert hold_back(range(64), seed=0)[1] == held != hold_back(range(64), seed=1)[1]
    with pytest.raises(DataError, match="at least 8"):
        hold_back(range(7), seed=0)
