"""Taking a model's inputs from a sample, and encoding them as the int64 file does."""

import numpy as np

from jst.data.values import convert, is_float, is_text
from jst.encoding import Encoding
from jst.errors import DataError
from jst.int64.graph import Port
from jst.tensors import Array, Ints, Sample
from jst_ops.scaling import ordinals, scale_integers, scale_reals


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


def encode_input(value: Array, encoding: Encoding) -> Ints:
    """The integers that stand for `value`, with the lowest int64 where there is none."""
    if is_text(value.dtype):
        codes = {word: code for code, word in enumerate(encoding.words)}
        found = [codes.get(word, len(codes)) for word in value.flat]
        return np.array(found, np.int64).reshape(value.shape)
    if encoding.ordinal:
        return ordinals(value, encoding.ordinal)
    if is_float(value.dtype):
        return scale_reals(value, encoding.broadcast_scale)
    wide = value if value.dtype == np.uint64 else value.astype(np.int64)
    return scale_integers(wide, encoding.broadcast_scale)
