import math

import numpy as np
import pytest

from jst.metrics import ErrorMeter
from jst.tools.ranges import Range, collect_ranges


def test_ranges_cover_all_samples_and_keep_the_first_shape():
    samples = [{"x": np.int8(values)} for values in ([], [3, 5], [-128], [4, 4, 4])]
    ranges = collect_ranges(
        lambda s: {"half": s["x"] / 2, "none": np.zeros((0, 2)), "list": []}, samples
    )
    assert ranges == {
        "x": Range(-128, 5, (0,)),
        "half": Range(-64, 2.5, (0,)),
        "none": Range(0, 0, (0, 2)),
    }
    assert ranges["x"].peak == 128


@pytest.mark.parametrize("order", [[1, math.nan, 9], [math.nan, 1], [1, math.nan]])
def test_nan_sticks_to_a_range(order):
    assert math.isnan(collect_ranges(dict, [{"x": np.array([0, v])} for v in order])["x"].peak)


def measure(*pairs, **options):
    meter = ErrorMeter(**options)
    for wanted, got in pairs:
        meter.add(*({k: np.array(v) for k, v in each.items()} for each in (wanted, got)))
    return meter.result()


def test_error_is_relative_to_the_peak_over_all_samples_and_the_worst_counts():
    result = measure(
        ({"a": [1.0], "b": [2.0]}, {"a": [2], "b": [2.5]}),
        ({"a": [-10.0], "b": [0.0]}, {"a": [-10], "b": [0]}),
    )
    assert (result.error, result.per_output, result.top1_agreement) == (
        0.25,
        {"a": 0.1, "b": 0.25},
        None,
    )


@pytest.mark.parametrize(
    ("wanted", "got", "error"),
    [
        ([1.0, 2], [math.nan, 2], math.inf),
        ([math.nan, 2], [math.nan, 2], math.inf),
        ([1.0, 2], [math.inf, 2], math.inf),
        ([-math.inf, 2], [-math.inf, 3], 0.5),
        ([1.0, 1], [1], math.inf),
        ([0.0], [0.25], 0.25),
    ],
)
def test_special_values(wanted, got, error):
    assert measure(({"y": wanted}, {"y": got}), ({"y": [0.0]}, {"y": [0]})).error == error


def test_top1_counts_ties_in_the_reference_as_agreement():
    rows = [
        ([1.0, 3, 3], [1, 2, 3]),
        ([3.0, 1, 2], [2, 1, 3]),
        ([1.0, 0, 0], [math.nan, 0, 0]),
        ([0.0, 1, 0], [0, 9, 0]),
    ]
    result = measure(*(({"y": [wanted]}, {"y": [got]}) for wanted, got in rows))
    assert (result.top1_agreement, result.flipped) == (0.5, (1, 2))
    image = {"y": np.ones((1, 3, 4, 4))}
    assert measure((image, image)).top1_agreement is None


def test_labels_count_by_agreement_unless_they_are_quantities():
    pair = ({"label": [100, 4], "p": [1.0]}, {"label": [100.0, 5], "p": [1]})
    result = measure(pair)
    assert (result.error, result.top1_agreement, result.labels_match) == (0, 0.5, False)
    assert measure(pair, quantities=["label"]).error == 0.01
