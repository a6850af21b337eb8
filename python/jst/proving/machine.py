"""What a machine has room for."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from jst.artifacts.folder import Folder
from jst.errors import JstError
from jst.progress import show_bytes

_DEFAULT_SHARE = 0.8
"""The rest is for Python and the system."""
_UNKNOWN_MEMORY = 8 << 30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_memory() -> int:
    """The bytes that this machine has, or that its container may use."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=_UNKNOWN_MEMORY)


def memory_budget(given: int | str | None) -> int:
    """Bytes, from a number, from a text such as 6GB or 512MiB, or else from this machine."""
    if given is None:
        return int(machine_memory() * _DEFAULT_SHARE)
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", str(given).strip().upper())
    if match is None:
        raise JstError(f"--max-memory {given!r} is not a size.", "Give one such as 6GB or 512MiB.")
    unit: int = (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " ")
    return int(float(match[1]) * unit)


def require_memory(folder: Folder, memory: int, who: str) -> None:
    """Refuse a circuit whose largest slice would not fit."""
    needed = max(folder.contents(number).memory for number in range(len(folder.manifest.slices)))
    if needed > memory:
        raise JstError(
            f"{who} has {show_bytes(memory)} of memory, and {folder.path} needs about "
            f"{show_bytes(needed)}.",
            "Compile it again with a smaller --max-memory, or use a larger machine.",
        )


def require_disk(folder: Folder, numbers: Iterable[int]) -> None:
    """Refuse to set up slices whose keys would not fit."""
    needed = sum(folder.contents(number).key_bytes for number in numbers)
    if needed > (free := shutil.disk_usage(folder.path).free):
        raise JstError(
            f"The keys need about {show_bytes(needed)}, and {folder.path} has "
            f"{show_bytes(free)} of free space.",
            "Make room, or move the folder to a larger disk.",
        )
