"""Compiling or setting up again removes only what can be made again."""

from pathlib import Path

import pytest

import jst
from tests.quantize.helpers import normal, parse

HIDDEN = jst.Visibility(weights="hashed")


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("(float[1,1] x) => (float[1,1] y) { y = MatMul(x, w) }", w=normal(1, 1))
    jst.quantize_model(model, "m.onnx", options=jst.QuantizeOptions(input_range=(0, 1)))
    Path("x.json").write_text("[[0.5]]")


@pytest.mark.parametrize("name", ["weights.npz", "weights.salt", "model.int64.onnx.data", "slices"])
def test_a_users_file_with_a_name_that_other_circuits_use_stays(name):
    jst.compile_model("m.onnx", "c", backend="groth16")
    Path("c", name).write_text("mine")
    jst.compile_model("m.onnx", "c", backend="groth16")
    assert Path("c", name).read_text() == "mine" and not Path("c/previous").exists()


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("weights.npz", "weights.npz.1"),
        ("weights.salt", "weights.1.salt"),
        ("model.int64.onnx", "model.int64.onnx.1"),
    ],
)
def test_a_users_file_that_is_in_the_way_is_set_aside(name, kept, caplog):
    jst.compile_model("m.onnx", "c", backend="groth16")
    Path("c", name).write_text("mine")
    digest = jst.compile_model("m.onnx", "c", visibility=HIDDEN, backend="groth16").weights_digest
    assert Path("c", kept).read_text() == "mine" and kept in caplog.text
    assert jst.weights_digest("c") == digest


def test_weights_that_are_no_longer_hashed_move_with_their_salt():
    digest = jst.compile_model("m.onnx", "c", visibility=HIDDEN, backend="groth16").weights_digest
    jst.compile_model("m.onnx", "c", backend="groth16")
    assert jst.weights_digest("c/previous/1") == digest and not list(Path("c").glob("weights*"))


def test_a_salt_outlives_a_damaged_list_of_contents():
    jst.compile_model("m.onnx", "c", visibility=HIDDEN, backend="groth16")
    salt = Path("c/weights.salt").read_bytes()
    Path("c/contents.json").write_text("")
    jst.compile_model("m.onnx", "c", backend="groth16")
    assert Path("c/weights.salt").read_bytes() == salt


def test_keys_from_a_ceremony_outlive_a_forced_setup_and_a_forced_finish():
    jst.compile_model("m.onnx", "c", backend="groth16")
    jst.start_phase1("1", "c")
    jst.contribute("1", "2")
    jst.start_phase2("2", "c", "11" * 16, "3")
    jst.contribute("3", "4")
    for number, beacon in enumerate(["22", "33"], 1):
        jst.finish_ceremony("4", "c", beacon * 16, force=True)
        jst.prove("c", "x.json", f"{number}.json")
    for _ in range(2):
        jst.setup_keys("c", force=True)
    assert sorted(path.name for path in Path("c/previous").iterdir()) == ["1", "2"]
    for number in (1, 2):
        jst.verify(f"c/previous/{number}", f"{number}.json")
        jst.prove(f"c/previous/{number}", "x.json", "again.json")
