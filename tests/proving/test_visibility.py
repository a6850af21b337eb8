"""Public, hashed and hidden inputs, outputs and weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jst
from jst.backends.groth16.poseidon import BN254
from jst.encoding import Encoding
from tests.commands import call, ok, refused, samples, snapshot

HASHED = jst.Visibility("hashed", "hashed", "hashed")


@pytest.fixture(scope="module")
def hashed_circuit(prepared, tmp_path_factory):
    path = tmp_path_factory.mktemp("hashed") / "h"
    jst.compile_model(prepared / "m.onnx", path, visibility=HASHED, backend="groth16")
    jst.setup_keys(path)
    return path


@pytest.fixture
def hashed(hashed_circuit, here):
    shutil.copytree(hashed_circuit, "h")


def test_a_public_input_is_part_of_the_statement(here):
    ok("compile", "m.onnx", "-c", "p", "--backend", "groth16", "--input-visibility", "public")
    ok("prove", "-c", "p", "-i", "x.npy", "-p", "p.json")
    Path("x.json").write_text(json.dumps({"x": samples()[0].tolist()}))
    shown = ok("verify", "-c", "p", "-p", "p.json", "-i", "x.json", "-o", "out.json")
    np.testing.assert_allclose(shown["rescaled_input"], samples()[0], atol=0.02)
    assert "another input" in refused("verify", "-c", "p", "-p", "p.json", "-i", "other.npy")
    assert "no digest" in refused("commit", "-c", "p", "-i", "x.npy", "--salt", "s")


def test_a_committed_input_opens_with_its_own_data_and_salt_only(hashed):
    digest = ok("commit", "-c", "h", "-i", "x.npy", "--salt", "s")["digest"]
    again = ok("commit", "-c", "h", "-i", "x.npy", "--salt", "s2")["digest"]
    assert digest != again and Path("s").stat().st_mode & 0o077 == 0
    assert "exists" in refused("commit", "-c", "h", "-i", "other.npy", "--salt", "s")
    ok("commit", "-c", "h", "-i", "x.npy", "--salt", "s", "--open", "--digest", digest)
    refused("commit", "-c", "h", "-i", "x.npy", "--salt", "s2", "--open", "--digest", digest)
    refused("commit", "-c", "h", "-i", "other.npy", "--salt", "s", "--open")
    refused("prove", "-c", "h", "-i", "other.npy", "--salt", "s", "-p", "p.json")

    ok("witness", "-c", "h", "-i", "x.npy", "--salt", "s", "-w", "w")
    ok("prove", "-c", "h", "-w", "w", "-p", "p.json")
    check = ["verify", "-c", "h", "-p", "p.json"]
    ok(*check, "--input-digest", digest)
    ok(*check, "-i", "x.npy", "--salt", "s")
    assert "other inputs" in refused(*check, "--input-digest", again)
    assert "not a digest" in refused(*check, "--input-digest", "")
    assert "salt" in refused(*check, "-i", "x.npy")
    refused(*check, "-i", "other.npy", "--salt", "s")
    refused(*check, "-i", "x.npy", "--salt", "s2")
    assert "--input-digest" in call(*check).stderr
    assert "does not hash" in refused(
        "verify", "-c", "c", "-p", "proof.json", "--input-digest", digest
    )


def test_hashed_outputs_are_shown_to_the_holder_of_their_salt_only(hashed):
    from jst.artifacts.salts import Salt, read_salts

    salt = ok("prove", "-c", "h", "-i", "x.npy", "-p", "p.json")["salt"]
    assert json.loads(Path("p.json").read_text()).keys() == {
        "format",
        "version",
        "circuit",
        "digests",
        "slices",
    }
    check = ["verify", "-c", "h", "-p", "p.json"]
    assert ok(*check)["rescaled_output"] is None
    assert "salt" in refused(*check, "-o", "out.json")
    opened = ok(*check, "--salt", salt, "-o", "out.json", "-i", "x.npy")
    assert opened["output"] == json.loads(Path("out.json").read_text())["output"]
    for change in (1, 0.5, -0.5):
        openings = read_salts(salt)
        openings["outputs"].values["y"][0] += change
        Salt(openings).write("lie")
        refused(*check, "--salt", "lie")


def test_hashed_outputs_open_without_the_salt_of_the_input(hashed):
    ok("commit", "-c", "h", "-i", "x.npy", "--salt", "s")
    ok("prove", "-c", "h", "-i", "x.npy", "--salt", "s", "-p", "p.json")
    shared = Path("p.json.outputs.salt")
    ok("verify", "-c", "h", "-p", "p.json", "--salt", str(shared), "-o", "out.json")
    assert json.loads(Path("s").read_text())["openings"]["inputs"]["salt"] not in shared.read_text()
    assert shared.stat().st_mode & 0o077 == 0


def test_an_output_that_hidden_weights_push_past_int64_is_refused(here):
    from jst.artifacts.statement import Statement
    from jst.circuit.layout import Layout, Section
    from jst.circuit.packing import Packing
    from jst.errors import InvalidProofError
    from jst.proving.expected import check_outputs

    outputs = Section("outputs", "public", (Packing("y", (1,), Encoding(), 80, BN254),), BN254)
    layout = Layout(
        Section("inputs", "private", (), BN254), outputs, Section("weights", "hashed", (), BN254)
    )
    with pytest.raises(InvalidProofError, match="int64"):
        check_outputs(Statement.of(layout, [2**79 + 2**70, 1]), "out.json", None)


def test_models_of_equal_widths_share_circuit_and_keys_but_not_their_digest(hashed):
    published = ok("commit", "-c", "h", "--weights")["digest"]
    before = snapshot("h")
    assert (
        jst.compile_model("m.onnx", "h", visibility=HASHED, backend="groth16").weights_digest
        == published
    )
    other = jst.compile_model("m2.onnx", "h", visibility=HASHED, backend="groth16")
    changed = {str(name) for name, content in before.items() if snapshot("h")[name] != content}
    assert changed == {"model.int64.onnx", "weights.npz", "weights.salt", "contents.json"}
    assert ok("commit", "-c", "h.1", "--weights", "--digest", published)
    assert all(Path("h", name).stat().st_mode & 0o077 == 0 for name in changed)

    ok("prove", "-c", "h", "-i", "x.npy", "-p", "p.json")
    ok("verify", "-c", "h", "-p", "p.json", "--weight-digest", other.weights_digest)
    assert "other weights" in refused(
        "verify", "-c", "h", "-p", "p.json", "--weight-digest", published
    )


def test_the_real_prover_binds_each_weight_and_the_salt_to_the_digest(hashed):
    from jst.artifacts.folder import open_folder
    from jst.artifacts.keys import load_keys
    from jst.artifacts.stored import StoredSlice
    from jst.backends.groth16.driver import GnarkProver
    from jst.backends.groth16.system import encode_witness
    from jst.circuit.solve import solve
    from jst.proving.compiled import Compiled

    with open_folder("h") as folder, GnarkProver() as gnark:
        compiled, stored = Compiled(folder), StoredSlice(folder, 0)
        load_keys(folder, gnark)
        witness = compiled.begin({"x": samples()[:1]})
        honest = compiled.privates(witness)
        published = stored.check(honest).publics
        for name in [None, *honest]:
            privates = dict(honest)
            if name is not None:
                privates[name] = np.array(honest[name], object)
                privates[name].flat[0] += 1
            values = solve(stored.lowered, privates)
            reply = gnark.ask("prove", encode_witness(published, values, stored.contents.supplied))
            assert ("proof" in reply) == (name is None)
