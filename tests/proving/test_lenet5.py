"""lenet5: its cost in each mode, and its proofs."""

import numpy as np
import pytest

import jst
from jst.backends.groth16 import count, driver
from jst.int64.file import load_graph
from tests.backends.groth16.evm import Contract, public_words
from tests.circuit.helpers import compile_graph

MODES = [
    ("public", "public", "fixed"),
    ("hashed", "hashed", "fixed"),
    ("private", "public", "hashed"),
]
"""With the default, which the contract's test proves, these take every value of every flag."""


def test_what_each_mode_costs(lenet5, tmp_path):
    graph = load_graph(lenet5)
    fixed = jst.compile_model(lenet5, tmp_path, backend="groth16").constraints
    assert fixed == driver.ask("count", system=tmp_path / "system.bin")["constraints"] <= 50_000
    hashed = compile_graph(graph, jst.Visibility(inputs="hashed"))
    assert sum(count(hashed.program).values()) - fixed <= 5_000
    hidden = compile_graph(graph, jst.Visibility(weights="hashed"))
    weights = sum(each.size for each in hidden.weights.values())
    assert sum(count(hidden.program).values()) - fixed <= 8 * weights


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES, ids="-".join)
def test_every_mode_proves_and_verifies(lenet5, models, tmp_path, mode):
    circuit, proof, data = tmp_path / "c", tmp_path / "p.json", models / "lenet5/test.npz"
    compiled = jst.compile_model(
        lenet5, circuit, visibility=jst.Visibility(*mode), backend="groth16"
    )
    result = jst.prove(circuit, data, proof, sample=3)
    verifier = jst.export_circuit(circuit, "verifier", tmp_path / "v")
    statement = jst.verify(
        verifier,
        proof,
        **({} if mode[0] == "private" else {"data": data, "sample": 3}),
        salt=result.salt,
        digests={"weights": compiled.weights_digest} if compiled.weights_digest else {},
    )
    (ran,) = jst.run_model(lenet5, data).samples[3].values()
    assert list(statement.outputs.values()) == [np.ravel(ran).tolist()]


@pytest.mark.slow
def test_the_contract_accepts_its_proof_within_the_gas_limit(lenet5, models, tmp_path):
    circuit, proof = tmp_path / "c", tmp_path / "p.json"
    jst.compile_model(lenet5, circuit, backend="groth16")
    (outputs,) = jst.prove(
        circuit, models / "lenet5/test.npz", proof, sample=0
    ).statement.outputs.values()
    contract = Contract(jst.export_circuit(circuit, "solidity", tmp_path / "v.sol"))
    calldata = bytearray(jst.encode_calldata(circuit, proof))
    gas = contract.gas(calldata)
    print(f"{gas} gas, {contract.size} bytes")
    assert gas < 600_000
    assert contract.read("outputs", public_words(bytes(calldata)))[2:] == outputs
    calldata[4 + 63] ^= 1
    assert contract.gas(calldata) is None
