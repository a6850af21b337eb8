"""Running a backend's executable. It needs no numpy, so that verifying is quick."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, Self

import msgspec

from jst.backends.base import RefusalError
from jst.errors import ProverError

Reply = dict[str, Any]

_ILLEGAL_INSTRUCTION = (-signal.SIGILL, 0xC000001D)
"""The exit status on Unix, and on Windows."""
_WINDOWS_AVX2 = 40


def packaged(name: str) -> Path:
    """Where the package holds the executable `name`, if it was built with it."""
    path = Path(__file__).parents[1] / "bin" / name
    if sys.platform == "win32":  # It has no exec, by which a build hands over to a faster one.
        import ctypes

        faster = path.with_name(f"{name}-x86-64-v3.exe")
        has_avx2 = ctypes.windll.kernel32.IsProcessorFeaturePresent(_WINDOWS_AVX2)
        path = faster if has_avx2 and faster.is_file() else path.with_suffix(".exe")
    return path


def speedup() -> float:
    """About how much faster than one core this machine's cores prove together."""
    affinity = getattr(os, "sched_getaffinity", None)
    return float((len(affinity(0)) if affinity else os.cpu_count() or 1) ** 0.85)


class Process:
    """One process that answers requests in order, and ends when this object or Python does.

    A request is a line of JSON and then as many bytes as it names. A reply is a line of JSON.
    """

    def __init__(self, executable: Path, env: Mapping[str, str] | None = None) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                [executable],
                stdin=pipe,
                stdout=pipe,
                stderr=self._log,
                start_new_session=True,  # This and the next keep Ctrl-C for Python.
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                env=env,
            )
        except OSError as error:
            raise ProverError(
                f"Cannot start {executable}: {error.strerror}.", "Install jst again."
            ) from error
        self.close = weakref.finalize(self, _stop, self._process, self._log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, command: str, values: bytes = b"", **arguments: Any) -> None:
        """Start a request without waiting for its reply."""
        if not self.close.alive:
            raise ProverError("This prover has been closed.", "Make a new one.")
        request = {"command": command, "bytes": len(values), **arguments}
        stream = self._process.stdin
        assert stream is not None
        with contextlib.suppress(OSError):  # The pipe is broken, and `receive` says why.
            stream.writelines([json.dumps(request, default=_plain).encode(), b"\n", values])
            stream.flush()

    def receive(self) -> Reply:
        """Wait for the reply to the earliest open request."""
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            raise self._ended()
        reply: Reply = msgspec.json.decode(line)
        if "error" in reply:
            raise RefusalError(f"{reply['error']}.")
        return reply

    def ask(self, command: str, values: bytes = b"", **arguments: Any) -> Reply:
        """Send a request and wait. If interrupted, stop: the reply must not meet the next one."""
        try:
            self.send(command, values, **arguments)
            return self.receive()
        except RefusalError:
            raise
        except BaseException:
            self.close()
            raise

    def _ended(self) -> ProverError:
        status = self._process.wait()
        if status in _ILLEGAL_INSTRUCTION:
            return ProverError(
                "The prover was built for another kind of CPU.",
                "Install jst again on this machine, or from a wheel that `make wheel` built.",
            )
        self._log.seek(0)
        reason = self._log.readline(300).decode(errors="replace").strip()
        return ProverError(
            f"The prover ended with status {status}{f' ({reason})' * bool(reason)}.",
            "It may have run out of memory: compare what is free with `jst compile`'s estimate.",
        )


def _plain(value: bytes | Path) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else os.fspath(value)


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    process.kill()
    process.wait()
    for stream in (process.stdin, process.stdout, log):
        with contextlib.suppress(OSError):
            assert stream is not None
            stream.close()
