import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def models():
    """The folder of real models: NAME/model.onnx, calib.npz, test.npz, labels.npy."""
    folder = os.environ.get("JST_MODELS")
    if not folder:
        pytest.skip("JST_MODELS is not set")
    assert Path(folder).is_dir(), f"JST_MODELS names {folder}, which is not a folder"
    return Path(folder).resolve()
