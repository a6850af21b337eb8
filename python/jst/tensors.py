"""Names for the arrays and shapes that every layer of the package passes around."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.int64]
Reals = NDArray[np.float64]
Shape = tuple[int, ...]
Sample = Mapping[str, Array]


@dataclass(frozen=True)
class TensorSpec:
    """A model input or output. `None` stands for an unknown dimension."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
