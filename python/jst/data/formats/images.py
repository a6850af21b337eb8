"""Samples in PNG and JPEG files."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jst.data import limits
from jst.data.batch import Batch
from jst.data.formats.reading import checked_size
from jst.data.shapes import fits, show, unit_batch
from jst.data.values import is_float
from jst.errors import DataError
from jst.files import StrPath
from jst.tensors import Array, TensorSpec

if TYPE_CHECKING:
    from PIL.Image import Image

_AXES = {"nchw": (2, 0, 1), "nhwc": (0, 1, 2)}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Images:
    """An image or a folder of them, and how a pixel becomes a value: (pixel - mean) / std.

    White is `pixel_max`: by default 1 for a float input and 255 for an integer one. `mean` and
    `std` have one value, or one per channel in the model's order. `layout` is nchw or nhwc, and
    is needed only where the input's shape fits both.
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
    image = _open(path)
    channels, axes = _arrangement(image, specs[0], options.layout, path)
    pixels = _pixels(image, channels, path)
    if options.bgr and channels > 1:
        pixels[..., :3] = pixels[..., 2::-1].copy()
    values = _normalise(pixels, specs[0], options).transpose(axes)
    shape = values.shape if len(specs[0].shape) > 2 else (-1,)
    yield Batch(str(path), [values.reshape(1, *shape)], flat=True)


def _open(path: Path) -> "Image":
    from PIL import ImageOps, JpegImagePlugin, PngImagePlugin

    checked_size(path, limits.MAX_ARRAY_BYTES)
    with path.open("rb") as stream:
        is_png = stream.read(4) == b"\x89PNG"
        stream.seek(0)
        image = (PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile)(stream)
        if image.width * image.height > limits.MAX_IMAGE_PIXELS:
            raise DataError(
                f"{path} has {image.width}×{image.height} pixels; "
                f"the limit is {limits.MAX_IMAGE_PIXELS:,}.",
                "Resize it to the model's input.",
            )
        return ImageOps.exif_transpose(image)


def _arrangement(
    image: "Image", spec: TensorSpec, layout: str | None, path: Path
) -> tuple[int, tuple[int, ...]]:
    """The number of channels, and the order of (height, width, channel), that the input takes."""
    own = 1 if image.mode[0] in "1LI" else 3
    for channels in (own, *_MODES):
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
        or declared in ((1, math.prod(shape)), (math.prod(shape),))
        or (shape[0] == 1 and fits(shape[1:], declared))
    )


def _pixels(image: "Image", channels: int, path: Path) -> Array:
    """[height, width, channel], with white at 255."""
    if image.mode.startswith("I") and channels < 4:
        return np.repeat(np.asarray(image)[..., None] / 257, channels, axis=2)
    if channels < 4 and image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image)[..., 3].min() < 255:
            raise DataError(f"{path} has transparent pixels.", "Put it on a background first.")
    return np.atleast_3d(np.array(image.convert(_MODES[channels]), np.float64))


def _normalise(pixels: Array, spec: TensorSpec, options: Images) -> Array:
    mean, std, channels = np.ravel(options.mean), np.ravel(options.std), pixels.shape[-1]
    if not {len(mean), len(std)} <= {1, channels}:
        raise DataError(
            f"--mean has {len(mean)} value(s) and --std {len(std)}, for {channels} channel(s).",
            "Give one value, or one for each channel.",
        )
    white = options.pixel_max or (1 if is_float(spec.dtype) else 255)
    if options.pixel_max is None and mean.max() > white:
        raise DataError(
            f"--mean {mean.max():g} is brighter than white, which is {white}.",
            "Add --pixel-max 255 if the mean and std are on that scale.",
        )
    return np.asarray((pixels * white / 255 - mean) / std)
