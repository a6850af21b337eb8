"""Writing a file or folder under a temporary name, and putting it in place whole."""

import filecmp
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jst.errors import JstError
from jst.files.paths import StrPath, descriptor_of, is_stream, real_path
from jst.files.secrets import is_irreplaceable, set_aside


@contextmanager
def atomic_path(path: StrPath, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file whose content goes to `path` if the block succeeds.

    A link is followed, a pipe or device is written to, and a file that cannot be made again is set
    aside. A `private` file is readable by its owner only; another keeps its permissions.
    """
    with _explained(path):
        if is_stream(path):
            with tempfile.TemporaryDirectory(prefix="jst-") as folder:
                temporary = Path(folder, "output")
                temporary.touch()
                yield temporary
                _copy_to_stream(temporary, path)
            return
        target = real_path(path)
        with _beside(target) as temporary:
            replacing = target.is_file()
            temporary.touch(mode=0o600 if private or replacing else 0o666, exist_ok=False)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if replacing and not private:
                with suppress(OSError):  # Some file systems have no permissions.
                    shutil.copymode(target, temporary)
            _replace_file(temporary, target)


@contextmanager
def atomic_folder(path: StrPath) -> Iterator[Path]:
    """Yield an empty temporary folder that replaces `path` whole if the block succeeds."""
    target = real_path(path)
    with _explained(path), _beside(target) as temporary:
        temporary.mkdir()
        yield temporary
        replace_folder(temporary, target)


def replace_folder(source: Path, target: Path) -> None:
    """Rename a folder to `target`, in place of any that is there. A failure leaves `source`."""
    previous = _temporary_name(target)
    if target.is_dir():
        target.rename(previous)
    source.rename(target)
    shutil.rmtree(previous, ignore_errors=True)


def write_bytes(path: StrPath, content: bytes, *, private: bool = False) -> None:
    """Write a whole file, as `atomic_path` does."""
    with atomic_path(path, private=private) as temporary:
        temporary.write_bytes(content)


def _replace_file(source: Path, target: Path) -> None:
    """Look again whenever another writer comes between, so that its salt is not lost either."""
    while not _create(source, target):
        source.stat()  # If this is what has gone, give up.
        with suppress(FileNotFoundError):
            seen = target.lstat()
            if is_irreplaceable(target) and not _same_content(source, target):
                set_aside(target, "holds what cannot be made again, such as a salt")
            elif os.path.samestat(seen, target.lstat()):
                source.replace(target)
                return


def _create(source: Path, target: Path) -> bool:
    """Give `source` the name `target` if that is free. A rename would not ask."""
    try:
        target.hardlink_to(source)
    except FileExistsError:
        return False
    except OSError:  # Some file systems have no hard links.
        if os.path.lexists(target):
            return False
        source.replace(target)
    return True


def _same_content(first: Path, second: Path) -> bool:
    return os.access(second, os.R_OK) and filecmp.cmp(first, second, shallow=False)


def _copy_to_stream(source: Path, path: StrPath) -> None:
    """Opening /dev/stdout anew would empty a file that the shell has opened to append."""
    descriptor = descriptor_of(path)
    opened = os.open(path, os.O_WRONLY) if descriptor is None else os.dup(descriptor)
    with os.fdopen(opened, "wb") as stream, source.open("rb") as content:
        shutil.copyfileobj(content, stream)


def _temporary_name(target: Path) -> Path:
    return target.parent / f".{target.name[:100]}.{secrets.token_hex(4)}.tmp"


@contextmanager
def _beside(target: Path) -> Iterator[Path]:
    """A free name in `target`'s folder, and whatever is left there removed."""
    if target.is_symlink():
        raise OSError("its links form a loop")
    if target.parent == Path("/dev"):
        raise OSError("there is no such device")
    temporary = _temporary_name(target)
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary, ignore_errors=True)
        elif temporary.exists():
            temporary.unlink()


@contextmanager
def _explained(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JstError(
            f"Cannot write {Path(path)}: {error.strerror or error}.",
            "Check the path, its permissions and the free space.",
        ) from error
