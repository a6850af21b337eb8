"""Encoding inputs as the model would, from the manifest alone."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import ml_dtypes  # noqa: F401  (teaches numpy the names of its types)
import numpy as np

from jst.artifacts.manifest import MANIFEST, Manifest
from jst.artifacts.salts import Flat
from jst.artifacts.witness import flat
from jst.data.samples import DataSource, pick_sample, read_samples
from jst.errors import DataError, FormatError
from jst.int64.inputs import encode_input
from jst.tensors import Sample, Shape, TensorSpec


def read_inputs(
    manifest: Manifest, data: DataSource, sample: int | None, names: Collection[str]
) -> Flat:
    """The integers that the circuit takes for these inputs of one sample. Others may be absent."""
    tensors = manifest.layout.inputs.tensors
    specs = [_spec(manifest, t.name, t.shape) for t in tensors]
    values = pick_sample(_samples(data, specs, names), sample)
    wanted = (t for t in tensors if t.name in names)
    return flat({t.name: encode_input(values[t.name], t.encoding) for t in wanted})


def _samples(data: DataSource, specs: list[TensorSpec], names: Collection[str]) -> Sequence[Sample]:
    """Data that gives inputs by their order is told from data of a few by reading all first."""
    others = [spec.name for spec in specs if spec.name not in names]
    if others:
        with suppress(DataError):
            return read_samples(data, specs)
    return read_samples(data, [spec for spec in specs if spec.name in names], beside=others)


def _spec(manifest: Manifest, name: str, shape: Shape) -> TensorSpec:
    try:
        spec = TensorSpec(name, np.dtype(manifest.input_types[name]), shape)
        return spec.with_hints(manifest.input_hints.get(name, {}))
    except (TypeError, ValueError) as error:
        message = f"The circuit's description of input '{name}' is damaged ({error})."
        raise FormatError(message, MANIFEST.remedy) from error
