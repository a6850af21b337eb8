"""What all file readers share: errors, limits and text encodings."""

import codecs
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jst.data import limits
from jst.errors import DataError, JstError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
    checked_size(path, limits.MAX_TEXT_BYTES)
    content = path.read_bytes()
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    if encoding is None and 0 in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        text = content.decode(encoding or "cp1252")
    return text.lstrip("\ufeff").rstrip("\x1a")
