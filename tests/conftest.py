import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "jst",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("jst")


@pytest.fixture(scope="session", autouse=True)
def _heed_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, and their children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def models():
    """The folder of real models: NAME/model.onnx, calib.npz, test.npz, labels.npy."""
    folder = os.environ.get("JST_MODELS")
    if not folder:
        pytest.skip("JST_MODELS is not set")
    assert Path(folder).is_dir(), f"JST_MODELS names {folder}, which is not a folder"
    return Path(folder).resolve()
