import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import jst
from jst.backends.transparent import driver
from jst.cli import app


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "à l'essai"
    result = CliRunner().invoke(app, ["demo", "-o", str(path), "--json"])
    assert result.exit_code == 0, result.stderr
    assert json.loads(result.stdout)["digit"] == 7
    return path


def test_the_classifier_reads_every_drawing(folder):
    logits = jst.run_model(folder / "digits.int64.onnx", folder / "calibration.npy").reals["logits"]
    assert logits.argmax(-1).ravel().tolist() == list(range(10))


def test_a_second_run_keeps_the_keys_and_earlier_proofs(folder, tmp_path):
    earlier = tmp_path / "proof.json"
    earlier.write_bytes((folder / "groth16-proof.json").read_bytes())
    assert jst.run_demo(folder).proofs["groth16"].proof.read_bytes() != earlier.read_bytes()
    assert jst.verify(folder / "groth16-circuit", earlier).outputs


def test_both_backends_prove_the_same_output(folder):
    ours = jst.verify(folder / "circuit", folder / "proof.json")
    theirs = jst.verify(folder / "groth16-circuit", folder / "groth16-proof.json")
    assert (ours.backend, theirs.backend) == ("transparent", "groth16")
    assert ours.outputs == theirs.outputs


def test_without_rust_the_demo_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "EXECUTABLE", Path("missing"))
    result = CliRunner().invoke(app, ["demo", "-o", str(tmp_path)])
    assert result.exit_code == 1 and "Install Rust" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "input.npy").write_text("mine")
    with pytest.raises(jst.JstError, match="not the demo's"):
        jst.run_demo(tmp_path)
    assert (tmp_path / "input.npy").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("digits.onnx", "float model"),
        ("digits.int64.onnx", "int64 model"),
        ("circuit", "circuit folder"),
        ("groth16-circuit/keys", "keys"),
        ("proof.json", "proof"),
        ("output.json", "outputs"),
        ("input.npy", "arrays"),
    ],
)
def test_inspect_knows_each_file(name, kind, folder):
    result = CliRunner().invoke(app, ["inspect", str(folder / name)])
    assert result.stdout.startswith(f"Kind: {kind}\n")


def test_inspect_shows_no_secret_and_refuses_strangers(folder, tmp_path):
    jst.make_witness(folder / "circuit", folder / "input.npy", tmp_path / "w.json")
    facts = jst.inspect_file(tmp_path / "w.json")
    assert set(facts) == {"kind", "version", "circuit", "bytes"}
    assert facts["circuit"] == jst.inspect_file(folder / "circuit")["digest"]
    (tmp_path / "notes.txt").write_text("[1, 2]")
    with pytest.raises(jst.FormatError, match="not a file or folder of jst"):
        jst.inspect_file(tmp_path / "notes.txt")
