"""The geometry that convolutions and pools share."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Window:
    """A sliding window over any number of spatial axes. `pads` lists all starts, then all ends."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...]

    def __post_init__(self) -> None:
        rank = len(self.kernel)
        if (len(self.strides), len(self.dilations), len(self.pads)) != (rank, rank, 2 * rank):
            raise ValueError(f"the lists of {self} do not fit together")
        if min((1, *self.kernel, *self.strides, *self.dilations)) < 1 or min((0, *self.pads)) < 0:
            raise ValueError(f"{self} has a size or step below 1, or a negative pad")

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

    def padded(self, x: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of x [N, C, ...] with its padding."""
        rank = len(self.kernel)
        return (*x[:2], *map(sum, zip(x[2:], self.pads[:rank], self.pads[rank:], strict=True)))

    def output_of_conv(self, x: tuple[int, ...], w: tuple[int, ...], group: int) -> tuple[int, ...]:
        """The shape of x [N, C, ...] convolved with w. Raises ValueError if they do not fit."""
        positions = self._positions(x)
        if w[2:] != self.kernel or group < 1 or x[1] != w[1] * group or w[0] % group:
            raise ValueError(f"cannot convolve {x} with {w} in {group} groups")
        return (x[0], w[0], *positions)

    def output_of_pool(self, x: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of x [N, C, ...] pooled. Raises ValueError if a window would be empty."""
        positions = self._positions(x)
        for axis, count in enumerate(positions):
            starts = np.arange(count) * self.strides[axis] - self.pads[axis]
            taps = np.maximum(0, -(starts // self.dilations[axis]))
            inside = starts + taps * self.dilations[axis] < x[2 + axis]
            if not (inside & (taps < self.kernel[axis])).all():
                raise ValueError("a pooling window holds only padding")
        return (*x[:2], *positions)

    def _positions(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        positions = self.output_shape(shape[2:]) if len(shape) == len(self.kernel) + 2 else ()
        if min(positions, default=0) < 1:
            raise ValueError(f"the window {self.kernel} does not fit in {shape}")
        return positions
