"""Files that cannot be made again: knowing them, and moving them out of the way."""

import logging
import os
import re
from itertools import count
from pathlib import Path

_HEAD_BYTES = 4096
_SALT_SUFFIX = ".salt"
_TRANSCRIPT = re.compile(rb"PK\x03\x04.{26}transcript\.json", re.DOTALL)


def stored_format(path: Path) -> str | None:
    """The kind of jst's files that this says it is, such as "salt" or "proof"."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if _TRANSCRIPT.match(head):
        return "ceremony"
    found = re.search(rb'"format"\s*:\s*"jst-([a-z]+)"', _ascii(head))
    return found[1].decode() if found else None


def is_irreplaceable(path: Path) -> bool:
    """Whether this file holds a salt, or contributions to a ceremony."""
    try:
        kind = stored_format(path)
        if kind == "witness":
            return b'"salt"' in _ascii(path.read_bytes())
    except PermissionError:  # Another user's salt looks like this.
        return True
    return kind in ("salt", "ceremony") or (path.suffix == _SALT_SUFFIX and path.is_file())


def set_aside(path: Path, reason: str) -> None:
    """Rename `path` to the first free of `path`.1, `path`.2, …, and warn. A salt ends in .salt."""
    suffix = _SALT_SUFFIX if path.suffix == _SALT_SUFFIX else ""
    for number in count(1):
        target = path.with_name(f"{path.name.removesuffix(suffix)}.{number}{suffix}")
        if not os.path.lexists(target) and _rename_if_free(path, target):
            break
    logging.getLogger(__name__).warning(f"{path} {reason}. It is now {target}.")


def _rename_if_free(path: Path, target: Path) -> bool:
    if path.is_dir():
        path.rename(target)
        return True
    try:
        target.touch(mode=0o600, exist_ok=False)  # so that no other process takes the name
    except FileExistsError:
        return False
    try:
        path.replace(target)
    except OSError:
        target.unlink()
        raise
    return True


def _ascii(content: bytes) -> bytes:
    """ASCII as such, even if an editor has saved it as UTF-16."""
    return content.replace(b"\0", b"")
