"""Bounds on data files, far above real use, so that a bad file is refused at once."""

from pathlib import Path

from jst.errors import DataError

MAX_ARRAY_BYTES = 8 << 30
"""The arrays of one binary file, unpacked."""
MAX_TEXT_BYTES = 256 << 20
"""One JSON or CSV file, or a workbook unpacked."""
MAX_INFLATION = 500
"""Unpacked size over file size, for archives that unpack to more than `FREE_INFLATION_BYTES`."""
FREE_INFLATION_BYTES = 128 << 20
MAX_IMAGE_PIXELS = 64 << 20


def check_unpacked(path: Path, unpacked: int, limit: int) -> None:
    """Refuse a compressed file that unpacks to more than `limit`, or to far more than its size."""
    allowed = max(FREE_INFLATION_BYTES, path.stat().st_size * MAX_INFLATION)
    check_size(f"{path}, unpacked,", unpacked, min(allowed, limit))


def check_size(what: str, size: int, limit: int) -> None:
    """Refuse `what` if its `size` in bytes is over `limit`."""
    if size > limit:
        raise DataError(
            f"{what} takes {size / 2**20:,.0f} MiB; the limit is {limit / 2**20:,.0f} MiB.",
            "Use fewer samples, or save them as several uncompressed .npz files in a folder.",
        )
