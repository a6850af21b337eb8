"""The exported contract, compiled by solc and run on an EVM."""

from pathlib import Path

import numpy as np
import pytest

import jst
from jst.backends.groth16.poseidon import PRIME
from jst.backends.groth16.solidity import SIZE_LIMIT, contract_size
from tests.backends.groth16.evm import Contract, public_words
from tests.commands import call, edit, ok, refused
from tests.quantize.helpers import normal, parse


def test_the_contract_accepts_a_proof_reads_it_and_rejects_any_change(here):
    ok(
        "compile",
        "m.onnx",
        "-c",
        "p",
        "--backend",
        "groth16",
        "--input-visibility",
        "public",
        "--weight-visibility",
        "hashed",
    )
    statement = jst.prove("p", "x.npy", "p.json").statement
    ok("export", "-c", "p", "--format", "solidity", "-o", "v.sol")
    calldata = bytes.fromhex(call("calldata", "-c", "p", "-p", "p.json").stdout.strip()[2:])
    contract, words = Contract(Path("v.sol")), public_words(calldata)
    assert contract.gas(calldata) < 600_000
    assert contract.read("inputs", words)[2:] == statement.inputs["x"]
    assert contract.read("outputs", words)[2:] == statement.outputs["y"]
    assert min(statement.outputs["y"]) < 0
    assert contract.read("weightsDigest", words) == [int(statement.digests["weights"], 16)]
    assert 0.9 < contract.size / contract_size(statement.layout) <= 1
    for end in range(4 + 64, len(calldata) + 1, 32):
        changed = bytearray(calldata)
        changed[end - 1] ^= 1
        assert contract.gas(changed) is None
    alias = (int.from_bytes(words[:32]) + PRIME).to_bytes(32)
    assert contract.gas(calldata.replace(words[:32], alias)) is None


def test_calldata_is_given_for_valid_proofs_only(here):
    refused(
        "calldata", "-c", "c", "-p", edit("proof.json", lambda record: record["output"].reverse())
    )


def test_calldata_is_the_same_from_a_proof_its_bytes_and_its_file(here):
    forms = (jst.Proof.read("proof.json"), Path("proof.json").read_bytes(), "proof.json")
    assert len({jst.encode_calldata("c", proof) for proof in forms}) == 1


def wide_circuit(inputs):
    model = parse(
        f"(float[1,{inputs}] x) => (float[1,1] y) {{ y = MatMul(x, w) }}", w=normal(inputs, 1)
    )
    jst.compile_model(model, "wide", visibility=jst.Visibility(inputs="public"), backend="groth16")


def test_a_contract_past_the_size_limit_is_refused_with_its_size(here):
    wide_circuit(1000)
    assert "24,576" in refused("export", "-c", "wide", "--format", "solidity", "-o", "v.sol")


@pytest.mark.slow
def test_a_contract_just_under_the_size_limit_deploys(here):
    wide_circuit(840)
    statement = jst.prove("wide", np.zeros(840, np.float32), "p.json").statement
    contract = Contract(jst.export_circuit("wide", "solidity", "v.sol"))
    assert 0.9 * SIZE_LIMIT < contract.size <= contract_size(statement.layout)
    assert contract.gas(jst.encode_calldata("wide", "p.json"))
