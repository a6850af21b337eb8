"""Samples in image files. Pixels that Pillow does not hand over as they are stored are refused."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jst.data.reading import DataFile, check_unpacked, checked_size
from jst.data.shapes import Batch, fits, flat_size, show, unit_batch
from jst.data.values import is_float
from jst.errors import DataError
from jst.tensors import Array, Specs, TensorSpec

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = ".png .jpg .jpeg .jfif .webp .bmp .gif .tif .tiff .ppm .pgm .avif".split()  # noqa: SIM905
MAX_PIXELS = 64 << 20

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_AXES = {"nchw": (2, 0, 1), "nhwc": (0, 1, 2)}
_RESIZE = "Resize or crop it as the model's training did."


@dataclass(frozen=True)
class Images(DataFile):
    """An image or a folder of them, and how a pixel becomes a value: (pixel - mean) / std.

    White is `pixel_max`: by default 1 for a float input and 255 for an integer one, or 65535
    if both the image and the integer have 16 bits or more. `mean` and `std` have one value, or one
    per channel in the model's order. `layout` is nchw or nhwc, and is needed only where the
    input's shape fits both.
    """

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


def read_image(path: Path, specs: Specs, source: object) -> Iterator[Batch]:
    """Read an image, upright and never resized, for a model's only input."""
    options = source if isinstance(source, Images) else Images(path)
    if len(specs) != 1:
        raise DataError(f"{path} is one image, but the model has {len(specs)} inputs.", "Use .npz.")
    spec = specs[0]
    image = _open(path, spec)
    channels, axes = _arrangement(path, image, spec, options.layout)
    pixels, white = _pixels(path, image, channels)
    if options.bgr and channels > 1:
        pixels[..., :3] = pixels[..., 2::-1].copy()
    values = _normalise(pixels, white, spec, options).transpose(axes)
    is_flat = _is_flat(spec, values.size)
    found = f"{path} is {image.width} wide and {image.height} high"
    side = math.isqrt(area := image.width * image.height)
    if is_flat and not (spec.image or options.layout) and side**2 == area and side != image.width:
        message = f"{found}, but the flat input {spec.name!r} may be for a square of {side}."
        raise DataError(message, f"{_RESIZE} If it is right as it is, give its --layout.")
    if is_flat and spec.image not in ((), pixels.shape):
        first = f"{spec.image[1]} wide and {spec.image[0]} high"
        raise DataError(f"{found}, but the first images for {spec.name!r} were {first}.", _RESIZE)
    shape = values.shape if len(spec.shape) > 2 and not is_flat else (-1,)
    yield Batch(str(path), [values.reshape(1, *shape)], flat=True, image=pixels.shape * is_flat)


def _open(path: Path, spec: TensorSpec) -> "Image":
    """Decode the one image in a file, after a check of its size."""
    from PIL import Image, ImageOps

    checked_size(path)
    too_large = DataError(f"{path} has more than {MAX_PIXELS:,} pixels, the limit.", _RESIZE)
    # Given a name, Pillow maps an uncompressed TIFF with the size that it has once it is turned.
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(stream, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise too_large from error
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        if image.width * image.height > (flat_size(spec) or 0):
            check_unpacked(path, 8 * image.width * image.height)
        if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO has previews.
            raise DataError(f"{path} has several frames or pages.", "Save each as its own file.")
        if not _is_plain(image):
            remedy = "Save it with 8 bits for each channel, or save its values as .npy."
            raise DataError(f"{path} has a kind of pixels that jst does not read.", remedy)
        ImageOps.exif_transpose(image, in_place=True)
        return image


def _is_plain(image: Any) -> bool:
    """Whether a channel has at most 8 bits, or the image is opaque grey of 16 with black at 0."""
    is_deep_grey = image.mode in ("I;16", "I;16B") or (image.mode, image.format) == ("I", "PPM")
    if image.mode in ("F", "LAB") or (image.mode[0] == "I" and not is_deep_grey):
        return False
    if image.format == "TIFF":
        from PIL import TiffImagePlugin as tags

        tag, bands = image.tag_v2.get, len(image.getbands())
        bits = max(tag(tags.BITSPERSAMPLE, (1,)))
        starts_black = tag(tags.PHOTOMETRIC_INTERPRETATION) in (1, 2)
        is_planar = tag(tags.PLANAR_CONFIGURATION) == 2
        return (
            set(tag(tags.SAMPLEFORMAT, (1,))) == {1}
            and tag(tags.SAMPLESPERPIXEL, 1) == bands
            and (bits == 16 and starts_black if is_deep_grey else bits <= 8)
            and (not is_planar or (bits == 8 and starts_black))
        )
    if is_deep_grey:
        return "transparency" not in image.info
    if image.format == "PPM":  # The decoder's arguments end with the value of white.
        return not any(isinstance(x.args[-1], int) and x.args[-1] > 255 for x in image.tile)
    return image.format != "PNG" or ";16" not in image.tile[0].args


def _pixels(path: Path, image: "Image", channels: int) -> tuple[Array, int]:
    """[height, width, channel], and the value of white."""
    if image.mode[0] == "I":
        grey = np.asarray(image, np.float64)
        return np.stack([grey, grey, grey, np.full_like(grey, 65535)][:channels], axis=2), 65535
    if channels < 4 and image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image)[..., 3].min() < 255:
            raise DataError(f"{path} has transparent pixels.", "Give it a background.")
    return np.atleast_3d(np.array(image.convert(_MODES[channels]), np.float64)), 255


def _is_flat(spec: TensorSpec, size: int) -> bool:
    return unit_batch(spec.shape) in ((1, size), (size,))


def _arrangement(
    path: Path, image: "Image", spec: TensorSpec, layout: str | None
) -> tuple[int, tuple[int, ...]]:
    """The number of channels, and the order of (height, width, channel), that the input takes."""
    for channels in (1 if image.mode[0] in "1LI" else 3, *_MODES):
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
        _RESIZE,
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
