"""Working on slices on a dask.distributed cluster whose workers share the circuit folder."""

import importlib
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from jst import progress
from jst.artifacts.folder import Folder
from jst.errors import JstError, ProverError
from jst.proving.worker import survey, work

T = TypeVar("T")

_PATIENCE_SECONDS = 600
"""How long a cluster may be without workers."""
_POLL_SECONDS = 5
_LEAST_QUEUE = 32
"""So many jobs wait at a time, or two for each worker: each holds its private values."""
_AGAIN = "Finished slices are kept: run the command again."


def on_cluster(
    address: str,
    folder: Folder,
    task: Callable[..., T],
    jobs: Iterable[tuple[int, tuple[Any, ...]]],
) -> Iterator[tuple[int, T]]:
    """`task(folder, number, *arguments)` for each job, in the order in which they finish.

    Workers are sent the folder's path, never its keys. Dask gives a lost worker's job to another.
    After a failure or Ctrl-C, what has finished is still yielded, and the rest is cancelled.
    """
    folder = replace(folder, path=folder.path.absolute())
    place = (folder.path, folder.manifest.digest)
    with _connected(address) as client:
        _await_workers(client, address)
        client.run(survey, *place)
        pending: dict[Any, int] = {}
        most = max(_LEAST_QUEUE, 2 * len(client.nthreads()))

        def until(left: int) -> Iterator[tuple[int, T]]:
            while len(pending) > left:
                for future in _some_done(client, address, list(pending)):
                    yield pending[future], future.result()
                    del pending[future]

        try:
            for number, arguments in jobs:
                future = client.submit(work, task, *place, number, arguments, pure=False, retries=1)
                pending[future] = number
                yield from until(most)
            yield from until(0)
        except (Exception, KeyboardInterrupt):
            finished = [future for future in pending if future.status == "finished"]
            client.cancel([future for future in pending if future not in finished])
            with suppress(OSError, CancelledError, TimeoutError):
                for future in finished:
                    yield pending[future], future.result(timeout=_POLL_SECONDS)
            raise


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        distributed = importlib.import_module("distributed")
    except ImportError as error:
        raise JstError(
            "--scheduler needs Dask.", 'In a clone of jst, run `pip install ".[cluster]"`.'
        ) from error
    try:
        distributed.comm.get_address_host_port(address)
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise JstError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}.",
            "Start one with `dask scheduler`, and give the address that it prints.",
        ) from error
    try:
        with client:
            yield client
    except distributed.KilledWorker as error:
        raise ProverError(
            "Several workers ended while they held the same slice.",
            f"They may have run out of memory. {_AGAIN}",
        ) from error
    except (OSError, CancelledError) as error:
        raise ProverError(f"The cluster at {address} was lost: {error}.", _AGAIN) from error
    except ImportError as error:
        raise ProverError(
            f"A worker lacks a package: {error}.", "Install the same jst on every machine."
        ) from error


def _some_done(client: Any, address: str, futures: list[Any]) -> list[Any]:
    waited = time.monotonic()
    while not (done := [future for future in futures if future.done()]):
        time.sleep(0.05)
        if time.monotonic() - waited > _POLL_SECONDS:
            _await_workers(client, address)
            waited = time.monotonic()
    return done


def _await_workers(client: Any, address: str) -> None:
    if client.nthreads():
        return
    progress.note(f"Waiting for a worker to join {address} ...")
    try:
        client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
    except TimeoutError as error:
        raise JstError(
            f"The cluster at {address} has no workers.", f"Start some with `dask worker`. {_AGAIN}"
        ) from error
