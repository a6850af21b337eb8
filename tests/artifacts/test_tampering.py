"""Changed proofs, mixed-up files and damaged folders."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import jst
from jst.artifacts.folder import open_folder
from jst.artifacts.manifest import MANIFEST
from jst.artifacts.proof import CircuitProof
from jst.backends.groth16.poseidon import PRIME
from tests.commands import edit, ok, refused, snapshot

BASE = 21888242871839275222246405745257275088696311157297823662689037894645226208583


def verify(path):
    return refused("verify", "-c", "c", "-p", path)


def read():
    with open_folder("c") as folder:
        return CircuitProof.read("proof.json", folder.manifest)


def changed(proof, **changes):
    return replace(proof, slices=[replace(proof.slices[0], **changes)])


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    else:
        yield path


def test_every_value_of_a_proof_file_is_checked(here):
    paths = list(leaves(json.loads(Path("proof.json").read_text())))
    assert len(paths) > 12
    for *parents, last in paths:

        def change(record, parents=parents, last=last):
            for key in parents:
                record = record[key]
            old = record[last]
            record[last] = old[:-1] + "01"[old[-1] == "0"] if isinstance(old, str) else old + 1

        verify(edit("proof.json", change))
    assert "'note'" in verify(edit("proof.json", lambda record: record.update(note="y is 7")))
    assert "'output'" in verify(edit("proof.json", lambda record: record.pop("output")))


def test_a_consistently_changed_output_fails_the_pairing(here):
    proof = read()
    changed(proof, publics=[proof.publics[0] + 1]).write("forged.json")
    assert "pairing" in verify("forged.json")


def test_a_changed_output_file_fails_and_is_not_rewritten(here):
    path = edit("out.json", lambda record: record["rescaled_output"].reverse())
    before = Path(path).read_bytes()
    assert "the proof states" in refused("verify", "-c", "c", "-p", "proof.json", "-o", path)
    assert Path(path).read_bytes() == before
    assert "private" in refused("verify", "-c", "c", "-p", "proof.json", "-i", "x.npy")


@pytest.mark.parametrize("word", range(12))
def test_bad_points_are_named(here, word):
    proof = read()
    start, end = 32 * word, 32 * word + 32
    old = proof.slices[0].data
    value = int.from_bytes(old[start:end])
    for wrong, reason in [(value + BASE, "modulus"), (value ^ 1, "off the curve")]:
        points = old[:start] + wrong.to_bytes(32) + old[end:]
        changed(proof, data=points).write("forged.json")
        with pytest.raises(jst.InvalidProofError, match=reason):
            jst.verify("c", "forged.json")


def test_public_values_are_canonical_and_counted(here):
    (value,) = read().publics
    for publics in [[value + PRIME], [value | 1 << 252], [], [value, 0]]:
        texts = [f"0x{each:064x}" for each in publics]
        verify(
            edit("proof.json", lambda record, texts=texts: record["slices"][0].update(public=texts))
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[" * 50_000, "no proof file"),
        (lambda text: text + " " * 10**6, "too large"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade"),
        (lambda text: text.replace("{", '{"output": [1, 2],', 1), "no proof file"),
        (lambda text: text.replace('"slices": [', '"slices": [3, '), "damaged"),
        (lambda text: Path("c/circuit.json").read_text(), "a circuit file, not a proof"),
    ],
)
def test_a_file_that_is_no_proof(here, change, message):
    Path("bad.json").write_text(change(Path("proof.json").read_text()))
    assert message in verify("bad.json")


def test_files_of_another_circuit_or_setup_are_named(here):
    ok("compile", "m2.onnx", "-c", "d", "--backend", "groth16")
    ok("witness", "-c", "c", "-i", "x.npy", "-w", "w")
    assert "another circuit" in refused("prove", "-c", "d", "-w", "w", "-p", "p.json")
    shutil.copytree("c/keys", "d/keys")
    assert "another circuit" in refused("prove", "-c", "d", "-i", "x.npy", "-p", "p.json")
    ok("setup", "-c", "d", "--force")
    assert "another circuit" in refused("verify", "-c", "d", "-p", "proof.json")
    with open_folder("d") as other:
        key = json.loads(Path("d/keys/keys.json").read_text())["slices"][0]["key"]
        changed(replace(read(), manifest=other.manifest), key=key).write("relabelled.json")
    assert "pairing" in refused("verify", "-c", "d", "-p", "relabelled.json")

    old = Path("c/keys/proving.key").read_bytes()
    ok("setup", "-c", "c", "--force")
    assert "other keys" in verify("proof.json")
    for content, message in [
        (old, "different setups"),
        (Path("d/keys/proving.key").read_bytes(), "another circuit"),
    ]:
        Path("c/keys/proving.key").write_bytes(content)
        assert message in refused("prove", "-c", "c", "-w", "w", "-p", "p.json")


def test_the_keys_bind_the_scales_that_outputs_are_read_with(here):
    record = json.loads(Path("c/circuit.json").read_text())
    record["layout"]["outputs"]["tensors"][0]["scale"] *= 2
    Path("c/circuit.json").write_text(json.dumps(record))
    assert "digest does not match" in verify("proof.json")
    del record["digest"]
    MANIFEST.write("c/circuit.json", record)
    assert "another circuit" in verify("proof.json")


def test_keys_of_another_gnark_still_verify_but_do_not_prove(here):
    from jst.artifacts.keys import KEYS

    record = json.loads(Path("c/keys/keys.json").read_text())
    assert (
        f"gnark {record['gnark']}\n"
        in (Path(__file__).parents[2] / "circuits/groth16/go.mod").read_text()
    )
    del record["checksum"]
    KEYS.write("c/keys/keys.json", record | {"gnark": "v0.1.0"})
    ok("verify", "-c", "c", "-p", "proof.json")
    assert "v0.1.0" in refused("prove", "-c", "c", "-i", "x.npy", "-p", "p.json")


def test_any_damage_gives_a_clear_error_or_the_right_result(here):
    generator = random.Random(0)
    jst.make_witness("c", "x.npy", "c/w")
    right, refusals = jst.verify("c", "proof.json"), 0
    for name, content in sorted(snapshot("c").items()):
        flipped = bytearray(content)
        flipped[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
        for damaged in [flipped, content[: generator.randrange(len(content))], None]:
            path = Path("c", name)
            path.unlink() if damaged is None else path.write_bytes(damaged)
            try:
                with jst.Prover("c") as prover:
                    prover.prove_witness("c/w", "p.json")
                assert jst.verify("c", "p.json") == right
            except jst.JstError as error:
                assert name.name in str(error)
                refusals += 1
            path.write_bytes(content)
    assert refusals >= 3 * (len(snapshot("c")) - 2)  # Proving needs no system.bin or compiler.json.
