"""Where ONNX's shape inference and ONNX Runtime disagree, every tool follows the runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import jst
from tests.graph.helpers import normal, parse

BACKWARDS = "t = Slice(x, back, end, axis, back)"
CASES = {
    "int64": (BACKWARDS, {"back": [-1], "end": [2**63 - 1], "axis": [2]}),
    "int32": (
        BACKWARDS,
        {k: np.int32([v]) for k, v in [("back", -1), ("end", 2**31 - 1), ("axis", 2)]},
    ),
    "squeeze": ("s = Squeeze(x, no)  t = Unsqueeze(s, at)", {"no": np.int64([]), "at": [0]}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tool", ["autocast", "make-dla-compatible", "quantize"])
def test_the_result_is_the_runtimes(tmp_path, case, tool):
    body, constants = CASES[case]
    text = f"g (float[1,2,6] x) => (float[?,?,?] y) {{ {body}  u = Relu(t)  y = Neg(u) }}"
    model, result = tmp_path / "model.onnx", tmp_path / "result.onnx"
    onnx.save(parse(text, **constants), model)
    feed = {"x": normal(1, 2, 6)}
    if tool == "quantize":
        jst.quantize_model(model, result, data=feed)
        (got,) = jst.run_model(result, feed).reals["y"]
    else:
        if tool == "autocast":
            onnx.save(jst.convert_to_mixed_precision(model, keep_io_types=True), result)
        else:
            jst.apply_surgery(tool, model, result)
        (got,) = onnxruntime.InferenceSession(result).run(None, feed)
    x = feed["x"] if case == "squeeze" else feed["x"][..., ::-1]
    np.testing.assert_allclose(got, -np.maximum(x, 0), atol=0.01, strict=False)
    assert got.shape == x.shape
