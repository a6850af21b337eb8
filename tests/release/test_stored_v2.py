"""Files that 0.2.0 wrote, which every later release must open. Never write them again.

stored_v2.tar.xz has these folders:

    models          int64 models NAME.onnx, each with an input and its outputs NAME.out.json
    BACKEND/table   a circuit with a public row of words, missing values and scales by column
    BACKEND/hashed  one with a hashed input, output and weights, facts and a context
    BACKEND/sliced  one in two slices, with a proof (and in Groth16 a setup) that was cut short
    ceremony        transcripts, the keys that they gave, and the circuit that it replaced
    tuning          the states and pattern caches of a search for each objective

Beside each circuit lie its verifier folder, an input, a witness, a proof, and in verified.json what
`jst verify --json` said. To stay small, groth16/hashed has no proving key, and transparent/hashed
no proof.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml

import jst
import jst_ops
from tests.commands import ok, refused
from tests.web.helpers import judge, need_export

MODELS = {
    "plain": "plain.npy",  # version 1
    "attention": "attention.npz",  # version 1, with the operators that `plain` lacks
    "table": "table.csv",  # words, ordinals and missing values
    "columns": "columns.csv",  # column names and scales by column
    "trees": "trees.npy",
    "image": "image.png",  # an image's shape, and an input that was made constant
    "large": "large.npy",  # narrow and tied weights, in external data
}
CIRCUITS = [f"{x}/{y}" for x in ("groth16", "transparent") for y in ("table", "hashed", "sliced")]
PROVED = [name for name in CIRCUITS if name != "transparent/hashed"]
STATED = ("backend", "context", "revealed", "digests", "inputs", "outputs", "rescaled_output")
CONTEXT = "door 7"
CEREMONY_KEY = "b81222da3682cbaa71bdd871b2607e4599bbf667f70a4503b9fe4da11b47bd3f"
ARCHIVE = "stored_v2.tar.xz"


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def stated(answer):
    return {key: answer.get(key) for key in STATED}


def given(name):
    """The input of a circuit, and the arguments that a proof of it needs."""
    if name.endswith("table"):
        return "input.csv", {}
    return "input.json", {"salt": "a.salt", "context": CONTEXT}


def verified(name, circuit, proof):
    """What a proof states, once it is seen to be about the stored input and outputs."""
    data, needs = given(name)
    words = ["verify", "-c", circuit, "-p", proof, *(["--context", CONTEXT] if needs else [])]
    salts = [f"--salt={x}" for x in ("a.salt", f"{proof}.outputs.salt") if Path(x).exists()]
    opened = ok(*words, "-i", data, *salts)
    if name != "groth16/sliced":  # Its outputs are private.
        assert opened["outputs"].items() <= read("output.json")["outputs"].items()
    return stated(ok(*words))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_integers_and_words(enter, name):
    enter("models")
    ok("run", f"{name}.onnx", "-i", MODELS[name], "-o", "now.json")
    assert read("now.json") == read(f"{name}.out.json")
    assert jst.inspect_file(f"{name}.onnx")["kind"] == "int64 model"


@pytest.mark.parametrize("name", ["plain", "trees", "large"])
def test_a_model_gives_the_same_integers_in_onnx_runtime(enter, name):
    enter("models")
    session = onnxruntime.InferenceSession(f"{name}.onnx", jst_ops.session_options())
    results = session.run(None, {session.get_inputs()[0].name: np.load(MODELS[name])[:1]})
    stored = read(f"{name}.out.json")
    outputs = (stored[0] if isinstance(stored, list) else stored)["outputs"].values()
    assert [x.ravel().tolist() for x in results] == [x["output"] for x in outputs]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_compiles_to_a_circuit_with_the_same_outputs(enter, name):
    enter("models")
    jst.compile_model(f"{name}.onnx", "circuit", backend="transparent")
    jst.make_witness("circuit", MODELS[name], "witness.json", "now.json", sample=0)
    stored = read(f"{name}.out.json")
    assert read("now.json") == (stored[0] if isinstance(stored, list) else stored)


@pytest.mark.parametrize("name", PROVED)
def test_a_proof_verifies_and_states_the_same(enter, name):
    enter(name)
    for folder in ["verifier"] + ["circuit"] * (name != "groth16/hashed"):
        assert verified(name, folder, "proof.json") == stated(read("verified.json"))


@pytest.mark.parametrize("name", PROVED)
def test_the_web_verifier_accepts_a_proof(enter, name):
    need_export(name.partition("/")[0])
    enter(name)
    ok("export", "-c", "verifier", "--format", "web", "-o", "site", "--with-weights")
    expected = {"context": CONTEXT} if given(name)[1] else {}
    job = {"folder": "site", "proof": "proof.json", "expected": expected}
    (answer,) = judge("node", Path.cwd(), [job])
    assert answer["valid"] and stated(answer) == stated(read("verified.json"))


def test_a_page_is_a_verifier_folder(enter):
    enter("groth16/table")
    assert verified("groth16/table", "site", "proof.json") == stated(read("verified.json"))


@pytest.mark.parametrize("name", CIRCUITS)
def test_a_circuit_proves_its_input_and_its_witness(enter, name):
    enter(name)
    (data, needs), stored = given(name), stated(read("verified.json"))
    with jst.Prover("circuit") as prover:
        prover.prove(data, "a.json", **needs)
        prover.prove_witness("witness.json", "b.json")
    for proof in ("a.json", "b.json"):
        found = verified(name, "circuit" if name == "groth16/hashed" else "verifier", proof)
        for each in (found, stored):  # Each proof has a new salt for its outputs.
            (each["digests"] or {}).pop("outputs.y", None)
        assert found == stored


@pytest.mark.parametrize("name", ["groth16/hashed", "transparent/hashed", "transparent/sliced"])
def test_digests_open_with_their_salts(enter, name):
    enter(name)
    digests = read("verified.json")["digests"]
    assert jst.weights_digest("circuit") == digests["weights"]
    assert jst.open_input("verifier", "input.json", "a.salt") == digests["inputs.a"]


@pytest.mark.parametrize("name", ["groth16/sliced", "transparent/sliced"])
def test_a_proof_goes_on_from_its_journal(enter, name):
    enter(name)
    first = read("unfinished.json.partial")["slices"]["0"]
    jst.prove("circuit", "input.json", "unfinished.json", **given(name)[1])
    assert read("unfinished.json")["slices"][0] == first
    found = verified(name, "verifier", "unfinished.json")
    assert found["revealed"] == read("verified.json")["revealed"]


def test_a_setup_goes_on_from_its_finished_slices(enter):
    enter("groth16/sliced")
    first = Path("keys.partial/slices/0/verifying.key").read_bytes()
    shutil.rmtree("circuit/keys")
    shutil.move("keys.partial", "circuit")
    jst.prove("circuit", "input.json", "p.json", **given("sliced")[1])
    assert Path("circuit/keys/verifying.key").read_bytes() == first
    assert verified("groth16/sliced", "circuit", "p.json") == stated(read("verified.json"))


def test_a_ceremony_verifies_and_goes_on(enter):
    enter("ceremony")
    state = jst.verify_ceremony("phase2.zip", "circuit")
    assert state.key == CEREMONY_KEY and "program.bin" in state.checked
    jst.start_phase2("phase1.zip", "circuit", "33" * 16, "again.zip")
    jst.contribute("phase2.zip", "more.zip", "third")
    names = [each.name for each in jst.verify_ceremony("more.zip").contributions]
    assert names == ["first", "second", "third"]


def test_a_circuit_that_was_set_aside_still_verifies(enter):
    enter("ceremony")
    statement = jst.verify("circuit/previous/1", "earlier.json", data="x.json")
    assert statement.rescaled_outputs == {"y": [1]}


@pytest.mark.parametrize("objective", ["constraints", "latency"])
def test_a_search_takes_up_its_state_and_its_cache(enter, objective):
    enter("tuning")
    state, cache = (Path(objective, f"autotuner_state{x}.yaml") for x in ("", "_pattern_cache"))
    patterns = yaml.safe_load(cache.read_text())["patterns"]
    model = "model.onnx -d data.npy --tolerance 0.05 --backend groth16"
    model = model if objective == "constraints" else "conv.onnx"
    words = ["autotune", *model.split(), "--objective", objective, "--schemes-per-region", 2]
    assert ok(*words, "-o", objective)["best"] > 0 and jst.inspect_file(state)["version"]
    ok(*words, "-o", "new", "--pattern-cache", cache)
    grown = yaml.safe_load(Path("new", cache.name).read_text())["patterns"]
    assert len(grown) >= len(patterns) > 0


@pytest.mark.parametrize("name", ["transparent/hashed", "transparent/sliced"])
def test_a_folder_that_does_not_confirm_names_both_versions(enter, name):
    """Its structure still compiles, but to today's circuit."""
    enter(name)
    assert ok("inspect", "verifier")["compiled_by"] == "0.2.0 or earlier"
    message = refused("confirm", "-c", "verifier")
    assert "compiles to the circuit" in message
    assert "jst 0.2.0 or earlier" in message and f"jst {jst.__version__}" in message
