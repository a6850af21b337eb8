"""Installs jst as a user would: from a wheel, from a git URL, and with few tools."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
GIT_URL = f"git+{ROOT.as_uri()}"
PIP = [sys.executable, "-m", "pip"]
PLATFORMS = [
    ["win_amd64"],
    ["macosx_13_0_arm64"],
    *(
        [f"manylinux_2_{minor}_{machine}" for minor in range(17, 36)] + [f"manylinux2014_{machine}"]
        for machine in ("x86_64", "aarch64")
    ),
]
needs_rust = pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")


def run(*command, **variables):
    """Run with this checkout's packages out of reach, and its compiled crates at hand."""
    cache = str(ROOT / "circuits/transparent/target")
    environment = {"CARGO_TARGET_DIR": cache} | os.environ | {"PYTHONPATH": ""} | variables
    subprocess.run(command, env=environment, check=True)


def install(source, folder, **variables):
    """Install into a new environment, and return a function that runs its jst with no PATH."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    python = folder / "env/bin/python"
    run(*PIP, "--python", python, "install", "-q", "--no-compile", source, **variables)

    def jst(*words):
        command = [python.with_name("jst"), *words, "--json"]
        done = subprocess.run(command, cwd=folder, env={"PATH": ""}, stdout=subprocess.PIPE)
        return json.loads(done.stdout)

    return jst


@needs_rust
def test_a_wheel_proves_and_exports_with_no_tools(tmp_path):
    run(*PIP, "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT, JST_ANY_CPU="1")
    (wheel,) = tmp_path.glob("*.whl")
    install(wheel, tmp_path, PATH="")
    run(tmp_path / "env/bin/python", "-I", Path(__file__).with_name("smoke.py"))


@needs_rust
def test_an_install_from_git_proves_on_both_backends(tmp_path):
    demo = install(GIT_URL, tmp_path)("demo")
    assert demo["valid"] and demo["digit"] == 7
    assert demo["transparent"]["rescaled_output"] == demo["groth16"]["rescaled_output"]


def test_an_install_with_no_tool_but_git_refuses_only_what_needs_one(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/git").symlink_to(shutil.which("git"))
    jst = install(GIT_URL, tmp_path, PATH=str(tmp_path / "tools"))
    model = ROOT / "tests/release/stored/v1/circuit/model.int64.onnx"
    for refusal in (jst("demo"), jst("compile", model, "-c", "c")):
        assert not refusal["ok"] and "Install Rust" in refusal["message"]
    assert jst("compile", model, "-c", "c", "--backend", "groth16")["ok"]
    assert jst("setup", "-c", "c")["ok"]
    refusal = jst("export", "-c", "c", "--format", "web", "-o", "web")
    assert not refusal["ok"] and "Install Node.js" in refusal["message"]


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
@pytest.mark.parametrize("tags", PLATFORMS, ids=lambda tags: tags[-1])
def test_every_dependency_has_a_wheel(tags, python, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    # pip would judge a marker by this machine, so each dependency is asked for everywhere.
    wanted = [each.partition(";")[0] for each in project["dependencies"]]
    machine = [*(f"--platform={tag}" for tag in tags), f"--python-version={python}"]
    options = ["-q", "--dry-run", "--only-binary=:all:", "--target", tmp_path]
    run(*PIP, "install", *options, *machine, *wanted)
