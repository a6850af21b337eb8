"""Samples in image files."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jst.data.batch import Batch
from jst.data.formats.pixels import FORMATS, MODES, Picture, open_picture
from jst.data.shapes import fits, show, unit_batch
from jst.data.values import is_float
from jst.errors import DataError
from jst.files import StrPath
from jst.tensors import Array, TensorSpec

_log = logging.getLogger(__name__)

IMAGE_SUFFIXES = [suffix for suffixes in FORMATS.values() for suffix in suffixes]

_AXES = {"nchw": (2, 0, 1), "nhwc": (0, 1, 2)}


@dataclass(frozen=True)
class Images:
    """An image or a folder of them, and how a pixel becomes a value: (pixel - mean) / std.

    White is `pixel_max`: by default 1 for a float input and 255 for an integer one, or 65535
    if both the image and the integer have 16 bits or more. `mean` and `std` have one value, or one
    per channel in the model's order. `layout` is nchw or nhwc, and is needed only where the
    input's shape fits both.
    """

    path: StrPath
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    layout: str | None = None
    pixel_max: float | None = None
    bgr: bool = False

    def __post_init__(self) -> None:
        if self.layout is not None and self.layout.lower() not in _AXES:
            raise DataError(f"There is no layout {self.layout!r}.", "Use nchw or nhwc.")
        if not np.all(np.asarray(self.std) > 0):
            raise DataError(f"The std {self.std} is not positive.", "Pixels are divided by it.")

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    __str__ = __fspath__


def read_image(
    path: Path, specs: Sequence[TensorSpec], options: Images | None = None
) -> Iterator[Batch]:
    """Read an image, upright and never resized, for a model's only input."""
    options = options or Images(path)
    if len(specs) != 1:
        raise DataError(f"{path} is one image, but the model has {len(specs)} inputs.", "Use .npz.")
    picture, spec = open_picture(path), specs[0]
    channels, axes = _arrangement(picture, spec, options.layout)
    pixels = picture.pixels(channels)
    if options.bgr and channels > 1:
        pixels[..., :3] = pixels[..., 2::-1].copy()
    values = _normalise(pixels, picture.white, spec, options).transpose(axes)
    is_flat = _is_flat(spec, values.size)
    if is_flat:
        _check_size(path, pixels.shape, spec)
    shape = values.shape if len(spec.shape) > 2 and not is_flat else (-1,)
    yield Batch(str(path), [values.reshape(1, *shape)], flat=True, image=pixels.shape * is_flat)


def _is_flat(spec: TensorSpec, size: int) -> bool:
    return unit_batch(spec.shape) in ((1, size), (size,))


def _check_size(path: Path, shape: tuple[int, ...], spec: TensorSpec) -> None:
    """A flat input has room for many shapes, and only other images tell which one it means."""
    found = f"{path} is {shape[1]} wide and {shape[0]} high"
    if spec.image and shape != spec.image:
        raise DataError(
            f"{found}, but the first images for input {spec.name!r} were "
            f"{spec.image[1]} wide and {spec.image[0]} high.",
            "Resize or crop it as the model's training did.",
        )
    if not spec.image and shape[0] != shape[1]:
        _log.warning("%s; the flat input %r is taken to have that shape.", found, spec.name)


def _arrangement(
    picture: Picture, spec: TensorSpec, layout: str | None
) -> tuple[int, tuple[int, ...]]:
    """The number of channels, and the order of (height, width, channel), that the input takes."""
    image, path = picture.image, picture.path
    for channels in (picture.channels, *MODES):
        found = {
            name: axes
            for name, axes in _AXES.items()
            if (layout or name).lower() == name
            and _takes(spec, tuple((image.height, image.width, channels)[axis] for axis in axes))
        }
        if len(found) > 1 and channels > 1:
            raise DataError(
                f"Input {spec.name!r} {show(spec.shape)} could take {path} channels first or last.",
                "Say which with --layout nchw or --layout nhwc.",
            )
        if found:
            return channels, next(iter(found.values()))
    raise DataError(
        f"{path} is {image.width} wide and {image.height} high, which does not fit input "
        f"{spec.name!r} {show(spec.shape)}{f' as {layout}' if layout else ''}.",
        "Resize or crop it as the model's training did.",
    )


def _takes(spec: TensorSpec, shape: tuple[int, ...]) -> bool:
    declared = unit_batch(spec.shape)
    return (
        fits((1, *shape), declared)
        or fits(shape, declared)
        or _is_flat(spec, math.prod(shape))
        or (shape[0] == 1 and fits(shape[1:], declared))
    )


def _normalise(pixels: Array, stored_white: int, spec: TensorSpec, options: Images) -> Array:
    mean, std, channels = np.ravel(options.mean), np.ravel(options.std), pixels.shape[-1]
    if not {len(mean), len(std)} <= {1, channels}:
        raise DataError(
            f"--mean has {len(mean)} value(s) and --std {len(std)}, for {channels} channel(s).",
            "Give one value, or one for each channel.",
        )
    usual = 1 if is_float(spec.dtype) else 255 if spec.dtype.itemsize == 1 else stored_white
    white = options.pixel_max or usual
    if options.pixel_max is None and mean.max() > white:
        raise DataError(
            f"--mean {mean.max():g} is brighter than white, which is {white}.",
            "Add --pixel-max 255 if the mean and std are on that scale.",
        )
    pixels = pixels * white / stored_white
    if stored_white > 255 and not is_float(spec.dtype):
        pixels = np.rint(pixels)
    return np.asarray((pixels - mean) / std)
