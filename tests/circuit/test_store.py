"""Stored programs come back whole, and anything else is a clear error."""

import hashlib
import json
import random
import struct
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jst.backends.groth16.poseidon import BN254
from jst.circuit.check import check
from jst.circuit.layout import Visibility
from jst.circuit.solve import public_values, solve
from jst.circuit.store import from_bytes, load_program, save_program, to_bytes
from jst.errors import FormatError
from tests.circuit.helpers import compile_graph, privates_of
from tests.int64.helpers import graphs, passing_sample, random_graph


@settings(max_examples=16)
@given(
    graph=graphs(steps=4) | graphs(steps=4, bits=40), weights=st.sampled_from(["fixed", "hashed"])
)
def test_a_stored_program_gives_the_same_witness_and_bytes(tmp_path, graph, weights):
    visibility, sample = Visibility(weights=weights), passing_sample(graph, 0)
    assume(sample)
    circuit = compile_graph(graph, visibility)
    save_program(circuit.program, tmp_path / "program")
    loaded = load_program(tmp_path / "program", BN254)
    privates = privates_of(circuit, graph, sample)
    values = solve(loaded, privates)
    check(loaded, values)
    expected = public_values(circuit.program, solve(circuit.program, privates))
    assert public_values(loaded, values) == expected
    assert to_bytes(loaded) == to_bytes(compile_graph(graph, visibility).program)


def test_a_program_of_version_1_still_solves():
    """It states relu(floor(x / 4)), the square of that by a table, and max(x, 3)."""
    program = load_program(Path(__file__).with_name("version_1.program"), BN254)
    values = solve(program, {"x0": np.array([9])})
    check(program, values)
    assert public_values(program, values) == [2 + 8, 4 + 32, 9 + 32]


def test_damage_and_newer_versions_are_refused(tmp_path):
    content = to_bytes(compile_graph(random_graph(0)).program)
    flipped = content[:-40] + bytes([content[-40] ^ 1]) + content[-39:]
    for wrong in (b"", b"PK" * 99, content[:30], content[:-1], flipped):
        with pytest.raises(FormatError):
            from_bytes(wrong, BN254)
    with pytest.raises(FormatError, match="Upgrade"):
        from_bytes(content[:12] + struct.pack("<I", 3) + content[16:], BN254)
    with pytest.raises(FormatError, match="Cannot read"):
        load_program(tmp_path / "missing", BN254)


def test_a_fuzzed_index_with_a_valid_checksum_loads_or_is_refused():
    rng, outcomes = random.Random(0), Counter()
    junk = [-1, 0, 1, 7, 2**40, 2**300, 0.5, "", "x", None, True, [], [[]], {}, {"array": 0}]
    for seed in range(16):
        content = to_bytes(compile_graph(random_graph(seed, steps=3)).program)
        end = 20 + int.from_bytes(content[16:20], "little")
        for _ in range(60):
            index = json.loads(content[20:end])
            holder, key = rng.choice(list(places(index)))
            holder[key] = rng.choice(junk)
            text = json.dumps(index).encode()
            body = content[:16] + struct.pack("<I", len(text)) + text + content[end:-32]
            try:
                from_bytes(body + hashlib.sha256(body).digest(), BN254)
                outcomes["loaded"] += 1
            except FormatError:
                outcomes["refused"] += 1
    assert outcomes["refused"] > 3 * outcomes["loaded"] > 0


def places(value):
    if isinstance(value, list | dict):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])
