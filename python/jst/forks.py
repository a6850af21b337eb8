"""Locks that a forked process can use.

A fork copies every lock in its present state, but only the thread that forks. A lock that another
thread held is then held for ever in the new process.
"""

import os
import sys
import threading
from functools import cached_property


class ProcessLock:
    """`with lock():` keeps out the other threads of this process. A fork begins with a free one."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __call__(self) -> "threading.RLock":
        return self._by_process.setdefault(os.getpid(), threading.RLock())


def _free_cached_properties() -> None:
    """Before Python 3.12, each `cached_property` has one lock for all instances of its class."""
    ours = [x for name, x in sys.modules.items() if name.partition(".")[0] in ("jst", "jst_ops")]
    classes = {x for module in ours for x in vars(module).values() if isinstance(x, type)}
    for attribute in (x for each in classes for x in vars(each).values()):
        if isinstance(attribute, cached_property):
            vars(attribute)["lock"] = threading.RLock()


if sys.version_info < (3, 12) and sys.platform != "win32":
    os.register_at_fork(after_in_child=_free_cached_properties)
