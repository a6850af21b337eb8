"""The contract's readers by name, on an EVM."""

from dataclasses import replace

import numpy as np

import jst
from jst.backends.groth16 import solidity
from jst.encoding import Encoding
from jst.int64 import movement, ops
from jst.int64.file import save_graph
from jst.int64.graph import Graph, apply
from tests.backends.groth16.evm import Contract, public_words
from tests.circuit.helpers import checked
from tests.commands import ok, refused
from tests.int64.helpers import checked_input, output

HOSTILE = '*/ }\n@x {{.Cfg}} SPDX-License-Identifier: MIT \u202e"\\'
SAMPLE = {"a/b": np.array([3, -7, 5]), "a.b": np.array([1, 2, 3]), "größe": np.array([1])}


def save_model(path):
    made = [checked_input(name, x.shape, (-9, 9), dtype=np.int64) for name, x in SAMPLE.items()]
    ports, (a, b, c) = zip(*made, strict=True)
    total = apply(ops.Add(), a, b)
    label = output(HOSTILE, checked(c, 0, 1))
    words = replace(label.spec, dtype=np.dtype(object)), Encoding(words=("no", HOSTILE))
    outputs = (
        output("score", total, 4),
        output("日本", apply(movement.Take(0, np.array(1)), total)),
        replace(label, spec=words[0], encoding=words[1]),
        output("context", a),
    )
    save_graph(Graph(ports, outputs), path)


def abi_bytes(data):
    return (32).to_bytes(32) + len(data).to_bytes(32) + data + bytes(-len(data) % 32)


def test_each_part_has_its_reader_and_no_part_can_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "m.onnx")
    facts = ["score[0] >= 1", "score[-1] < -0.5", "score > 0", "argmax(score)", "score > 0"]
    visibility = jst.Visibility(
        {"a/b": "public", "a.b": "hashed", "größe": "public"},
        {"日本": "public", HOSTILE: "public", "context": "hashed"},
        reveal=facts,
        bind_context=True,
    )
    jst.compile_model("m.onnx", "c", visibility=visibility, backend="groth16")
    statement = jst.prove("c", SAMPLE, "p.json", context="door é").statement
    source = jst.export_circuit("c", "solidity", tmp_path / "v.sol")
    calldata = jst.encode_calldata("c", "p.json")
    contract, words = Contract(source), public_words(calldata)
    digests = {key: [int(digest, 16)] for key, digest in statement.digests.items()}
    expected = {
        "inputs": [32, 4, 3, -7, 5, 1],
        "input_a_b__0": [32, 3, 3, -7, 5],
        "inputDigest_a_b__1": digests["inputs.a.b"],
        "input_gr_e": [1],
        "outputs": [32, 2, -5, 1],
        "output__1": [-5],
        "output_x_Cfg_SPDX_License_Identifier_MIT": [1],
        "outputDigest_context": digests["outputs.context"],
        "revealed": [32, 9, 1, 0, 1, 0, 1, 2, 1, 0, 1],
        "revealed_score_0_atLeast_1": [1],
        "revealed_score_minus1_below_minus0_5": [0],
        "revealed_score_above_0": [32, 3, 1, 0, 1],
        "revealed_argmax_score": [2],
        "context": contract.read("contextOfText", abi_bytes("door é".encode())),
    }
    assert {name: contract.read(name, words) for name in expected} == expected
    assert contract.read("contextOfBytes", abi_bytes("door é".encode())) != expected["context"]
    assert 0.9 < contract.size / solidity.contract_size(statement.layout) <= 1

    assert contract.gas(calldata)
    for start in range(0, len(words), 32):
        changed = bytearray(words)
        changed[start + 31] ^= 1
        assert contract.gas(calldata.replace(words, changed)) is None


def test_names_give_way_where_the_contract_would_not_fit(here, monkeypatch, caplog):
    layout = jst.verify("c", "proof.json").layout
    monkeypatch.setattr(solidity, "SIZE_LIMIT", solidity.contract_size(layout, named=False))
    contract = Contract(jst.export_circuit("c", "solidity", here / "v.sol"))
    assert "outputs" in contract.selectors and "output_y" not in contract.selectors
    assert contract.size <= solidity.SIZE_LIMIT and "no readers by name" in caplog.text


def test_a_circuit_that_shows_nothing_has_no_contract(here):
    ok("compile", "m.onnx", "-c", "none", "--backend", "groth16", "--output-visibility", "private")
    assert "nothing" in refused("export", "-c", "none", "--format", "solidity", "-o", "v.sol")
