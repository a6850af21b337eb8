"""Slices whose links are large enough to be committed, along the whole road."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jst
from jst.artifacts.folder import read_folder
from jst.backends.transparent import driver
from jst.slicing.assemble import LINKS
from tests.commands import edit, ok, refused
from tests.quantize.helpers import normal, parse
from tests.web.helpers import judge, need_export

SIZE, LAYERS = 96, 12


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A chain of convolutions, in which any cut crosses 36,864 values."""
    if not driver.EXECUTABLE.is_file():
        pytest.skip("jst was installed without cargo")
    folder, shape = tmp_path_factory.mktemp("links"), f"float[1,4,{SIZE},{SIZE}]"
    layers = (f"c{i} = Conv<pads=[1,1,1,1]>(x{i}, w) x{i + 1} = Relu(c{i})" for i in range(LAYERS))
    body = f"{' '.join(layers)} y = GlobalAveragePool(x{LAYERS})"
    text = f"({shape} x0) => (float[1,4,1,1] y) {{ {body} }}"
    data = normal(2, 4, SIZE, SIZE, seed=1).astype(np.float32)
    model = parse(text, w=normal(4, 4, 3, 3, seed=2) / 4)
    jst.quantize_model(model, folder / "m.onnx", data=data)
    np.save(folder / "x.npy", data[:1])
    flags = ("--backend", "transparent", "--weight-visibility", "hashed")
    whole = ok("compile", folder / "m.onnx", "-c", folder / "whole", *flags)
    budget = whole["estimate"]["prove_memory"] * 9 // 10
    return ok("compile", folder / "m.onnx", "-c", folder / "c", *flags, "--max-memory", budget)


@pytest.fixture(autouse=True)
def here(compiled, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(compiled["circuit"]).parent, tmp_path / "work"))


def test_large_links_are_committed_and_cost_less_than_their_hashes(compiled):
    folder, count = read_folder(Path("c")), len(compiled["slices"])
    systems = [folder.slice_files(number).system.read_bytes() for number in range(count)]
    ends = [system.count(b'{"salt":') for system in systems]
    assert count > 1 and min(ends) > 0
    hashed = 4 * SIZE * SIZE * 956 // (8 * 4)  # Four values to an element, and eight to a block.
    assert compiled["layers"][LINKS] < sum(ends) * hashed // 2


def test_a_proof_verifies_and_its_slices_join_no_other_job(compiled):
    for name in ("p.json", "q.json"):
        ok("prove", "-c", "c", "-i", "x.npy", "-p", name)
    ok("export", "-c", "c", "--format", "verifier", "-o", "v")
    verified = ok("verify", "-c", "v", "-p", "p.json")
    assert verified["output"] == ok("run", "m.onnx", "-i", "x.npy")["output"]
    assert verified["security_bits"] >= 100
    assert ok("confirm", "-c", "v")["digest"] == compiled["digest"]

    ours, theirs = (
        json.loads(Path(name).read_text())["slices"][0] for name in ("p.json", "q.json")
    )
    assert ours["public"][-4:] != theirs["public"][-4:]
    mixed = edit("p.json", lambda record: record["slices"][0].update(theirs))
    assert "does not go on" in refused("verify", "-c", "v", "-p", mixed)
    claimed = edit("p.json", lambda record: record["slices"][0].update(proof=theirs["proof"]))
    assert "not valid" in refused("verify", "-c", "v", "-p", claimed)


def test_both_verifiers_compare_the_roots_and_tie_them_to_each_slice():
    need_export("transparent")
    for name in ("p.json", "q.json"):
        ok("prove", "-c", "c", "-i", "x.npy", "-p", name)
    ok("export", "-c", "c", "--format", "web", "-o", "site")
    theirs = json.loads(Path("q.json").read_text())["slices"][0]
    mixed = edit("p.json", lambda record: record["slices"][0].update(theirs))

    # Every end states the other job's root, so the slices join.
    text = Path("p.json").read_text()
    ours = json.loads(text)["slices"][0]
    for word, other in zip(ours["public"][-4:], theirs["public"][-4:], strict=True):
        text = text.replace(word, other)
    Path(restated := "restated.json").write_text(text)
    assert "not valid" in refused("verify", "-c", "c", "-p", restated)

    jobs = [{"folder": "site", "proof": x, "expected": {}} for x in ("p.json", mixed, restated)]
    honest, *forged = judge("node", Path.cwd(), jobs)
    assert honest["valid"] and "does not go on" in json.dumps(forged[0])
    assert "not valid" in json.dumps(forged[1])


def test_a_witness_is_checked_across_the_links():
    stated = ok("witness", "-c", "c", "-i", "x.npy", "-w", "w.json")
    assert stated["output"] == ok("run", "m.onnx", "-i", "x.npy")["output"]
