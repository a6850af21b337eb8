import pytest

from jst.backends.transparent import driver


@pytest.fixture(autouse=True)
def needs_rust():
    if not driver.EXECUTABLE.is_file():
        pytest.skip("jst was installed without cargo")
