"""Taking a model's inputs from a sample, and scaling them as the int64 file does."""

import numpy as np

from jst.data.values import convert, is_float
from jst.errors import DataError
from jst.int64.graph import Port
from jst.tensors import Array, Ints, Sample
from jst_ops.scaling import scale_integers, scale_reals


def take_input(port: Port, sample: Sample) -> Array:
    """The port's array in the model's own type. NaN and infinity are left to the range check."""
    name, dtype = port.spec.name, port.spec.dtype
    if name not in sample:
        raise DataError(f"The sample has no input '{name}'.", f"It holds {sorted(sample)}.")
    value = np.asarray(sample[name])
    if value.shape != port.tensor.shape:
        raise DataError(
            f"Input '{name}' has shape {list(value.shape)}.",
            f"The model takes {list(port.tensor.shape)}.",
        )
    if value.dtype == dtype or (is_float(dtype) and is_float(value.dtype)):
        with np.errstate(over="ignore"):
            return value.astype(dtype, copy=False)
    return convert(value[None], port.spec, "The sample").reshape(value.shape)


def scale_input(value: Array, scale: int) -> Ints:
    """round-half-even(value × scale), or the lowest int64 where that has no int64 form."""
    if is_float(value.dtype):
        return scale_reals(value, scale)
    return scale_integers(value if value.dtype == np.uint64 else value.astype(np.int64), scale)
