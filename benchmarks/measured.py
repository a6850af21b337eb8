"""Runs a command as a whole process, and measures its time and peak memory under caps."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_POLL_SECONDS = 0.05


class StoppedError(Exception):
    """The command failed, or passed a cap."""


@dataclass(frozen=True)
class Measured:
    """Wall time, the peak memory and the CPU time of the process with its children, and stdout."""

    seconds: float
    peak_bytes: int
    cpu_seconds: float
    output: str


def measure(command: Sequence[object], seconds: float = 3600, memory: float = 20e9) -> Measured:
    """Run the command. Raises StoppedError if it fails or passes a cap."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, before = time.perf_counter(), os.times()
        child = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        done, peak, passed = threading.Event(), 0, ""

        def watch() -> None:
            nonlocal peak, passed
            while not done.wait(_POLL_SECONDS) and not passed:
                with suppress(psutil.Error):
                    process = psutil.Process(child.pid)
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(each.memory_info().rss for each in family))
                    if peak > memory or time.perf_counter() - started > seconds:
                        passed = f"{memory / 1e9:g} GB" if peak > memory else f"{seconds:g} s"
                        for each in family:
                            each.kill()

        threading.Thread(target=watch, daemon=True).start()
        status = child.wait()
        elapsed = time.perf_counter() - started
        done.set()
        output.seek(0)
        errors.seek(0)
        if status:
            said = (errors.read() + output.read())[-300:]
            cause = f"passed the cap of {passed}" if passed else f"failed: {said}"
            raise StoppedError(cause.strip())
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        return Measured(elapsed, peak, cpu, output.read())


def size_of(path: Path) -> int:
    """The bytes of a file, or of all files in a folder."""
    return sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())


def jst(*words: object) -> Measured:
    """Run a jst command with --json."""
    return measure([sys.executable, "-m", "jst", *words, "--json"])
