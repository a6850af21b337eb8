import re

import numpy as np
import pytest

from jst.errors import OutOfRangeError
from jst.quantize.options import QuantizeOptions
from jst.quantize.pipeline import quantize_graph


def first_sample(models, name):
    with np.load(models / name / "test.npz") as data:
        return {key: data[key][:1] for key in data}


@pytest.mark.parametrize("data", [None, "calib.npz"])
def test_lenet5_runs_alike_everywhere(data, models, runners):
    folder = models / "lenet5"
    graph = quantize_graph(folder / "model.onnx", data and folder / data).graph
    first, *others = (run(first_sample(models, "lenet5")) for run in runners(graph))
    for other in others:
        np.testing.assert_equal(other, first)


def test_the_headroom_that_an_error_names_holds(models, runners):
    paths = models / "lenet5/model.onnx", models / "lenet5/calib.npz"
    loud = {name: x * 11 for name, x in first_sample(models, "lenet5").items()}
    with pytest.raises(OutOfRangeError) as caught:
        runners(quantize_graph(*paths).graph)[1](loud)
    headroom = int(re.search(r"--headroom (\d+)", caught.value.details)[1])
    assert 11 <= headroom <= 13
    assert runners(quantize_graph(*paths, QuantizeOptions(headroom=headroom)).graph)[1](loud)
