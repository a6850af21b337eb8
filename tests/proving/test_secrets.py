"""What is published, and what an error says, holds no weights, inputs or salts."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import jst
from tests.commands import ok, refused
from tests.web.helpers import need_export

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("format", ["verifier", "web"])
def test_fixed_weights_are_exported_only_when_asked(format):
    if format == "web":
        need_export("transparent")
    ok("compile", "m.onnx", "-c", "fixed")
    ok("compile", "m.onnx", "-c", "hashed", "--weight-visibility", "hashed")
    export = ["export", "--format", format, "-c"]
    message = refused(*export, "fixed", "-o", "out")
    assert "--with-weights" in message and "hashed" in message and not Path("out").exists()
    ok(*export, "fixed", "-o", "out", "--with-weights")
    assert "--with-weights" in refused(*export, "out", "-o", "again")
    for without_weights in ("hashed", "c"):
        ok(*export, without_weights, "-o", f"{without_weights}-out")
        ok(*export, without_weights, "-o", f"{without_weights}-out", "--with-weights")


def test_only_the_details_of_a_range_error_hold_numbers():
    data = np.float32([[0, 0, 0, 0], [0, 0, 98765, 0]])
    np.save("far.npy", data)
    with pytest.raises(jst.OutOfRangeError) as caught:
        jst.run_model("m.onnx", data)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        for text in (str(error), repr(error), error.message + error.remedy):
            assert "'x'" in text and re.findall(r"\d+", text) == ["1"]  # the sample's number
        assert error.details.startswith("Sample 1: Tensor 'x' holds 98765")
    assert "holds 98765" in refused("run", "m.onnx", "-i", "far.npy")
