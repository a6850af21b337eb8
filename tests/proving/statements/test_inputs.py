"""A visibility for each input and output, and a commitment to each."""

import json
from pathlib import Path

import numpy as np
import pytest

import jst
from jst.int64 import ops
from jst.int64.file import save_graph
from jst.int64.graph import apply
from tests.circuit.helpers import checked, graph_of
from tests.commands import call, ok, refused
from tests.proving.statements.helpers import sample
from tests.refusals import out_of_range

CHECK = ["verify", "-c", "c", "-p", "p.json", "--context", "door 7"]
BOTH = ["--input-visibility", "probe=hashed", "--input-visibility", "enrolled=hashed"]


def test_the_proof_holds_the_digest_the_public_input_and_the_facts_only(door):
    digest = jst.Salt.read("s").digest
    shown = ok(*CHECK, "--input-digest", f"enrolled={digest}", "-i", "bias.npz")
    terms = (sample(0)["probe"] * sample(0)["enrolled"]).ravel()
    score = terms @ np.linspace(0.5, 1, 6) + sample(0)["bias"].item()
    assert shown["revealed"] == [[int(score >= 0.62)], [terms.argmax()]]
    assert shown["digests"] == {"inputs.enrolled": digest}
    assert ["private `probe`" in warning for warning in shown["warnings"]] == [True]
    assert shown["inputs"].keys() == {"bias"} and shown["rescaled_output"] is None
    assert not {"output", "outputs"} & json.loads(Path("p.json").read_text()).keys()
    assert not Path("p.json.salt").exists()
    assert "private" in refused(*CHECK, "-o", "bias.npz")


def test_another_digest_or_public_input_is_refused(door):
    other = ok("commit", "-c", "c", "-i", "other.npz", "--input", "enrolled", "--salt", "t")
    for named in ("enrolled=", ""):
        ok(*CHECK, "--input-digest", named + jst.Salt.read("s").digest)
        assert "another input" in refused(*CHECK, "--input-digest", named + other["digest"])
    assert "is private" in refused(*CHECK, "--input-digest", "probe=" + other["digest"])
    assert "no input 'nose'" in refused(*CHECK, "--input-digest", "nose=" + other["digest"])
    np.savez("changed.npz", bias=sample(1)["bias"])
    np.savez("shown.npz", bias=sample(0)["bias"], enrolled=sample(0)["enrolled"])
    assert "another input 'bias'" in refused(*CHECK, "-i", "changed.npz")
    assert "prover chose the input `enrolled`" in ok(*CHECK, "-i", "bias.npz")["warnings"][1]
    assert len(ok(*CHECK, "-i", "shown.npz", "--salt", "s")["warnings"]) == 1
    assert "do not give" in refused(*CHECK, "-i", "shown.npz", "--salt", "t")
    assert "second salt" in refused(*CHECK, "-i", "shown.npz", "--salt", "s", "--salt", "t")
    prove = ["prove", "-c", "c", "-i", "all.npz", "-p", "q.json", "--context", "1"]
    assert "do not give" in refused(*prove, "--salt", "t")


def test_verify_passes_over_nothing_that_it_is_given(door):
    assert "private input 'probe'" in refused(*CHECK, "-i", "all.npz", "--salt", "s")
    bias, values = sample(0)["bias"].item(), [x.ravel().tolist() for x in sample(0).values()]
    np.savez("part.npz", bias=[[bias]], enrolled=[1.0])
    np.savetxt("all.csv", [np.concatenate(values)], delimiter=",")
    Path("part.csv").write_text(f"bias,Enrolled_3\n{bias},many\n")
    Path("part.json").write_text(json.dumps([{"bias": bias, "enrolled": [1, 2]}]))
    Path("own.csv").write_text(f"id,bias\n7,{bias}\n")
    for data in ("part.npz", "part.csv", "part.json"):
        assert "hashed input 'enrolled'" in refused(*CHECK, "-i", data)
    assert "private input 'probe'" in refused(*CHECK, "-i", "all.csv")
    ok(*CHECK, "-i", "own.csv")
    assert "--sample" in refused(*CHECK, "--sample", 3)
    for flag, value in (("-i", "bias.npz"), ("-p", "p.json"), ("--context", "door 8")):
        assert call("verify", flag, value, *CHECK[1:], "-i", "bias.npz").exit_code == 2


def test_commit_refuses_what_could_never_be_proved(tmp_path, monkeypatch):
    def layers(a, b):
        inner = checked(apply(ops.Mul(), a, a), 0, 25)
        return checked(apply(ops.Add(), inner, b), 0, 20)

    def commit(folder, a):
        return jst.commit(folder, {"x0": np.array([a], float)}, input="x0")

    monkeypatch.chdir(tmp_path)
    save_graph(graph_of(layers, (-2, 10), (-9, 9)), "m.onnx")
    ok("compile", "m.onnx", "-c", "c", "--input-visibility", "x0=hashed")
    jst.export_circuit("c", "verifier", "first", with_weights=True)
    jst.export_circuit("first", "verifier", "v", with_weights=True)
    for folder in ("c", "v"):
        assert commit(folder, -2).digest and commit(folder, 5).digest  # 25 + b can pass.
        for a in (-3, 11):
            with out_of_range(rf"holds {a}, outside its checked range \[-2, 10\]"):
                commit(folder, a)
    with out_of_range("holds 36"):
        commit("c", 6)


def test_one_input_is_read_from_any_data_that_has_it(door):
    enrolled, values = sample(0)["enrolled"], [x.ravel().tolist() for x in sample(0).values()]
    np.save("e.npy", enrolled)
    np.savetxt("e.csv", enrolled, delimiter=",")
    np.savetxt("all.csv", [sum(values, [])], delimiter=",")  # noqa: RUF017
    np.savez("two.npz", enrolled=enrolled, bias=[[0]])
    Path("e.json").write_text(json.dumps({"enrolled": enrolled.tolist()}))
    Path("all.json").write_text(json.dumps({"input_data": values}))
    for data in ("e.npy", "e.csv", "e.json", "two.npz", "all.npz", "all.csv", "all.json"):
        ok("commit", "-c", "c", "-i", data, "--input", "enrolled", "--salt", "s", "--open")
    assert "lacks" in refused("commit", "-c", "c", "-i", "probe.npz", "--salt", "t")
    assert "no digest" in refused(
        "commit", "-c", "c", "-i", "e.npy", "--salt", "t", "--input", "bias"
    )


def test_a_commitment_serves_another_circuit_beside_a_second_one(door):
    outputs = ["--output-visibility", "terms=hashed"]
    ok("compile", "m.onnx", "-c", "two", "--backend", door, *BOTH, *outputs)
    assert "each have a digest" in refused("commit", "-c", "two", "-i", "all.npz", "--salt", "t")
    probe = ok("commit", "-c", "two", "-i", "probe.npz", "--input", "probe", "--salt", "t")
    # A digest binds no name, as when it was made for a model with that input alone.
    jst.Salt({"inputs": jst.Salt.read("s").openings["inputs.enrolled"]}).write("alone")
    ok("witness", "-c", "two", "-i", "all.npz", "--salt", "alone", "--salt", "t", "-w", "w")
    ok("prove", "-c", "two", "-w", "w", "-p", "q.json", "-o", "out.json")
    digests = [f"probe={probe['digest']}", f"enrolled={jst.Salt.read('s').digest}"]
    check = ["verify", "-c", "two", "-p", "q.json"]
    shown = ok(*check, *(word for each in digests for word in ("--input-digest", each)))
    assert shown["outputs"].keys() == {"score"}
    refused(*check, "-o", "out.json")
    ok(*check, "-o", "out.json", "--salt", "q.json.outputs.salt")
    assert jst.Salt.read("q.json.outputs.salt").openings.keys() == {"outputs.terms"}
    ok("commit", "-c", "two", "-i", "probe.npz", "--input", "probe", "--salt", "again")
    prove = ["prove", "-c", "two", "-i", "all.npz", "-p", "r.json"]
    assert "second commitment" in refused(*prove, "--salt", "t", "--salt", "again")


def test_released_spellings_keep_their_meaning(model):
    def digest(*flags):
        return ok("compile", "m.onnx", "-c", "c", "--backend", "groth16", *flags)["digest"]

    named = ["--input-visibility", "probe=private", "--output-visibility", "score=public"]
    assert digest() == digest(*named)
    assert digest("--input-visibility", "hashed", *BOTH) != digest("--input-visibility", "hashed")
    assert (
        json.loads(Path("c/circuit.json").read_text())["layout"]["inputs"]["visibility"] == "hashed"
    )
    assert jst.commit("c", "all.npz").digests.keys() == {"inputs"}
    commit = ["commit", "-c", "c", "-i", "probe.npz", "--input", "probe", "--salt", "s"]
    assert "together" in refused(*commit)


def test_mistaken_visibilities_are_named(model):
    compile_ = ["compile", "m.onnx", "-c", "c", "--input-visibility"]
    assert "'probe', 'enrolled', 'bias'" in refused(*compile_, "nose=public")
    assert call(*compile_, "probe=secret").exit_code == 2
    assert call(*compile_, "probe=public", "--input-visibility", "probe=hashed").exit_code == 2
    with pytest.raises(jst.JstError, match="cannot be 'secret'"):
        jst.Visibility({"probe": "secret"})


@pytest.mark.parametrize("backend", ["groth16", "transparent"])
def test_a_statement_that_shows_nothing_is_proved_with_warnings(model, backend):
    flags = ["--backend", backend, "--output-visibility", "private"]
    warnings = ok("compile", "m.onnx", "-c", "c", "--backend", "groth16", *flags)["warnings"]
    ok("prove", "-c", "c", "-i", "all.npz", "-p", "p.json")
    assert len(warnings) == 2 and ok("inspect", "c")["warnings"] == warnings
    assert ok("verify", "-c", "c", "-p", "p.json")["warnings"] == warnings
