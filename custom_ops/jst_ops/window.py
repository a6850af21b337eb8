"""The geometry that convolutions and pools share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Window:
    """A sliding window over any number of spatial axes. `pads` lists all starts, then all ends."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...]

    @classmethod
    def plain(cls, *kernel: int) -> "Window":
        """A window that moves one step at a time, with no padding."""
        ones = (1,) * len(kernel)
        return cls(kernel, ones, (0,) * 2 * len(kernel), ones)

    @property
    def spans(self) -> tuple[int, ...]:
        """The extent that the dilated kernel covers on each axis."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def output_shape(self, spatial: tuple[int, ...]) -> tuple[int, ...]:
        """The number of window positions on each axis."""
        rank = len(self.kernel)
        axes = zip(
            spatial, self.pads[:rank], self.pads[rank:], self.spans, self.strides, strict=True
        )
        return tuple((size + a + b - span) // stride + 1 for size, a, b, span, stride in axes)
