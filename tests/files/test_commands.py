"""Every command that writes treats its output path alike."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import jst
from jst.artifacts import folder
from jst.files import refuse_overwrites
from tests.commands import ok, refused, samples, snapshot, spawn, tiny_model

READ_A_FOLDER = [
    "quantize float.onnx -d inputs -o",
    "run m.onnx -i inputs -o",
    "compare float.onnx m.onnx -d inputs --html",
    "witness -c c -i inputs --sample 0 -w",
    "witness -c c -i inputs --sample 0 -w w -o",
    "prove -c c -i inputs --sample 0 -p",
    "prove -c c -i inputs --sample 0 -p p -o",
    "prove -c c -i inputs --all -p proofs -o",
    "autocast float.onnx -d inputs -o",
    "surgery graph_cleanup float.onnx -d inputs -o",
]
WRITERS = [*READ_A_FOLDER, "export -c c --format r1cs -o", "export -c c --format solidity -o"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    (folder / "inputs").mkdir()
    for index, sample in enumerate(samples()):
        (folder / f"inputs/{index}.json").write_text(json.dumps(sample.tolist()))
    onnx.save(tiny_model(), folder / "float.onnx")
    jst.quantize_model(tiny_model(), folder / "m.onnx", data=samples())
    jst.compile_model(folder / "m.onnx", folder / "c", backend="groth16")
    jst.setup_keys(folder / "c")
    shutil.copytree(folder / "c", folder / "unrelated")
    return folder


@pytest.fixture(autouse=True)
def _here(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "work"))


@pytest.mark.parametrize("command", READ_A_FOLDER)
def test_no_name_of_an_input_or_of_a_part_of_a_circuit_is_written(command):
    Path("soft.json").symlink_to("inputs/1.json")
    Path("hard.json").hardlink_to("inputs/1.json")
    Path("key.json").symlink_to("unrelated/keys/proving.key")
    before = snapshot(".")
    for output in (
        *("inputs/1.json", "c/../inputs/1.json", "soft.json", "hard.json", "key.json"),
        *("c/circuit.json", "unrelated/contents.json", "unrelated/keys/new.json"),
    ):
        assert "overwrite" in refused(*command.split(), output), output
    assert snapshot(".") == before


@pytest.mark.parametrize("command", WRITERS)
def test_a_link_and_a_pipe_are_written_to_and_a_salt_is_kept(command):
    Path("target").write_text(salt := '{"format": "jst-salt"}')
    Path("link.json").symlink_to("target")
    ok(*command.split(), "link.json")
    assert Path("link.json").is_symlink() and Path("target.1").read_text() == salt
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool, Path("pipe").open("r+b", buffering=0) as writer:
        received = pool.submit(Path("pipe").read_bytes)
        ok(*command.split(), "pipe")
        writer.close()
    assert Path("pipe").is_fifo() and received.result()


def test_a_transcript_goes_to_a_stream_but_not_into_a_circuit():
    start = ("ceremony", "start", "--constraints", 4, "-o")
    assert "part of the circuit" in refused(*start, "c/keys/t.zip")
    with Path("t.zip").open("wb") as stream:
        ok(*start, f"/dev/fd/{stream.fileno()}")
    assert jst.verify_ceremony("t.zip").size == 4


def test_other_files_in_a_circuit_or_input_folder_can_be_written_twice():
    for _ in range(2):
        ok("prove", "-c", "c", "-i", "inputs/0.json", "-p", "c/proof.json")
        ok("quantize", "float.onnx", "-d", "inputs", "-o", "inputs/m.onnx")
        ok("compile", "float.onnx", "-c", "unrelated", "--backend", "groth16")


@pytest.mark.parametrize("name", ["outputs.json", "outputs.npz"])
def test_a_new_file_that_would_pass_for_a_sample_is_refused(name):
    assert "folder of inputs" in refused("run", "m.onnx", "-i", "inputs", "-o", f"inputs/{name}")
    assert not Path("inputs", name).exists()


def test_every_name_that_a_circuit_may_need_is_refused():
    for name in (x for key, x in vars(folder).items() if key.endswith(("_FILE", "_FOLDER"))):
        with pytest.raises(jst.JstError, match="part of the circuit"):
            refuse_overwrites([f"c/{name}"], [])


def test_a_slice_is_a_part_of_its_circuit_too():
    shutil.copytree("unrelated", "c/slices/1", ignore=shutil.ignore_patterns("circuit.json"))
    for words in ("compile m.onnx -c", "run m.onnx -i inputs -o"):
        output = "c/slices/1" + "/contents.json" * ("run" in words)
        assert "part of the circuit" in refused(*words.split(), output)


@pytest.mark.parametrize("name", ["proof.json", "output.json", "digits.int64.onnx", "circuit"])
def test_the_demo_does_not_take_over_a_users_files(name):
    Path("c" if name == "circuit" else "m.onnx").rename(name)
    before = snapshot(".")
    assert name in refused("demo", "-o", ".") and snapshot(".") == before


def test_the_demo_does_not_take_over_what_a_user_put_among_its_files():
    ok("demo", "-o", "demo")
    for name, words in {
        "circuit": "compile m.onnx -c",
        "output.json": "run m.onnx -i inputs/0.json -o",
        "proof.json": "export -c c --format r1cs -o",
    }.items():
        ok(*words.split(), shutil.copytree("demo", f"with {name}") + f"/{name}")
        before = snapshot(".")
        assert name in refused("demo", "-o", f"with {name}") and snapshot(".") == before


def test_the_standard_output_holds_the_file_alone():
    printed, said = spawn("run", "m.onnx", "-i", "inputs/0.json", "-o", "/dev/fd/1").communicate()
    wanted = jst.run_model("m.onnx", "inputs/0.json").reals["y"]
    assert np.array_equal(json.loads(printed)["rescaled_output"], wanted.ravel())
    assert "Wrote" in said


def test_names_that_differ_in_case_are_one_file_where_the_system_says_so(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(jst.JstError, match="overwrite"):
        refuse_overwrites(["proof.json", "Proof.JSON"], [])
