"""A circuit in slices, through the commands and the real prover."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import jst
from jst.artifacts.folder import open_folder, read_folder
from jst.artifacts.journal import Journal
from jst.artifacts.keys import read_keys
from jst.artifacts.proof import CircuitProof
from jst.artifacts.witness import Witness
from jst.proving import machine, setup
from jst.proving.prover import SliceProver
from jst.slicing.slicer import Slicer
from tests.commands import call, edit, ok, refused, snapshot
from tests.proving.test_service import outlasts_its_files
from tests.slicing.helpers import BUDGET, LEAST_MEMORY, images, residual_model


def slices(path):
    return json.loads(Path(path).read_text())["slices"]


def verify(change):
    return refused("verify", "-c", "c", "-p", edit("x.json", lambda x: change(x["slices"])))


def test_slices_fit_the_budget_and_prove_what_the_model_gives(here):
    before = snapshot("c")
    compiled = ok("compile", "m.onnx", "-c", "c", "--backend", "groth16", "--max-memory", BUDGET)
    assert snapshot("c") == before
    assert len(compiled["slices"]) >= 3 and sum(compiled["slices"]) == compiled["constraints"]
    assert compiled["estimate"]["prove_memory"] <= BUDGET and compiled["layers"]["(links)"]
    ok("run", "m.onnx", "-i", "x.npy", "-o", "out.json")
    assert ok("verify", "-c", "c", "-p", "x.json", "-o", "out.json")["valid"]
    assert ok("setup", "-c", "c")["created"] is False
    assert len(ok("compile", "m.onnx", "-c", "c", "--backend", "groth16")["slices"]) == 1
    assert not Path("c/slices").exists()
    assert ok("verify", "-c", "c.1", "-p", "x.json")["valid"]


def test_slices_that_were_priced_too_low_are_cut_again(here, monkeypatch):
    plan = Slicer.plan
    monkeypatch.setattr(
        Slicer, "plan", lambda self, aim: plan(self, aim + (aim - LEAST_MEMORY) // 2)
    )
    said = call(
        "compile", "m.onnx", "-c", "again", "--backend", "groth16", "--max-memory", BUDGET
    ).stderr
    assert said.count("The circuit needs") == 1 and "Counted exactly, a slice" in said
    assert ok("witness", "-c", "again", "-i", "x.npy", "-w", "w")
    with open_folder(Path("again")) as folder:
        numbers = range(len(folder.manifest.slices))
        assert max(folder.contents(k).memory for k in numbers) <= BUDGET


def test_a_witness_proves_with_fresh_salts_and_a_verifier_folder_is_enough(here):
    ok("witness", "-c", "c", "-i", "x.npy", "-w", "w")
    ok("prove", "-c", "c", "-w", "w", "-p", "again.json")
    for _ in range(2):
        ok("export", "-c", "c", "--format", "verifier", "-o", "v")
    assert ok("verify", "-c", "v", "-p", "again.json") == ok("verify", "-c", "c", "-p", "x.json")
    assert not {*slices("again.json")[0]["public"]} & {*slices("x.json")[0]["public"]}
    assert not list(Path().glob("*.partial"))


def test_a_dropped_repeated_swapped_or_foreign_slice_fails(here):
    theirs = slices("other.json")
    for k in range(len(theirs)):

        def swap(found, k=k, keys=("key", "proof", "public")):
            for key in keys:
                found[k][key], found[k - 1][key] = found[k - 1][key], found[k][key]

        assert "slices" in verify(lambda found, k=k: found.pop(k))
        assert "slices" in verify(lambda found, k=k: found.append(found[k]))
        verify(swap)
        assert "pairing" in verify(lambda found: swap(found, keys=["proof"]))
        assert "does not go on" in verify(lambda found, k=k: found[k].update(theirs[k]))
        assert "pairing" in verify(lambda found, k=k: found[k].update(proof=theirs[k]["proof"]))


@pytest.mark.parametrize(
    "words",
    [
        "export -c c --format r1cs -o out",
        "export -c c --format solidity -o out",
        "witness -c c -i x.npy -w out.wtns",
        "calldata -c c -p x.json",
    ],
)
def test_a_format_that_cannot_carry_slices_says_so(here, words):
    assert "slices" in refused(*words.split())


def test_a_ceremony_cannot_carry_slices(here):
    with pytest.raises(jst.JstError, match="slices"):
        jst.start_phase1("t.zip", "c")


def interrupted(monkeypatch, owner, name, after):
    """Let `after` calls pass, and stop the next as Ctrl-C would. Later ones pass again."""
    real, calls = getattr(owner, name), []

    def stopping(*arguments):
        calls.append(arguments)
        if len(calls) == after + 1:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(owner, name, stopping)
    return calls


def test_setup_and_proving_go_on_where_they_stopped_with_everything_hashed(here, monkeypatch):
    jst.compile_model(
        residual_model(),
        "h",
        visibility=jst.Visibility("hashed", "hashed", "hashed"),
        data=images(),
        options=jst.QuantizeOptions(tolerance=0.05),
        max_memory=BUDGET + 7 * 10**6,
        backend="groth16",
    )
    count = len(slices("h/circuit.json"))
    made = interrupted(monkeypatch, setup, "set_up_slice", 1)
    with pytest.raises(KeyboardInterrupt):
        jst.setup_keys("h")
    first = Path("h/keys.partial/slices/0/verifying.key").read_bytes()
    said = call("setup", "-c", "h").stderr
    assert f"1 of {count} slices are done" in said and f"Set up 2/{count} slices, about" in said
    assert "let them run the setup" in said and "ceremony" not in said
    assert len(made) == count + 1 and Path("h/keys/verifying.key").read_bytes() == first

    proved = interrupted(monkeypatch, SliceProver, "prove", 1)
    with pytest.raises(KeyboardInterrupt):
        jst.prove("h", "x.npy", "p.json")
    assert Path("p.json.partial").stat().st_mode & 0o077 == 0 and not Path("p.json").exists()
    shutil.copy("p.json.partial", "q.json.partial")
    jst.prove("h", "x.npy", "p.json")
    assert len(proved) == count + 1 and not Path("p.json.partial").exists()
    opened = jst.verify("h", "p.json", data="x.npy", salt="p.json.salt")
    assert opened.outputs == jst.make_witness("h", "x.npy", "w").outputs

    jst.prove("h", "other.npy", "q.json")
    assert len(proved) == 2 * count + 1
    jst.verify("h", "q.json", data="other.npy", salt="q.json.salt")


def test_a_journal_serves_only_its_owner_and_its_weights(here):
    folder = read_folder(Path("c"))
    manifest, keys, witness = folder.manifest, read_keys(folder), Witness({"x": [1]}, {}, {})
    first = CircuitProof.read("x.json", manifest).slices[0]

    def journal(digest):
        fixed = {"weights": SimpleNamespace(salt=7, digest=digest)}
        return Journal(Path("p"), manifest, keys, witness, fixed)

    journal(1).add(0, first)
    assert journal(1).done == {0: first} and not journal(2).done
    Path("p.partial").chmod(0o644)
    assert not journal(1).done


def test_a_journal_grows_by_one_slice_and_survives_half_a_line(here):
    folder, path = read_folder(Path("c")), Path("p.partial")
    made = CircuitProof.read("x.json", folder.manifest).slices

    def journal():
        return Journal(Path("p"), folder.manifest, read_keys(folder), Witness({}, {}, {}), {})

    first = journal()
    first.add(0, made[0])
    before, inode = path.read_bytes(), path.stat().st_ino
    first.add(1, made[1])
    assert path.read_bytes().startswith(before) and path.stat().st_ino == inode
    path.write_bytes(path.read_bytes()[:-9])
    second = journal()
    assert second.done == {0: made[0]} and second.salts == first.salts
    second.add(1, made[1])
    assert journal().done == {0: made[0], 1: made[1]}


def test_a_journal_whose_slices_do_not_join_is_dropped(here, monkeypatch):
    interrupted(monkeypatch, SliceProver, "prove", 1)
    with pytest.raises(KeyboardInterrupt):
        jst.prove("c", "x.npy", "p.json")
    with Path("p.json.partial").open("a") as journal:
        print(json.dumps({"0": slices("x.json")[0]}), file=journal)
    assert "does not go on" in refused("prove", "-c", "c", "-i", "x.npy", "-p", "p.json")
    assert not Path("p.json.partial").exists() and not Path("p.json").exists()


@pytest.mark.parametrize("force", [False, True])
def test_a_forced_setup_keeps_the_old_keys_to_its_end_and_trusts_no_slice(here, monkeypatch, force):
    made = interrupted(monkeypatch, setup, "set_up_slice", 1)
    with pytest.raises(KeyboardInterrupt):
        jst.setup_keys("c", force=True)
    first = Path("c/keys.partial/slices/0/verifying.key").read_bytes()
    assert ok("verify", "-c", "c", "-p", "x.json")["valid"]
    if not force:
        Path("c/keys").rename("old keys")
        Path("c/program.bin").unlink()  # so that a new folder has to inherit the finished slice
        ok("compile", "m.onnx", "-c", "c", "--max-memory", BUDGET, "--backend", "groth16")
    jst.setup_keys("c", force=force)
    assert len(made) == 1 + force + len(slices("x.json"))
    assert (Path("c/keys/verifying.key").read_bytes() == first) != force
    assert not list(Path().glob("c.*")) and [x.name for x in Path("c").glob("keys*")] == ["keys"]


def test_a_file_with_the_journals_name_is_kept_and_a_device_gets_no_journal(here):
    Path("p.json.partial").write_text("mine")
    jst.prove("c", "x.npy", "p.json")
    assert Path("p.json.partial.1").read_text() == "mine"
    with Path("piped.json").open("wb") as stream:
        jst.prove("c", "x.npy", f"/dev/fd/{stream.fileno()}")
    assert jst.verify("c", "piped.json") == jst.verify("c", "p.json")


def test_setup_refuses_linked_keys_before_it_starts(here):
    Path("c/keys").symlink_to(Path("c/keys").rename("elsewhere").absolute())
    before = snapshot("elsewhere")
    assert "is a link" in refused("setup", "-c", "c", "--force")
    assert snapshot("elsewhere") == before


def test_a_job_that_cannot_fit_is_refused_with_the_figures(here, monkeypatch):
    assert "10 MB" in refused(
        "compile", "m.onnx", "-c", "d", "--backend", "groth16", "--max-memory", "10MB"
    )
    assert "not a size" in refused(
        "compile", "m.onnx", "-c", "d", "--backend", "groth16", "--max-memory", "lots"
    )
    assert not Path("d").exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
    assert "1 MB of free space" in refused("setup", "-c", "c", "--force")
    monkeypatch.undo()
    monkeypatch.chdir(here)
    Path("memory.max").write_text("50000000\n")
    monkeypatch.setattr(machine, "_CGROUPS", here)
    for words in ["setup -c c --force", "prove -c c -i x.npy -p p.json"]:
        assert "has 50 MB of memory" in refused(*words.split())


def test_a_damaged_slice_is_named(here):
    Path("c/slices/1/program.bin").write_bytes(Path("c/slices/2/program.bin").read_bytes())
    assert "slices/1/program.bin" in refused("witness", "-c", "c", "-i", "x.npy", "-w", "w")
    Path("c/keys/slices/2/verifying.key").unlink()
    assert "slices/2/verifying.key" in refused("verify", "-c", "c", "-p", "x.json")


def test_a_loaded_prover_and_verifier_outlast_the_files_of_their_slices(here):
    outlasts_its_files("x.npy")
