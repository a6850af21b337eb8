"""Both kinds of lock, the one for Windows too, admit many readers or one writer."""

import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jst.artifacts import lock


@pytest.mark.parametrize("kind", [lock._lock_the_folder, lock._lock_a_file])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
def test_only_readers_share(kind, first, second, tmp_path, monkeypatch):
    events = queue.Queue()
    monkeypatch.setattr(lock, "_say_waiting", lambda _: events.put("waits"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def enter():
        with kind(tmp_path, second):
            events.put("enters")

    with ThreadPoolExecutor(1) as pool, kind(tmp_path, first):
        job = pool.submit(enter)
        assert events.get(timeout=30) == ("waits" if first or second else "enters")
        assert events.empty()
    job.result()


def test_the_package_imports_without_the_modules_that_windows_lacks():
    code = """
import sys, subprocess, psutil
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
import jst, jst.cli
[getattr(jst, name) for name in jst.__all__]
"""
    subprocess.run([sys.executable, "-c", code], check=True)
