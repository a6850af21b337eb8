"""Recompiling, other people's files, concurrent commands, kills and a full disk."""

import os
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from jst.artifacts.lock import lock
from tests.commands import call, ok, refused, snapshot, spawn
from tests.quantize.helpers import normal, parse


def test_recompiling_the_same_model_keeps_the_keys(here):
    before = snapshot("c")
    assert "keys still fit" in call("compile", "m.onnx", "-c", "c", "--backend", "groth16").stdout
    assert ok("setup", "-c", "c")["created"] is False
    assert snapshot("c") == before


def test_recompiling_another_model_sets_the_old_circuit_aside(here):
    shutil.copy("proof.json", "c/mine.json")
    result = call("compile", "m2.onnx", "-c", "c", "--backend", "groth16")
    assert result.exit_code == 0 and "keys" in result.stderr and "c.1" in result.stderr
    assert not Path("c/keys").exists()
    assert ok("verify", "-c", "c.1", "-p", "c.1/mine.json")["valid"]
    ok("prove", "-c", "c.1", "-i", "x.npy", "-p", "p.json")


def test_a_damaged_folder_can_be_compiled_again(here):
    Path("c/circuit.json").write_text("")
    ok("compile", "m.onnx", "-c", "c", "--backend", "groth16")
    ok("verify", "-c", "c", "-p", "proof.json")


@pytest.mark.parametrize(
    "words",
    [
        "compile m.onnx -c .",
        "compile m.onnx -c x.npy",
        "prove -c c -i x.npy -p x.npy",
        "prove -c c -i x.npy -p c/circuit.json",
        "prove -c c -i x.npy -p c",
        "prove -c c -i x.npy -p same.json -o same.json",
        "prove -c c -i x.npy -p p.json -o y.txt",
        "witness -c c -i x.npy -w c/keys/proving.key",
        "witness -c c -i x.npy -w x.npy",
        "export -c c --format r1cs -o c/program.bin",
        "export -c c --format verifier -o c",
        "export -c c --format verifier -o .",
        "setup -c nowhere",
    ],
)
def test_nothing_is_overwritten(here, words):
    before = snapshot(".")
    refused(*words.split())
    assert snapshot(".") == before


def test_two_commands_wait_for_the_lock_and_share_one_setup(here):
    shutil.rmtree("c/keys")
    with lock(Path("c"), write=True):
        provers = [spawn("prove", "-c", "c", "-i", "x.npy", "-p", f"{i}.json") for i in range(2)]
        assert all("Waiting" in prover.stderr.readline() for prover in provers)
    logs = [prover.communicate(timeout=120)[1] for prover in provers]
    assert sum("Setting up" in log for log in logs) == 1
    for index in range(2):
        ok("verify", "-c", "c", "-p", f"{index}.json")


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="finds the prover through /proc")
@pytest.mark.parametrize(
    ("victim", "sent", "status"),
    [("jst", signal.SIGKILL, -9), ("jst", signal.SIGINT, 130), ("prover", signal.SIGKILL, 1)],
)
def test_a_kill_during_setup_leaves_no_keys_and_no_process(here, victim, sent, status):
    import jst

    slow = parse("(float[1,100000] x) => (float[1,1] y) { y = MatMul(x, w) }", w=normal(100000, 1))
    jst.compile_model(slow, "slow", backend="groth16")
    parent = spawn("setup", "-c", "slow")
    listing = Path(f"/proc/{parent.pid}/task/{parent.pid}/children")
    (child,) = map(int, wait_for(lambda: listing.read_text().split()))
    wait_for(lambda: len(list(Path(f"/proc/{child}/task").iterdir())) > 3)
    os.kill(parent.pid if victim == "jst" else child, sent)
    log = parent.communicate(timeout=60)[1]
    assert parent.returncode == status and "Traceback" not in log
    wait_for(lambda: not running(child), seconds=5)
    assert not Path("slow/keys").exists()
    ok("compile", "m.onnx", "-c", "slow", "--backend", "groth16")
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize(
    "words",
    [
        "setup -c c --force",
        *(f"compile {x} --backend groth16" for x in ["m2.onnx -c c", "m.onnx -c d"]),
    ],
)
def test_a_full_disk_changes_nothing(here, words):
    before = snapshot(".")
    process = spawn(
        *words.split(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    )
    log = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "free space" in log
    assert snapshot(".") == before and not Path("d").exists()
