import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def unpacked(request, tmp_path_factory):
    """The content of the test module's ARCHIVE."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name(request.module.ARCHIVE)) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def enter(unpacked, tmp_path, monkeypatch):
    """Makes a copy of one of its folders the working directory."""
    return lambda name: monkeypatch.chdir(shutil.copytree(unpacked / name, tmp_path / name))
