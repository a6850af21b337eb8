import numpy as np
import pytest

from jst.metrics import ErrorMeter


def measured(wanted, got):
    meter = ErrorMeter()
    for right, actual in zip(wanted, got, strict=True):
        meter.add({"y": np.array([right], float)}, {"y": np.array([actual], float)})
    return meter.result()


def test_a_small_column_counts_by_its_own_peak():
    result = measured([[1e5, 0.02], [2e5, 0.01]], [[1e5, 0.02], [2e5, 0.0]])
    worst = result.worst_column
    assert result.error == pytest.approx(0.01 / 2e5)
    assert (worst.error, worst.output, worst.column, worst.sample) == (0.5, "y", 1, 1)


def test_usual_samples_count_by_their_size_and_an_outlier_by_its_own():
    result = measured([[2], [1], [-2], [1], [1000]], [[2], [1.5], [-2], [1], [1010]])
    assert result.worst_column.error == 0.01
    assert (result.worst_sample.error, result.worst_sample.sample) == (0.25, 1)


def test_a_tiny_probability_need_not_have_all_its_digits():
    result = measured([[1 - 1e-9, 1e-9]] * 2, [[1, 0]] * 2)
    assert result.strict_error < 1e-7


def test_labels_count_in_the_strict_error_only():
    meter = ErrorMeter()
    meter.add({"y": np.ones(2), "i": np.arange(4)}, {"y": np.ones(2), "i": np.array([0, 1, 3, 2])})
    assert (meter.result().error, meter.result().strict_error) == (0, 0.5)
