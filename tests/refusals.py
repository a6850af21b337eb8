"""Expecting a refusal by what it tells the model's owner."""

import re
from contextlib import contextmanager

import pytest

from jst.errors import OutOfRangeError


@contextmanager
def out_of_range(pattern):
    """The block must raise an OutOfRangeError whose details hold the regular expression."""
    with pytest.raises(OutOfRangeError) as caught:
        yield caught
    assert re.search(pattern, caught.value.details), caught.value.details
