"""Arrays as they were stored, and cutting them into samples of an input's shape."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jst.data.reading import listed
from jst.errors import DataError
from jst.tensors import Array, Shape, Specs, TensorSpec

Declared = tuple[int | None, ...]


@dataclass(frozen=True)
class Batch:
    """One or more samples as stored: arrays by input name, or in the order of the inputs.

    `place` is how messages name the origin. With `flat`, values may come as flat lists.
    """

    place: str
    arrays: Mapping[str, Array] | Sequence[Array]
    flat: bool = False
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names that a table gave to the values of each input."""
    image: tuple[int, ...] = ()
    """Height, width and channels of an image for a flat input."""

    def describe(self, spec: TensorSpec) -> TensorSpec:
        """Add to `spec` what it did not know of its columns or its images."""
        columns = spec.columns or self.columns.get(spec.name, ())
        return replace(spec, columns=columns, image=spec.image or self.image)

    def by_name(self, specs: Specs, beside: Sequence[str] = ()) -> Mapping[str, Array]:
        """Give each of the model's inputs its array, or say which names are wrong."""
        names = [spec.name for spec in specs]
        remedy = f"Give one array for each input, by name: {listed(names)}."
        if not isinstance(self.arrays, Mapping):
            if len(self.arrays) != len(names):
                found = f"{self.place} has values for {len(self.arrays)} input(s)"
                raise DataError(f"{found}, but the model has {len(names)}.", remedy)
            return dict(zip(names, self.arrays, strict=True))
        given = [name for name in self.arrays if name not in beside]
        if len(names) == 1 and given == ["arr_0"]:
            return {names[0]: self.arrays["arr_0"]}
        missing = [name for name in names if name not in self.arrays]
        unknown = [name for name in given if name not in names]
        faults = [f"lacks the input {listed(missing)}"] if missing else []
        faults += [f"has {listed(unknown)}, which the model does not take"] if unknown else []
        if faults:
            raise DataError(f"{self.place} {' and '.join(faults)}.", remedy)
        return self.arrays


def split(array: Array, spec: TensorSpec, place: str, *, flat: bool, exact_rank: bool) -> Array:
    """View `array` as [samples, *shape of one sample].

    Samples lie along a new leading axis or along axis 0, where an unknown dimension counts as 1.
    Unless `exact_rank`, axes of length 1 may be missing or extra.
    """
    shape = _stacked(array.shape, spec, place)
    if shape is None and (flat or not exact_rank):
        shape = _without_unit_axes(array.shape, spec.shape)
    if shape is None and flat:
        shape = _unflattened(array.shape, spec.shape)
    if shape is None:
        raise _mismatch(array.shape, spec, place, flat)
    return array.reshape(shape)


def fits(shape: Shape, declared: Declared) -> bool:
    """Tell whether `shape` has the declared rank and agrees with every known dimension."""
    return len(shape) == len(declared) and all(
        wanted in (None, size) for size, wanted in zip(shape, declared, strict=True)
    )


def show(shape: Declared) -> str:
    """Write a shape as [1,3,?,?]."""
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def unit_batch(declared: Declared) -> Declared:
    """Set an unknown first dimension to 1."""
    return (1, *declared[1:]) if declared and declared[0] is None else declared


def flat_size(spec: TensorSpec) -> int | None:
    """The number of values in one sample of an input, if its shape fixes that."""
    shape = unit_batch(spec.shape)
    return None if None in shape else math.prod(size or 0 for size in shape)


def count_values(specs: Specs) -> int | None:
    """The number of values in one sample of all these inputs, if their shapes fix that."""
    sizes = [flat_size(spec) for spec in specs]
    return None if None in sizes else sum(size or 0 for size in sizes)


def _stacked(shape: Shape, spec: TensorSpec, place: str) -> Shape | None:
    declared = spec.shape
    if shape == declared:
        return (1, *shape)
    if shape and fits(shape[1:], declared):
        return shape
    if not shape or not declared or declared[0] == 0 or not fits(shape[1:], declared[1:]):
        return None
    rows = declared[0] or 1
    if shape[0] % rows:
        raise DataError(
            f"{place}: input {spec.name!r} has {shape[0]} rows, which is not a multiple of the "
            f"{rows} in its shape {show(declared)}.",
            f"Give {rows} rows for each sample.",
        )
    return (shape[0] // rows, rows, *shape[1:])


def _without_unit_axes(shape: Shape, declared: Declared) -> Shape | None:
    one = unit_batch(declared)
    known = tuple(size for size in one if size is not None)
    if len(known) < len(one):
        batch_left_out = len(shape) > 1 and one[0] == 1 and fits(shape, one[1:])
        return (1, 1, *shape) if batch_left_out else None
    if _squeezed(shape) == _squeezed(known):
        return (1, *known)
    if shape and _squeezed(shape[1:]) == _squeezed(known):
        return (shape[0], *known)
    return None


def _unflattened(shape: Shape, declared: Declared) -> Shape | None:
    one = unit_batch(declared)
    size = math.prod(size for size in one if size is not None)
    if len(shape) not in (1, 2) or one.count(None) > 1 or size == 0:
        return None
    free, rest = divmod(shape[-1], size)
    if rest or free == 0 or (free != 1 and None not in one):
        return None
    return (math.prod(shape[:-1]), *(free if size is None else size for size in one))


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _mismatch(shape: Shape, spec: TensorSpec, place: str, flat: bool) -> DataError:
    declared = spec.shape
    message = (
        f"{place}: input {spec.name!r} has shape {show(shape)}, "
        f"but the model takes {show(declared)}."
    )
    if len(declared) == 4 and len(shape) >= 3:
        a, b, c = shape[-3:]
        for found, wanted, moved, axes in (
            ("NHWC", "NCHW", (c, a, b), "-1, -3"),
            ("NCHW", "NHWC", (b, c, a), "-3, -1"),
        ):
            if fits(moved, declared[1:]):
                return DataError(
                    f"{message} The data looks like {found}, and the model like {wanted}.",
                    f"Move the channels with numpy.moveaxis(data, {axes}).",
                )
    remedy = "Give that shape, with several samples along axis 0."
    if flat and (size := flat_size(spec)):
        remedy = f"Give {size} values for each sample, flat or in that shape."
    return DataError(message, remedy)
