import pytest

from jst.backends.transparent import driver
from tests.docs.test_proving import blocks, files, run  # noqa: F401


@pytest.mark.skipif(not driver.EXECUTABLE.is_file(), reason="jst was installed without cargo")
def test_the_commands():
    verified = run(blocks("transparent.md", "sh"))[-1]
    assert verified["valid"] and verified["backend"] == "transparent"
