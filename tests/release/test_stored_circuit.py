"""Files of version 1, which every later release must open. Never write them again.

Both circuits compute y = Relu(−2x); x.json holds −0.5.
"""

import shutil
from pathlib import Path

import pytest

import jst

DIGEST = "0x120be158c8f8dab306e45815e2539b013b82a110b48ca12066db72f3c119b3fd"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "stored/v1", tmp_path / "v1"))


def test_a_stored_proof_verifies():
    assert jst.verify("circuit", "proof.json").rescaled_outputs == {"y": [1.0]}


def test_a_stored_circuit_its_keys_and_its_witness_still_prove():
    with jst.Prover("circuit") as prover:
        prover.prove("x.json", "a.json")
        prover.prove_witness("witness.json", "b.json")
    assert all(
        jst.verify("circuit", p).rescaled_outputs == {"y": [1.0]} for p in ["a.json", "b.json"]
    )


def test_a_stored_transcript_gives_the_stored_keys():
    assert jst.verify_ceremony("transcript.zip", "circuit").key


def test_stored_digests_still_open():
    assert jst.open_input("verifier", "x.json", "hashed.json.salt") == DIGEST
    statement = jst.verify("verifier", "hashed.json", data="x.json", salt="hashed.json.salt")
    assert statement.rescaled_outputs == {"y": [1.0]}
