"""What kind of thing a path names."""

import os
import sys
from pathlib import Path

StrPath = str | os.PathLike[str]

_MOST_LINKS = 40


def real_path(path: StrPath) -> Path:
    """The absolute path after all links. Unlike `Path.resolve`, a loop of links is no error."""
    return Path(os.path.realpath(path))


def descriptor_of(path: StrPath) -> int | None:
    """The open file of this process that a path such as /dev/stdout or /dev/fd/3 stands for."""
    link = Path(path)
    for _ in range(_MOST_LINKS):
        if link.name.isdecimal() and real_path(link.parent) == real_path("/dev/fd"):
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def is_device(path: StrPath) -> bool:
    """Whether this is the like of /dev/null or /dev/stdout, which has no place beside it."""
    path = Path(path)
    return path.is_char_device() or path.is_block_device() or descriptor_of(path) is not None


def is_stream(path: StrPath) -> bool:
    """Whether this is a device, a pipe or a socket, which is written to and never replaced."""
    return is_device(path) or Path(path).is_fifo() or Path(path).is_socket()


def is_private(path: Path) -> bool:
    """Whether this is a file of the current user's that nobody else may read or write."""
    if sys.platform == "win32":
        return path.is_file()
    return path.is_file() and path.stat().st_uid == os.geteuid() and not path.stat().st_mode & 0o077
