import struct
import zlib

import numpy as np

from jst.data.samples import read_samples
from jst.tensors import TensorSpec


def spec(*shape, name="x", dtype="float32", **hints):
    return TensorSpec(name, np.dtype(dtype), shape, **hints)


def read(source, *specs, name="x", **options):
    """One input's samples, stacked."""
    return np.stack([sample[name] for sample in read_samples(source, specs, **options)])


def write(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def png_chunk(kind, content):
    return (
        struct.pack(">I", len(content))
        + kind
        + content
        + struct.pack(">I", zlib.crc32(kind + content))
    )
