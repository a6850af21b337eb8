"""Running the Go executable. Only the standard library is used, so that verifying stays quick."""

import base64
import contextlib
import json
import os
import struct
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Self

from jst.backends.base import RefusalError
from jst.backends.groth16.poseidon import PRIME
from jst.errors import ProverError

EXECUTABLE = Path(__file__).parents[2] / "bin" / f"jst-prover{'.exe' * (os.name == 'nt')}"

_LARGE_JOB = 1 << 29

Reply = dict[str, Any]


class Gnark:
    """One process that answers requests in order, and ends when this object or Python does.

    Go lets garbage grow as large as its live data. For a large job, the `memory` that it is
    expected to need makes it collect in time to stay within that.
    """

    def __init__(self, memory: int = 0) -> None:
        require_prover()
        env = os.environ | {"GOMEMLIMIT": str(memory)} if memory > _LARGE_JOB else None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                [EXECUTABLE],
                stdin=pipe,
                stdout=pipe,
                stderr=self._log,
                start_new_session=True,
                env=env,
            )
        except OSError as error:
            raise ProverError(
                f"Cannot start {EXECUTABLE}: {error.strerror}.", "Install jst-zk again."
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
        with contextlib.suppress(BrokenPipeError):  # `receive` says why it ended
            stream.writelines([json.dumps(request, default=_plain).encode(), b"\n", values])
            stream.flush()

    def receive(self) -> Reply:
        """Wait for the reply to the earliest open request."""
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            raise self._ended()
        reply: Reply = json.loads(line)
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
        self._log.seek(0)
        reason = self._log.readline(300).decode(errors="replace").strip()
        return ProverError(
            f"The prover ended with status {status}{f' ({reason})' * bool(reason)}.",
            "It may have run out of memory: compare what is free with `jst compile`'s estimate.",
        )


def ask(command: str, values: bytes = b"", **arguments: Any) -> Reply:
    """One request to a process of its own."""
    with Gnark() as gnark:
        return gnark.ask(command, values, **arguments)


def require_prover() -> None:
    """Raise ProverError if the package was built without the executable."""
    if not EXECUTABLE.is_file():
        raise ProverError(
            f"This installation has no prover: {EXECUTABLE} is missing.",
            "Install jst-zk again, without JST_WITHOUT_PROVER=1.",
        )


def encode_elements(elements: Sequence[int]) -> bytes:
    """Integers as an array of field elements."""
    body = b"".join((int(element) % PRIME).to_bytes(32, "little") for element in elements)
    return struct.pack("<II", len(elements), 32) + body


def _plain(value: bytes | Path) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else os.fspath(value)


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    process.kill()
    process.wait()
    for stream in (process.stdin, process.stdout, log):
        with contextlib.suppress(OSError):
            assert stream is not None
            stream.close()
