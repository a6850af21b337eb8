"""tests/tools/get-rust, among stand-ins for cargo and for the installers."""

import shutil
import subprocess
from pathlib import Path

import pytest

FILL = 'mkdir -p "$root/bin" && cp "$HOME/recent" "$root/bin/cargo"'
INSTALLERS = {
    "micromamba": f"root=$5; {FILL}",
    "rustup": f'root=$HOME/toolchain; if [ "$1" = run ]; then echo "$root"; else {FILL}; fi',
}


@pytest.fixture
def get_rust(tmp_path):
    """Runs the script in an empty checkout, with the given programs on the PATH."""
    tools, script = tmp_path / "bin", tmp_path / "checkout/tests/tools/get-rust"
    script.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "tools/get-rust", script)
    tools.mkdir()
    for name in ["dirname", "env", "cut", "mkdir", "rm", "ln", "cp"]:
        (tools / name).symlink_to(shutil.which(name))

    def run(**programs):
        for name, body in {"../recent": "echo cargo 1.96.0", **programs}.items():
            (tools / name).write_text(f"#!/bin/sh\n{body}\n")
            (tools / name).chmod(0o700)
        variables = {"PATH": str(tools), "HOME": str(tmp_path)}
        return subprocess.run([script], env=variables, capture_output=True, text=True)

    return run


def cargo_version(done):
    assert done.returncode == 0, done.stderr
    cargo = shutil.which("cargo", path=done.stdout.strip())
    return subprocess.check_output([cargo], text=True).split()[1]


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("old", [{}, {"cargo": "echo cargo 1.85.0"}], ids=["missing", "old"])
def test_a_rust_is_fetched_once(get_rust, installer, old):
    assert cargo_version(get_rust(**old, **{installer: INSTALLERS[installer]})) == "1.96.0"
    assert cargo_version(get_rust(**{installer: "exit 1"})) == "1.96.0"


def test_a_recent_rust_of_the_machine_is_used(get_rust):
    done = get_rust(cargo="echo cargo 1.100.0", micromamba=INSTALLERS["micromamba"])
    assert cargo_version(done) == "1.100.0" and not done.stderr


def test_without_an_installer_the_remedy_is_named(get_rust):
    done = get_rust()
    assert done.returncode == 1 and "Install Rust" in done.stderr
