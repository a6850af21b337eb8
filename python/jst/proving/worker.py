"""What runs on a Dask worker."""

import importlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

from jst.artifacts.folder import Folder, read_folder
from jst.errors import JstError
from jst.proving.machine import machine_memory, require_memory

T = TypeVar("T")

_POLL_SECONDS = 0.1
_PROVERS = Path(__file__).resolve().parents[1] / "bin"
_ONE_AT_A_TIME = threading.Lock()
"""A slice takes all of a worker's memory and cores, however many threads Dask gives it."""


def survey(path: Path, digest: str, dask_worker: Any) -> None:
    """Raise unless this worker can take any slice. Dask supplies `dask_worker`."""
    _usable_folder(path, digest, dask_worker)


def work(
    task: Callable[..., T], path: Path, digest: str, number: int, arguments: tuple[Any, ...]
) -> T:
    """Do one slice, unless it is cancelled. The worker may have joined after the survey."""
    worker = importlib.import_module("distributed").get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def cancelled() -> bool:
        return bool(state.state == "cancelled")

    with _ONE_AT_A_TIME:
        if cancelled():
            raise CancelledError
        with _ending_provers_once(cancelled):
            return task(_usable_folder(path, digest, worker), number, *arguments)


def _usable_folder(path: Path, digest: str, worker: Any) -> Folder:
    try:
        folder = read_folder(path, digest)
    except JstError as error:
        raise JstError(
            f"The worker {worker.address} does not see this circuit at {path}.",
            "Put the folder on storage that all workers share, under the same path.",
        ) from error
    require_memory(folder, machine_memory(), f"The worker {worker.address}")
    return folder


@contextmanager
def _ending_provers_once(cancelled: Callable[[], bool]) -> Iterator[None]:
    """Dask cannot stop a task that has begun, so end the provers that the block has started."""
    process, over = psutil.Process(), threading.Event()
    earlier = set(process.children())

    def watch() -> None:
        while not over.wait(_POLL_SECONDS):
            for child in set(process.children()) - earlier if cancelled() else ():
                with suppress(psutil.Error):
                    if Path(child.exe()).parent == _PROVERS:
                        child.kill()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
