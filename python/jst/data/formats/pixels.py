"""Decoding an image file at its full depth."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jst.data import limits
from jst.data.formats.reading import checked_size
from jst.errors import DataError
from jst.tensors import Array

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

FORMATS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm"),
    "AVIF": (".avif",),
}
MODES = {1: "L", 3: "RGB", 4: "RGBA"}

_SAVE_AGAIN = "Save it with 8 bits for each channel, or save its values as .npy."


@dataclass(frozen=True)
class Picture:
    """An upright image. Pillow keeps 8 bits of a colour, so `low_bytes` has the other 8 of 16."""

    path: Path
    image: "Image"
    low_bytes: "Image | None" = None

    @property
    def channels(self) -> int:
        """1 for a grey image, and otherwise 3."""
        return 1 if self.image.mode[0] in "1LI" else 3

    @property
    def white(self) -> int:
        """The greatest value of a pixel."""
        return 65535 if self.low_bytes or self.image.mode.startswith("I") else 255

    def pixels(self, channels: int) -> Array:
        """[height, width, channel], from 0 to `white`."""
        image = self.image
        if image.mode.startswith("I"):
            grey = np.asarray(image, np.float64)
            return np.stack([grey, grey, grey, np.full_like(grey, self.white)][:channels], axis=2)
        if channels < 4 and image.has_transparency_data:
            image = image.convert("RGBA")
            if np.asarray(image)[..., 3].min() < 255:
                raise DataError(f"{self.path} has transparent pixels.", "Give it a background.")
        if self.low_bytes is None:
            return np.atleast_3d(np.array(image.convert(MODES[channels]), np.float64))
        high, low = (np.array(each.convert("RGBA"), np.float64) for each in (image, self.low_bytes))
        colours = 256 * high + low
        if channels == 1:
            return np.rint(colours[..., :3] @ [[0.299], [0.587], [0.114]])
        return colours[..., :channels]


def open_picture(path: Path) -> Picture:
    """Decode the one image in a file, after a check of its size."""
    from PIL import ImageOps

    checked_size(path, limits.MAX_ARRAY_BYTES)
    with _open(path) as file:
        deep = len(file.getbands()) > 1 and any(";16" in str(tile.args) for tile in file.tile)
        deep = deep and file.format != "BMP"  # There, 16 bits hold all three colours.
        if deep and file.tile[0].args not in ("RGB;16B", "RGBA;16B"):
            raise DataError(f"{path} has 16-bit channels that jst cannot read.", _SAVE_AGAIN)
        if file.mode == "F" or (file.mode in ("I", "I;16S") and file.format != "PPM"):
            raise DataError(f"{path} has signed or 32-bit pixels, with no white.", _SAVE_AGAIN)
        image = ImageOps.exif_transpose(file)
    if not deep:
        return Picture(path, image)
    with _open(path) as file:
        file.tile = [tile._replace(args=str(tile.args).replace("16B", "16L")) for tile in file.tile]
        return Picture(path, image, ImageOps.exif_transpose(file))


def _open(path: Path) -> "ImageFile":
    from PIL import Image

    too_large = DataError(
        f"{path} has more than {limits.MAX_IMAGE_PIXELS:,} pixels, which is the limit.",
        "Resize it to the model's input.",
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            file = Image.open(path, formats=list(FORMATS))
    except Image.DecompressionBombError as error:
        raise too_large from error
    if file.width * file.height > limits.MAX_IMAGE_PIXELS:
        file.close()
        raise too_large
    if file.format != "MPO" and getattr(file, "is_animated", False):  # MPO: a photo with previews
        file.close()
        raise DataError(f"{path} has several frames or pages.", "Save each as a file of its own.")
    return file
