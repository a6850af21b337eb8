"""Names for the arrays and shapes that every layer of the package passes around."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
    columns: tuple[str, ...] = field(default=(), compare=False)
    """The names that the calibration table gave to an input's flat values, if it gave any."""
    image: tuple[int, ...] = field(default=(), compare=False)
    """Height, width and channels of the calibration images, where the shape does not say them."""
    missing: bool = field(default=False, compare=False)
    """Whether the model handles missing values in this input, which samples hold as NaN."""
