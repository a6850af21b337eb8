"""Writing files so that a failure leaves nothing half-written and no input is lost."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jst.errors import JstError

StrPath = str | os.PathLike[str]


def refuse_overwrite(output: StrPath, *inputs: object) -> None:
    """Raise if `output` is one of `inputs`. Inputs that are not paths are ignored."""
    target = Path(output)
    for source in inputs:
        if not isinstance(source, str | os.PathLike):
            continue
        path = Path(source)
        linked = target.exists() and path.exists() and target.samefile(path)
        if linked or target.resolve() == path.resolve():
            raise JstError(f"Writing {target} would overwrite {path}.", "Choose another path.")


@contextmanager
def atomic_path(path: StrPath, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file that replaces `path` if the block succeeds.

    A `private` file is readable by its owner only.
    """
    with _staged(Path(path)) as temporary:
        temporary.touch(mode=0o600 if private else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)


@contextmanager
def atomic_folder(path: StrPath) -> Iterator[Path]:
    """Yield an empty temporary folder that replaces `path` whole if the block succeeds."""
    target = Path(path).resolve()
    with _staged(target) as temporary:
        temporary.mkdir()
        yield temporary
        replace_folder(temporary, target)


def replace_folder(source: Path, target: Path) -> None:
    """Rename a folder to `target`, in place of any that is there. A failure leaves `source`."""
    previous = _sibling(target)
    if target.is_dir():
        target.rename(previous)
    source.rename(target)
    shutil.rmtree(previous, ignore_errors=True)


def write_bytes(path: StrPath, content: bytes, *, private: bool = False) -> None:
    """Write a whole file atomically."""
    with atomic_path(path, private=private) as temporary:
        temporary.write_bytes(content)


def is_private(path: Path) -> bool:
    """Whether this is a file of the current user's that nobody else may read or write."""
    if sys.platform == "win32":
        return path.is_file()
    return path.is_file() and path.stat().st_uid == os.geteuid() and not path.stat().st_mode & 0o077


def _sibling(target: Path) -> Path:
    return target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    temporary = _sibling(target.absolute())
    try:
        temporary.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
    except OSError as error:
        raise JstError(
            f"Cannot write {target}: {error.strerror or error}.",
            "Check the path, its permissions and the free space.",
        ) from error
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary, ignore_errors=True)
        elif temporary.exists():
            temporary.unlink()
