"""A backend is one object in the registry, and no other code knows which one it talks to."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import jst
from jst import backends
from jst.artifacts.manifest import MANIFEST
from tests.backends.toy import Toy
from tests.commands import call, edit, ok, refused, samples, tiny_model


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backends, "BACKENDS", [*backends.BACKENDS, Toy()])
    np.save("x.npy", samples()[:1])
    jst.quantize_model(tiny_model(), "m.onnx", data=samples())


def test_a_toy_backend_goes_through_compile_prove_and_verify():
    compiled = ok("compile", "m.onnx", "-c", "c", "--backend", "toy")
    assert (compiled["backend"], compiled["security_bits"]) == ("toy", 1)
    assert "No setup is needed" in call("setup", "-c", "c").stdout
    ok("prove", "-c", "c", "-i", "x.npy", "-p", "p.json")
    ok("export", "-c", "c", "--format", "verifier", "-o", "v", "--with-weights")
    assert {x.name for x in Path("v").iterdir()} == {"circuit.json", "compiler.json", "system.bin"}
    verified = ok("verify", "-c", "v", "-p", "p.json")
    assert (verified["backend"], verified["security_bits"]) == ("toy", 1)
    assert verified["output"] == ok("run", "m.onnx", "-i", "x.npy")["output"]
    assert not Path("c/keys").exists() and ok("inspect", "v")["backend"] == "toy"

    other = Toy().show_proof(json.dumps({"x": [[0, 0, 0, 0]]}).encode())
    forged = edit("p.json", lambda record: record["slices"][0].update(proof=other))
    assert "it runs otherwise" in refused("verify", "-c", "v", "-p", forged)
    Path("v/system.bin").write_bytes(b"another program")
    assert "system.bin is missing, damaged" in refused("verify", "-c", "v", "-p", "p.json")


def test_digests_come_from_the_backend():
    digests = []
    for name in ["groth16", "toy"]:
        hashed = jst.Visibility("hashed", "hashed", "hashed")
        jst.compile_model("m.onnx", name, visibility=hashed, backend=name)
        digests.append(jst.commit_input(name, "x.npy", f"{name}.salt"))
    jst.prove("toy", "x.npy", "p.json", salt="toy.salt")
    assert jst.verify("toy", "p.json").digests["inputs"] == digests[1]
    assert int(digests[1], 16) < 2**127 < int(digests[0], 16)
    with pytest.raises(jst.FormatError, match="same backend"):
        jst.prove("toy", "x.npy", "p.json", salt="groth16.salt")


def test_what_a_backend_lacks_is_refused_with_the_name_of_one_that_has_it():
    ok("compile", "m.onnx", "-c", "c", "--backend", "toy")
    for words in [
        "export -c c --format solidity -o v.sol",
        "export -c c --format r1cs -o c.r1cs",
        "witness -c c -i x.npy -w w.wtns",
        "calldata -c c -p p.json",
        "ceremony start -c c -o t.zip",
    ]:
        assert re.search("toy backend has no.*--backend groth16", refused(*words.split()), re.S)


def test_keys_are_set_aside_when_a_folder_changes_to_a_backend_without_any():
    jst.compile_model("m.onnx", "c", backend="groth16")
    jst.prove("c", "x.npy", "p.json")
    assert not jst.compile_model("m.onnx", "c", backend="toy").has_keys
    assert jst.verify("c.1", "p.json").backend == "groth16"


def test_an_unknown_backend_is_refused_by_name():
    for name in ("stark", "gnark"):
        assert f"'{name}'" in refused("compile", "m.onnx", "-c", "c", "--backend", name)
    assert ok("compile", "m.onnx", "-c", "c")["backend"] == "transparent"
    record = json.loads(Path("c/circuit.json").read_text())
    del record["digest"]
    MANIFEST.write("c/circuit.json", record | {"backend": "future-9"})
    assert "'future-9'" in refused("prove", "-c", "c", "-i", "x.npy", "-p", "p.json")


def test_only_the_backends_name_a_proof_system():
    package, names = Path(jst.__file__).parent, "gnark|groth16|bn254|poseidon|goldilocks|plonky"
    sources = [x for x in package.rglob("*.py") if not x.is_relative_to(package / "backends")]
    assert len(sources) > 100
    assert [x for x in sources if re.search(names, x.read_text("utf-8"), re.I)] == []
