"""Both kinds of lock, the one for Windows too, admit many readers or one writer."""

import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from jst import progress
from jst.artifacts import lock


@pytest.mark.parametrize("platform", [sys.platform, "win32"])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
def test_only_readers_share(platform, first, second, tmp_path, monkeypatch):
    events = queue.Queue()
    monkeypatch.setattr(progress, "note", lambda _: events.put("waits"))
    monkeypatch.setattr(lock, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def enter():
        with lock.lock(tmp_path, write=second):
            events.put("enters")

    with ThreadPoolExecutor(1) as pool, lock.lock(tmp_path, write=first):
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
