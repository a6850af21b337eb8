import pytest

from tests.web.circuits import make_all
from tests.web.helpers import BACKENDS, need_export


@pytest.fixture(scope="session", params=BACKENDS)
def root(request, tmp_path_factory):
    """What `make_all` writes, in a folder with the backend's name."""
    need_export(request.param)
    folder = tmp_path_factory.mktemp("web é") / request.param
    folder.mkdir()
    make_all(folder, request.param)
    return folder
