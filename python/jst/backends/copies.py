"""Private copies of files, which stay as they are whatever happens to the originals.

A service outlives deployments, and starts its backend's process again after a fork or a crash.
Holding a file open is not enough for that, since `cp` writes into the very same file. So the
copies lie one after another in a temporary file that has no name: the system frees it however
its users end, and all forks and backends share its pages.
"""

import hashlib
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jst.errors import JstError

_CHUNK_BYTES = 1 << 20
_ALIGNMENT = 64


class _Spool:
    """An open temporary file. Only on Windows does it keep a `name`, for backends to open it by."""

    def __init__(self) -> None:
        self.name: str | None = None
        if sys.platform == "win32":
            self.descriptor, self.name = tempfile.mkstemp(prefix="jst-")
            weakref.finalize(self, os.unlink, self.name)
        else:
            import fcntl

            with tempfile.TemporaryFile() as file:  # A backend's own streams take 0, 1 and 2.
                self.descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)
        # Python's exit closes it anyway, and a thread may still use it until then.
        weakref.finalize(self, os.close, self.descriptor).atexit = self.name is not None


@dataclass(frozen=True)
class Copy:
    """Where a file's bytes lie in the `spool`."""

    spool: _Spool
    start: int
    size: int

    def read(self) -> bytes:
        """The bytes. Forks share the spool's position, so nothing may depend on that."""
        with mmap.mmap(self.spool.descriptor, 0, access=mmap.ACCESS_READ) as content:
            return content[self.start : self.start + self.size]

    def to_json(self) -> dict[str, Any]:
        """How a backend's process, which inherits the descriptor, finds the bytes."""
        name = self.spool.name
        place = {"path": name} if name else {"descriptor": self.spool.descriptor}
        return place | {"start": self.start, "size": self.size}


def copy_files(
    paths: Iterable[Path], hashed: Iterable[Path] = ()
) -> tuple[dict[Path, Copy], dict[Path, str]]:
    """Copies of those `paths` and `hashed` files that exist, and the SHA-256 of the latter."""
    hashes = {path: hashlib.sha256() for path in hashed if path.is_file()}
    copies, buffer = {}, memoryview(bytearray(_CHUNK_BYTES))
    try:
        spool = _Spool()
        with open(spool.descriptor, "wb", closefd=False) as target:
            for path in (*hashes, *filter(Path.is_file, paths)):
                target.write(bytes(-target.tell() % _ALIGNMENT))
                start = target.tell()
                with path.open("rb", buffering=0) as source:
                    while count := source.readinto(buffer):
                        target.write(buffer[:count])
                        if path in hashes:
                            hashes[path].update(buffer[:count])
                copies[path] = Copy(spool, start, target.tell() - start)
    except OSError as error:
        raise JstError(
            f"Cannot copy {error.filename or 'the circuit'} to a temporary file: {error.strerror}.",
            "Check the permissions, or set TMPDIR to a folder with more free space.",
        ) from error
    return copies, {path: each.hexdigest() for path, each in hashes.items()}
