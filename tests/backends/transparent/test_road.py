"""The commands, from an int64 model to a verified proof."""

import base64
import json
from pathlib import Path

import pytest

import jst
from jst.backends.transparent import driver
from tests.commands import call, edit, ok, refused, snapshot

pytestmark = pytest.mark.usefixtures("here")


def compiled(*flags, model="m.onnx", folder="t"):
    return ok("compile", model, "-c", folder, "--backend", "transparent", *flags)


def change_proof(change):
    def in_record(record):
        (only,) = record["slices"]
        only["proof"] = base64.b64encode(change(base64.b64decode(only["proof"]))).decode()

    return edit("p.json", in_record)


def test_from_compile_to_a_verifier_folder():
    result = compiled()
    assert result["backend"] == "transparent" and 100 <= result["security_bits"] < 128
    assert result["layers"]["first"] > 0
    assert compiled(folder="again")["digest"] == result["digest"]
    assert "No setup is needed" in call("setup", "-c", "t").stdout
    ok("witness", "-c", "t", "-i", "x.npy", "-w", "w.json")
    ok("prove", "-c", "t", "-w", "w.json", "-p", "p.json")
    ok("export", "-c", "t", "--format", "verifier", "-o", "v", "--with-weights")
    verified = ok("verify", "-c", "v", "-p", "p.json")
    assert verified["output"] == ok("run", "m.onnx", "-i", "x.npy")["output"]
    assert verified["security_bits"] == result["security_bits"]
    assert ok("inspect", "v")["backend"] == "transparent"


def test_each_backend_estimates_the_other_within_a_factor_of_two():
    ours, theirs = compiled(), ok("compile", "m.onnx", "-c", "c", "--backend", "groth16")
    for own, other in ((ours, theirs), (theirs, ours)):
        assert own["estimates"][own["backend"]] == own["estimate"]
        guess = other["estimates"][own["backend"]]
        for key in ("setup_seconds", "prove_seconds", "prove_memory"):
            assert own["estimate"][key] / 2 <= guess[key] <= own["estimate"][key] * 2
    assert ours["advice"] == theirs["advice"] and "--backend transparent" in ours["advice"]
    said = call("compile", "m.onnx", "-c", "c", "--backend", "groth16").stdout
    assert "With --backend transparent" in said and ours["advice"] in said


def test_the_commands_give_the_same_keys_on_both_backends():
    lines = """compile m.onnx -c {0} --backend {0} --input-visibility hashed
        setup -c {0}
        commit -c {0} -i x.npy --salt {0}.salt
        witness -c {0} -i x.npy -w {0}.witness
        prove -c {0} -i x.npy -p {0}.json --salt {0}.salt
        export -c {0} --format verifier -o {0}.verifier --with-weights
        verify -c {0}.verifier -p {0}.json
        inspect {0}
        inspect {0}.verifier
        inspect {0}.json"""
    for line in lines.splitlines():
        ours, theirs = (ok(*line.format(name).split()) for name in ("transparent", "groth16"))
        assert ours.keys() == theirs.keys(), line


def test_setup_writes_nothing():
    compiled()
    before = snapshot("t")
    assert ok("setup", "-c", "t", "--force")["needed"] is False and snapshot("t") == before


@pytest.mark.parametrize(
    "words",
    [
        "export -c t --format solidity -o out",
        "export -c t --format r1cs -o out",
        "witness -c t -i x.npy -w out.wtns",
        "calldata -c t -p p.json",
        "ceremony start -c t -o out",
    ],
)
def test_what_only_groth16_can_do_is_refused_with_its_name(words):
    compiled()
    assert "--backend groth16" in refused(*words.split()) and not list(Path().glob("out"))


def test_a_proof_that_is_changed_cut_or_moved_is_refused():
    compiled()
    compiled(model="m2.onnx", folder="other")
    ok("prove", "-c", "t", "-i", "x.npy", "-p", "p.json")
    for change in (lambda x: x[:-1], lambda x: x[:99] + bytes([x[99] ^ 1]) + x[100:], bytes.lower):
        assert "not valid" in refused("verify", "-c", "t", "-p", change_proof(change))

    ok("prove", "-c", "other", "-i", "x.npy", "-p", "theirs.json")
    ours = json.loads(Path("p.json").read_text())["slices"][0]["proof"]
    moved = edit("theirs.json", lambda record: record["slices"][0].update(proof=ours))
    assert ok("verify", "-c", "other", "-p", "theirs.json")["valid"]
    assert "not valid" in refused("verify", "-c", "other", "-p", moved)


def test_only_the_compiled_system_is_believed():
    compiled()
    compiled(model="m2.onnx", folder="other")
    ok("prove", "-c", "t", "-i", "x.npy", "-p", "p.json")
    Path("other/system.bin").replace("t/system.bin")
    assert "system.bin" in refused("verify", "-c", "t", "-p", "p.json")


def test_everything_hashed():
    modes = [
        x for role in ("input", "output", "weight") for x in (f"--{role}-visibility", "hashed")
    ]
    compiled(*modes)
    compiled(*modes, model="m2.onnx", folder="other")
    assert Path("t/system.bin").read_bytes() == Path("other/system.bin").read_bytes()
    digest = jst.commit_input("t", "x.npy", "x.salt")
    jst.prove("t", "x.npy", "p.json", salt="x.salt")
    assert jst.verify("t", "p.json").digests["inputs"] == digest


def test_a_warm_prover_commits_anew_for_each_proof():
    compiled("--input-visibility", "public")
    with jst.Prover("t") as prover:
        paths = [prover.prove("x.npy", f"{number}.json").path for number in range(3)]
    proofs = [json.loads(path.read_text())["slices"][0]["proof"] for path in paths]
    assert len({base64.b64decode(proof)[:33] for proof in proofs}) == 3
    assert all(ok("verify", "-c", "t", "-p", path)["valid"] for path in paths)


def test_without_rust_this_backend_alone_is_refused(monkeypatch):
    compiled()
    jst.prove("t", "x.npy", "p.json")
    monkeypatch.setattr(driver, "EXECUTABLE", Path("missing"))
    for words in (
        "compile m.onnx -c new",
        "prove -c t -i x.npy -p q.json",
        "verify -c t -p p.json",
    ):
        assert "Install Rust" in refused(*words.split())
    assert ok("compile", "m.onnx", "-c", "new", "--backend", "groth16")["backend"] == "groth16"


def test_a_build_for_another_cpu_is_named_as_the_cause(monkeypatch):
    stand_in = Path("other-cpu").absolute()
    stand_in.write_text("#!/bin/sh\nulimit -c 0\nkill -ILL $$\n")
    stand_in.chmod(0o700)
    monkeypatch.setattr(driver, "EXECUTABLE", stand_in)
    assert "kind of CPU" in refused("compile", "m.onnx", "-c", "t", "--backend", "transparent")
