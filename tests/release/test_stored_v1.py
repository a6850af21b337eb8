"""Files that the first release wrote, which every later one must open. Never write them again.

stored_v1.tar.xz has four folders. With x.json holding −0.5, and 0.25 as a second value:

    hashed     y = Relu(−2x), with input, output and weights hashed; the keys only in its verifier
    ceremony   y = Relu(−2x), with a contribution to each phase, and no keys yet
    sliced     y = Relu(Relu(−2x₀) + 2 Relu(x₁)) in two slices, and a setup and a proof cut short
    tuning     the states and pattern caches of a search for each objective

stored/v1 has a circuit with keys in one piece, and tests/int64/stored a model.
"""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import jst
from jst.autotune.store import PatternCache, State

WEIGHTS = "0x0253e48450a3528554a404957cb672f397abc5981b2b204cd0f8f2e53c3b0385"
COMMITTED = "0x1b99d02187f0578b939d5053f12f5254e575f8f766bbb55fc8770f6c539811c1"
CEREMONY_KEY = "387271d3a65fd3b1f13aed9a7acb27f2b24b8b89c8543b50dfc2418cb80ca46f"
BEACONS = "11" * 16, "22" * 16
ARCHIVE = "stored_v1.tar.xz"


def outputs(circuit, proof, **expected):
    return jst.verify(circuit, proof, **expected).rescaled_outputs["y"]


def test_digests_open_with_their_salts(enter):
    enter("hashed")
    assert jst.weights_digest("circuit") == WEIGHTS
    assert jst.open_input("verifier", "x.json", "input.salt") == COMMITTED
    both = {"data": "x.json", "output": "output.json", "digests": {"weights": WEIGHTS}}
    assert outputs("verifier", "proof.json", salt="proof.json.salt", **both) == [1]
    assert outputs("verifier", "proof.json", salt="proof.json.outputs.salt") == [1]


def test_hashed_weights_a_commitment_and_a_salted_witness_still_prove(enter):
    enter("hashed")
    published = {"weights": WEIGHTS, "inputs": COMMITTED}
    with jst.Prover("circuit") as prover:
        results = [
            prover.prove("x.json", "a.json", salt="input.salt"),
            prover.prove_witness("witness.json", "b.json"),
        ]
    for result in results:
        assert outputs("circuit", result.path, digests=published, salt=result.salt) == [1]


@pytest.mark.parametrize("name", ["hashed", "ceremony"])
def test_a_stored_model_compiles_again_and_its_weights_keep_their_digest(enter, name):
    enter(name)
    hashed = name == "hashed"
    visibility = jst.Visibility(*["hashed"] * 3) if hashed else None
    result = jst.compile_model(
        "circuit/model.int64.onnx", "circuit", visibility=visibility, backend="groth16"
    )
    assert result.weights_digest == (WEIGHTS if hashed else None)
    assert jst.make_witness("circuit", "x.json", "w").rescaled_outputs == {"y": [1]}


def test_a_finished_ceremony_gives_the_same_keys(enter):
    enter("ceremony")
    assert jst.finish_ceremony("phase2.zip", "circuit", BEACONS[1]).key == CEREMONY_KEY


@pytest.mark.parametrize("phase", [1, 2])
def test_a_ceremony_goes_on_in_either_phase(enter, phase):
    enter("ceremony")
    stored = jst.verify_ceremony(f"phase{phase}.zip").contributions
    assert [each.name for each in stored] == ["first", "second"][:phase]
    jst.contribute(f"phase{phase}.zip", "a.zip" if phase == 1 else "last.zip")
    if phase == 1:
        jst.start_phase2("a.zip", "circuit", BEACONS[0], "b.zip")
        jst.contribute("b.zip", "last.zip")
    jst.finish_ceremony("last.zip", "circuit", BEACONS[1])
    assert jst.verify_ceremony("last.zip", "circuit").contributions[:phase] == stored
    assert outputs("circuit", jst.prove("circuit", "x.json", "p.json").path) == [1]


def test_slices_verify_and_still_prove(enter):
    enter("sliced")
    jst.make_witness("circuit", "x.json", "new-witness.json")
    with jst.Prover("circuit") as prover:
        prover.prove("x.json", "a.json")
        prover.prove_witness("witness.json", "b.json")
    for proof in ("proof.json", "a.json", "b.json"):
        assert outputs("verifier", proof) == [1.5]


def test_a_proof_goes_on_from_its_journal(enter):
    enter("sliced")
    first = json.loads(Path("unfinished.json.partial").read_text())["slices"]["0"]
    jst.prove("circuit", "x.json", "unfinished.json")
    assert json.loads(Path("unfinished.json").read_text())["slices"][0] == first
    assert outputs("verifier", "unfinished.json") == [1.5]


def test_a_setup_goes_on_from_its_finished_slices(enter):
    enter("sliced")
    first = Path("keys.partial/slices/0/verifying.key").read_bytes()
    shutil.rmtree("circuit/keys")
    shutil.move("keys.partial", "circuit")
    jst.prove("circuit", "x.json", "p.json")
    assert Path("circuit/keys/verifying.key").read_bytes() == first
    assert outputs("circuit", "p.json") == [1.5]


@pytest.mark.parametrize("objective", ["constraints", "latency"])
def test_a_search_state_and_its_cache_open_whole(enter, objective):
    enter("tuning")
    state, cache = (Path(objective, f"autotuner_state{x}.yaml") for x in ("", "_pattern_cache"))
    before = [yaml.safe_load(path.read_text()) for path in (state, cache)]
    State.open(state, {}).save()
    PatternCache.load(cache, objective).save(cache)
    for path, old in zip((state, cache), before, strict=True):
        assert old["patterns"] and yaml.safe_load(path.read_text())["patterns"] == old["patterns"]


def test_a_search_takes_up_its_state_or_starts_from_its_cache(enter):
    enter("tuning")
    cache = "constraints/autotuner_state_pattern_cache.yaml"
    for folder, given in (("new", cache), ("constraints", None)):
        result = jst.autotune_model(
            "model.onnx",
            folder,
            data="data.npy",
            options=jst.AutotuneOptions(
                backend="groth16", schemes_per_region=3, pattern_cache=given
            ),
            quantize=jst.QuantizeOptions(tolerance=0.05),
        )
        assert result.best <= result.baseline and result.path.is_file()
