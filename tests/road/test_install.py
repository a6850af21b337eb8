"""Installs the committed tree as a user would, on a PATH that has no Go."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_the_demo_runs_in_a_fresh_environment(how, tmp_path):
    folders = [x for x in os.environ["PATH"].split(os.pathsep) if not shutil.which("go", path=x)]
    environment = os.environ | {"PATH": os.pathsep.join(folders)}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment)

    run(sys.executable, "-m", "venv", "env")
    pip, source = tmp_path / "env/bin/pip", f"git+{ROOT.as_uri()}"
    if how == "wheel":
        run(pip, "wheel", "--no-deps", source)
        (source,) = tmp_path.glob("jst_zk-*.whl")
    run(pip, "install", "--no-compile", source)
    assert json.loads(run(tmp_path / "env/bin/jst", "demo", "--json"))["digit"] == 7
