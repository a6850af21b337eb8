"""Encoding an input as the model would, from the manifest alone."""

import ml_dtypes  # noqa: F401  (teaches numpy the names of its types)
import numpy as np

from jst.artifacts.manifest import MANIFEST, Manifest
from jst.artifacts.salts import Flat
from jst.artifacts.witness import flat
from jst.data.samples import DataSource, pick_sample, read_samples
from jst.errors import FormatError
from jst.int64.inputs import encode_input
from jst.tensors import Shape, TensorSpec


def read_inputs(manifest: Manifest, data: DataSource, sample: int | None) -> Flat:
    """The integers that the circuit takes for one sample."""
    tensors = manifest.layout.inputs.tensors
    specs = [_spec(manifest, t.name, t.shape) for t in tensors]
    values = pick_sample(read_samples(data, specs), sample)
    return flat({t.name: encode_input(values[t.name], t.encoding) for t in tensors})


def _spec(manifest: Manifest, name: str, shape: Shape) -> TensorSpec:
    try:
        spec = TensorSpec(name, np.dtype(manifest.input_types[name]), shape)
        return spec.with_hints(manifest.input_hints.get(name, {}))
    except (TypeError, ValueError) as error:
        message = f"The circuit's description of input '{name}' is damaged ({error})."
        raise FormatError(message, MANIFEST.remedy) from error
