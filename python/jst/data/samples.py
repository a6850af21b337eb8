"""The one reader of samples: any DATA in, arrays of the model's types and shapes out."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import overload

import numpy as np

from jst.data import limits, shapes, values
from jst.data.batch import Batch
from jst.data.fixed import fixed_beside, without_fixed
from jst.data.formats.images import Images
from jst.data.sources import DataSource, readers_of
from jst.data.tables.cells import batch_of
from jst.data.tables.table import Table
from jst.errors import DataError
from jst.tensors import Array, Sample, TensorSpec

__all__ = ["DataSource", "Images", "Samples", "pick_sample", "random_samples", "read_samples"]

_Stack = Mapping[str, Array]


def read_samples(
    source: DataSource,
    specs: Sequence[TensorSpec],
    *,
    exact_rank: bool = False,
    beside: Sequence[str] = (),
) -> "Samples":
    """Read and validate every sample; there is at least one.

    An unknown batch is 1, and other unknown dimensions accept any size. With `exact_rank`,
    binary arrays may not leave out or add axes of length 1. Arrays named in `beside` are ignored.
    """
    if not specs:
        raise DataError("The model has no inputs, so it takes no data.", "Leave the data out.")
    stacks = []
    for reader in readers_of(source):
        for stored in reader(specs):
            free = without_fixed(stored, fixed_beside(specs))
            batch = batch_of(free, specs) if isinstance(free, Table) else free
            if isinstance(batch.arrays, Mapping):
                kept = {name: x for name, x in batch.arrays.items() if name not in beside}
                batch = replace(batch, arrays=kept)
            stacks.append(_stack(batch, specs, exact_rank))
            specs = [batch.describe(spec) for spec in specs]
    return Samples(stacks, specs)


def pick_sample(samples: Sequence[Sample], index: int | None) -> Sample:
    """Choose sample `index`, or the only one if `index` is None."""
    remedy = f"Choose one with --sample K, from 0 to {len(samples) - 1}."
    if index is None and len(samples) > 1:
        raise DataError(f"The data has {len(samples)} samples, but one is needed.", remedy)
    if not 0 <= (index or 0) < len(samples):
        raise DataError(f"The data has no sample {index}.", remedy)
    return samples[index or 0]


def random_samples(
    specs: Sequence[TensorSpec], count: int, *, seed: int = 0, low: float = -1.0, high: float = 1.0
) -> Sequence[Sample]:
    """Draw uniform samples, with unknown dimensions of 1.

    Integer inputs are often indices, so the default range gives them 0 or 1.
    """
    generator = np.random.default_rng(seed)
    return [{spec.name: _draw(generator, spec, low, high) for spec in specs} for _ in range(count)]


def _draw(generator: "np.random.Generator", spec: TensorSpec, low: float, high: float) -> Array:
    shape = tuple(1 if size is None else size for size in spec.shape)
    limits.check_size(f"A sample of {spec.name!r}", 8 * math.prod(shape), limits.MAX_ARRAY_BYTES)
    if values.is_text(spec.dtype):
        return np.full(shape, "", dtype=object)
    if values.is_float(spec.dtype):
        return np.asarray(generator.uniform(low, high, shape)).astype(spec.dtype)
    least, most = values.integer_limits(spec.dtype)
    first = 0 if (low, high) == (-1, 1) else min(most, max(least, math.ceil(low)))
    last = max(first, min(most, math.floor(high), 2**63 - 1))
    return np.asarray(generator.integers(first, last, shape, endpoint=True)).astype(spec.dtype)


def _stack(batch: Batch, specs: Sequence[TensorSpec], exact_rank: bool) -> _Stack:
    arrays = batch.by_name(specs)
    stack = {
        spec.name: shapes.split(
            arrays[spec.name], spec, batch.place, flat=batch.flat, exact_rank=exact_rank
        )
        for spec in specs
    }
    counts = {len(array) for array in stack.values()}
    if len(counts) > 1:
        found = ", ".join(
            f"{len(array)} of {name!r}{' (a scalar)' if arrays[name].ndim == 0 else ''}"
            for name, array in stack.items()
        )
        raise DataError(
            f"{batch.place} has unequal numbers of samples: {found}.",
            "Give every input the same count. A new leading axis says where samples begin.",
        )
    if counts == {0}:
        raise DataError(f"{batch.place} has no samples.", "Give at least one.")
    return {spec.name: values.convert(stack[spec.name], spec, batch.place) for spec in specs}


class Samples(Sequence[Sample]):
    """Samples as views into the stored arrays, made on demand.

    `specs` are the inputs with the column names and the image size that the data showed.
    """

    def __init__(self, stacks: Sequence[_Stack], specs: Sequence[TensorSpec]) -> None:
        self.specs = specs
        self._stacks = stacks
        counts = (len(next(iter(stack.values()))) for stack in stacks)
        self._starts = [0, *itertools.accumulate(counts)]

    def describe(self, spec: TensorSpec) -> TensorSpec:
        """An input with what these samples showed of it, by which later files are matched."""
        seen = next((each for each in self.specs if each.name == spec.name), spec)
        return replace(spec, columns=seen.columns, image=seen.image)

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | Sequence[Sample]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        position = range(len(self))[index]
        which = bisect.bisect_right(self._starts, position) - 1
        row = position - self._starts[which]
        return {name: array[row, ...] for name, array in self._stacks[which].items()}
