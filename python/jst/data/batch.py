"""What a file yields before it is fitted to a model's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jst.errors import DataError
from jst.tensors import Array, TensorSpec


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

    def by_name(self, specs: Sequence[TensorSpec]) -> Mapping[str, Array]:
        """Give each of the model's inputs its array, or say which names are wrong."""
        names = [spec.name for spec in specs]
        remedy = f"Give one array for each input, by name: {listed(names)}."
        if not isinstance(self.arrays, Mapping):
            if len(self.arrays) != len(names):
                raise DataError(
                    f"{self.place} has values for {len(self.arrays)} input(s), "
                    f"but the model has {len(names)}.",
                    remedy,
                )
            return dict(zip(names, self.arrays, strict=True))
        if len(names) == 1 and list(self.arrays) == ["arr_0"]:
            return {names[0]: self.arrays["arr_0"]}
        missing = [name for name in names if name not in self.arrays]
        unknown = [name for name in self.arrays if name not in names]
        faults = [f"lacks the input {listed(missing)}"] if missing else []
        faults += [f"has {listed(unknown)}, which the model does not take"] if unknown else []
        if faults:
            raise DataError(f"{self.place} {' and '.join(faults)}.", remedy)
        return self.arrays


def listed(names: Sequence[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    shown = ", ".join(repr(name)[:80] for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
