"""What all file readers share: errors, limits and text encodings."""

import math
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jst.data import limits
from jst.errors import DataError, JstError

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
"""Only for files with many zero bytes: short UTF-8 can pass for UTF-16."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged `path` into a `DataError`."""
    try:
        yield
    except JstError:
        raise
    except MemoryError as error:
        raise DataError(f"{path} does not fit in memory.", "Use fewer samples.") from error
    except RecursionError as error:
        raise DataError(f"{path} is nested too deeply.", "Give lists of numbers.") from error
    except Exception as error:  # zipfile, zlib, numpy and Pillow share no narrower base class
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
        raise DataError(
            f"{path} is damaged, or not a {path.suffix} file: {str(error)[:200]}",
            "Save it again, with the suffix of its format.",
        ) from error


def checked_size(path: Path, limit: int) -> int:
    """The size of a regular file that is neither empty nor over `limit`."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{path} is not a regular file.", "Save the data to a file.")
    if status.st_size == 0:
        raise DataError(f"{path} is empty.", "Save it again.")
    limits.check_size(str(path), status.st_size, limit)
    return status.st_size


@contextmanager
def open_archive(path: Path, limit: int) -> Iterator[zipfile.ZipFile]:
    """Open a zip file that unpacks to no more than `limit`."""
    checked_size(path, limit)
    with zipfile.ZipFile(path) as archive:
        limits.check_unpacked(path, sum(each.file_size for each in archive.infolist()), limit)
        yield archive


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, marked or not, and else Windows-1252."""
    from charset_normalizer import from_bytes

    checked_size(path, limits.MAX_TEXT_BYTES)
    content = path.read_bytes()
    encodings = _WIDE if 8 * content.count(0) > len(content) else _NARROW
    matches = from_bytes(content, cp_isolation=encodings, threshold=math.inf)
    # Valid UTF-8 is no accident, however odd a short text looks to the library.
    match = min(matches, key=lambda each: each.encoding == "cp1252", default=None)
    if match is None:
        raise DataError(f"{path} is not text in an encoding that jst reads.", "Save it as UTF-8.")
    return str(match).lstrip("\ufeff").rstrip("\x1a")
