"""An unchanged int64 model keeps the circuit digest that the first release gave it.

released/ holds a model with a convolution, a pool, a table and a division, and the digests that
release computed for it. Never write them again.
"""

import json
from pathlib import Path

import pytest

import jst

RELEASED = Path(__file__).with_name("released")
DIGESTS = json.loads((RELEASED / "digests.json").read_text())


@pytest.mark.parametrize("case", DIGESTS)
def test_the_digest_is_that_of_the_release(tmp_path, case):
    *modes, memory = case.split()
    visibility = jst.Visibility(*modes)
    result = jst.compile_model(
        RELEASED / "model.int64.onnx",
        tmp_path,
        visibility=visibility,
        max_memory=memory,
        backend="groth16",
    )
    assert [result.digest, len(result.slices)] == DIGESTS[case]
