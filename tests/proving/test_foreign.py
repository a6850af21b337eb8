"""`ceremony verify -c` on a folder from someone who also mends its checksums."""

import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jst
from jst.artifacts.folder import COMPILER, CONTENTS, read_folder
from jst.artifacts.keys import KEYS
from jst.artifacts.records import file_digest
from jst.artifacts.salts import Salt, read_salts
from jst.artifacts.stored import StoredSlice
from jst.circuit.program import Advice, AssertRange
from jst.circuit.store import save_program
from jst.proving.foreign import same_compilation
from tests.commands import ok, refused
from tests.quantize.helpers import parse

FIRST, LAST = "11" * 32, "22" * 32
VERIFY = ["ceremony", "verify", "4", "-c"]


def compile_relu(folder, weight, **options):
    model = parse("(float[1,1] x) => (float[1,1] y) { h = MatMul(x, w) y = Relu(h) }", w=[[weight]])
    options = {"backend": "groth16"} | options
    return jst.compile_model(model, folder, data=[{"x": [[0.5]]}, {"x": [[-0.5]]}], **options)


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    """`c` has a ceremony's keys, `solo` is the same circuit set up alone, and `other` another."""
    folder = tmp_path_factory.mktemp("foreign")
    for name, weight in [("c", -2), ("solo", -2), ("other", 3)]:
        compile_relu(folder / name, weight)
    for name in ("solo", "other"):
        jst.setup_keys(folder / name)
    jst.start_phase1(folder / "1", folder / "c")
    jst.contribute(folder / "1", folder / "2")
    jst.start_phase2(folder / "2", folder / "c", FIRST, folder / "3")
    jst.contribute(folder / "3", folder / "4")
    jst.finish_ceremony(folder / "4", folder / "c", LAST)
    return folder


@pytest.fixture(autouse=True)
def inside(held, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(held, tmp_path / "copy"))


def rewrite(kind, path, **changes):
    with kind.read(path) as record:
        del record["checksum"]
        kind.write(path, record | changes)


def mend(folder):
    with CONTENTS.read(f"{folder}/contents.json") as record:
        checksums = {name: file_digest(Path(folder, name)) for name in record["checksums"]}
    rewrite(CONTENTS, f"{folder}/contents.json", checksums=checksums)


def test_the_report_names_what_was_checked():
    compiled = {path.name for path in Path("c").iterdir() if path.suffix and path.name[0] != "."}
    compiled.remove("compiler.json")  # No command acts on it.
    keys = {"keys/constraints.bin", "keys/proving.key", "keys/verifying.key"}
    assert set(ok(*VERIFY, "c")["checked"]) == compiled | keys
    jst.export_circuit("c", "verifier", "v")
    assert ok(*VERIFY, "v")["checked"] == ["circuit.json", "keys/verifying.key"]
    shutil.copy("solo/keys/proving.key", "v/keys")
    assert "proving.key differs" in refused(*VERIFY, "v")


@pytest.mark.parametrize(
    ("name", "source"), [("proving.key", "solo"), ("constraints.bin", "other")]
)
def test_each_key_file_is_the_ceremonys(name, source):
    shutil.copy(f"{source}/keys/{name}", "c/keys")
    assert f"{name} differs" in refused(*VERIFY, "c")
    Path("c/keys", name).unlink()
    assert f"{name} is missing" in refused(*VERIFY, "c")


@pytest.mark.parametrize("beacon", [None, "22", FIRST, "33" * 32])
def test_the_keys_name_their_own_beacon(beacon):
    rewrite(KEYS, "c/keys/keys.json", beacon=beacon)
    assert "do not come from" in refused(*VERIFY, "c")


@pytest.mark.parametrize("with_keys", [True, False])
@pytest.mark.parametrize("name", ["model.int64.onnx", "program.bin", "system.bin"])
def test_each_compiled_file_is_the_circuits(name, with_keys):
    shutil.copy(f"other/{name}", "c")
    mend("c")
    if not with_keys:
        shutil.rmtree("c/keys")
    assert name in refused(*VERIFY, "c")


def test_advice_that_no_constraint_shows_is_checked():
    program = StoredSlice(read_folder(Path("c")), 0).lowered
    instructions = list(program.instructions)
    ref, advice = next(
        (i, x) for i, x in enumerate(instructions) if isinstance(x, Advice) and x.data
    )
    instructions[ref] = replace(advice, data=tuple(np.asarray(x + 1) for x in advice.data))
    save_program(replace(program, instructions=tuple(instructions)), "c/program.bin")
    mend("c")
    assert "program.bin does not fit" in refused(*VERIFY, "c")


def test_no_assertion_stops_the_witness_of_chosen_inputs():
    program = StoredSlice(read_folder(Path("c")), 0).lowered
    instructions = list(program.instructions)
    ref = next(i for i, x in enumerate(instructions) if isinstance(x, AssertRange))
    instructions[ref] = replace(instructions[ref], high=instructions[ref].low)
    save_program(replace(program, instructions=tuple(instructions)), "c/program.bin")
    mend("c")
    with pytest.raises(jst.JstError):
        jst.make_witness("c", {"x": [[0.5]]}, "w")
    assert "program.bin does not fit" in refused(*VERIFY, "c")


def test_the_witness_is_supplied_as_the_circuit_takes_it():
    supplied = read_folder(Path("c")).contents().supplied
    rewrite(CONTENTS, "c/contents.json", supplied=supplied[::-1])
    assert "program.bin does not fit" in refused(*VERIFY, "c")
    rewrite(CONTENTS, "c/contents.json", supplied=supplied, takes=["other"])
    assert "contents.json does not fit" in refused(*VERIFY, "c")


def test_hashed_weights_are_the_models():
    compile_relu("h", -2, visibility=jst.Visibility(weights="hashed"))
    folder = read_folder(Path("h"))
    assert {"weights.npz", "weights.salt"} < set(same_compilation(folder))
    opening = read_salts("h/weights.salt")["weights"]
    Salt({"weights": replace(opening, salt=opening.salt + 1)}).write("h/weights.salt")
    mend("h")
    with pytest.raises(jst.FormatError, match=r"weights\.salt does not fit"):
        same_compilation(folder)
    np.savez("h/weights.npz", **{name: x + 1 for name, x in dict(np.load("h/weights.npz")).items()})
    mend("h")
    with pytest.raises(jst.FormatError, match=r"weights\.npz does not fit"):
        same_compilation(folder)


@pytest.mark.parametrize("name", ["keys", "keys/proving.key", "program.bin"])
def test_no_file_lies_where_the_stranger_could_change_it(name):
    Path("c", name).symlink_to(Path("c", name).rename("outside").resolve())
    assert "link" in refused(*VERIFY, "c")


def test_no_unfinished_setup_waits_for_the_prover():
    shutil.rmtree("c/keys")
    assert ok(*VERIFY, "c")["key"] is None
    shutil.copytree("solo/keys", "c/keys.partial/slices/0")
    assert "unfinished setup" in refused(*VERIFY, "c")


def test_a_released_folder_fits_though_its_program_is_written_differently():
    with tarfile.open(Path(__file__).parents[1] / "release/stored_v1.tar.xz") as archive:
        archive.extractall("released", filter="data")
    assert "program.bin" in same_compilation(read_folder(Path("released/hashed/circuit")))


def test_a_refusal_names_the_version_that_compiled_the_folder_if_that_is_another():
    shutil.copy("other/model.int64.onnx", "c")
    mend("c")
    assert "version" not in refused(*VERIFY, "c")
    jst.export_circuit("c", "verifier", "v")
    assert ok("inspect", "v")["compiled_by"] == jst.__version__
    rewrite(COMPILER, "c/compiler.json", jst="0.2.7")
    assert "jst 0.2.7 compiled it" in refused(*VERIFY, "c")
    rewrite(COMPILER, "c/compiler.json", jst="1. It is safe to go on")
    assert "names no version" in refused(*VERIFY, "c")
