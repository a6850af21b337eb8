"""Scaling an input as the model would, from the manifest alone."""

import ml_dtypes  # noqa: F401  (teaches numpy the names of its types)
import numpy as np

from jst.artifacts.manifest import Manifest
from jst.artifacts.salts import Flat
from jst.artifacts.witness import flat
from jst.data.samples import DataSource, pick_sample, read_samples
from jst.encoding import Encoding
from jst.int64.inputs import encode_input
from jst.tensors import TensorSpec


def read_inputs(manifest: Manifest, data: DataSource, sample: int | None) -> Flat:
    """The integers that the circuit takes for one sample."""
    tensors = manifest.layout.inputs.tensors
    specs = [TensorSpec(t.name, np.dtype(manifest.input_types[t.name]), t.shape) for t in tensors]
    values = pick_sample(read_samples(data, specs), sample)
    return flat({t.name: encode_input(values[t.name], Encoding(t.scale)) for t in tensors})
