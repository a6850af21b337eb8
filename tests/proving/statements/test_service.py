"""Proofs and salts in memory, and a verifier that serves many threads."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import jst
from jst.backends import by_name
from tests.commands import snapshot
from tests.proving.statements.helpers import lies, sample


def test_a_proof_and_its_salt_need_no_file(door):
    before = snapshot(".")
    salt = jst.commit("c", {"enrolled": sample(2)["enrolled"]}, input="enrolled")
    with jst.Prover("c") as prover:
        made = prover.make_proof(sample(2), salt=salt.to_bytes(), context="a")
        fresh = prover.make_proof(sample(2), context="a")
    assert made.salt == salt == jst.Salt.from_bytes(salt.to_bytes()) != fresh.salt
    assert str(salt.openings["inputs.enrolled"].salt) not in repr(made)
    assert jst.Proof.from_bytes(made.proof.to_bytes()) == made.proof
    with jst.Verifier("c") as verifier:
        for proof in (made.proof, made.proof.to_bytes()):
            statement = verifier.verify(proof, context="a", digests=salt.digests)
            assert statement.revealed == made.statement.revealed and len(statement.warnings) == 1
        shown = {name: sample(2)[name] for name in ("enrolled", "bias")}
        verifier.verify(fresh.proof, context="a", data=shown, salt=fresh.salt)
        with pytest.raises(jst.InvalidProofError, match="another input"):
            verifier.verify(fresh.proof, context="a", digests={"enrolled": salt.digest})
    assert snapshot(".") == before
    assert jst.Proof.read("p.json").to_bytes() == Path("p.json").read_bytes()


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": "jst-salt"}', b"\xff" * 9])
def test_other_bytes_are_no_proof_or_salt(content):
    for kind in (jst.Proof, jst.Salt):
        with pytest.raises(jst.FormatError):
            kind.from_bytes(content)


def test_base64_has_one_spelling():
    backend = by_name("transparent")
    for size in range(5):
        assert backend.parse_proof(backend.show_proof(b"\xff" * size)) == b"\xff" * size
    for text in ("QR==", "QUF=", "QQ", "Q Q==", "QQ==QQ==", "QUFB====", "QUFB\n"):
        with pytest.raises(ValueError, match="base64"):
            backend.parse_proof(text)


def test_threads_share_a_verifier_and_each_gets_its_own_answer(door):
    good, (bad, _) = Path("p.json").read_bytes(), next(lies("c", "p.json"))

    def is_valid(number):
        try:
            return bool(verifier.verify(bad.pack() if number % 3 else good, context="door 7"))
        except jst.InvalidProofError:
            return False

    with jst.Verifier("c") as verifier, ThreadPoolExecutor(6) as threads:
        shutil.rmtree("c")
        assert list(threads.map(is_valid, range(30))) == [n % 3 == 0 for n in range(30)]
        with pytest.raises(jst.FormatError, match="too large"):
            verifier.verify(good + b" " * 10**8, context="door 7")
    with pytest.raises(jst.JstError, match="closed"):
        verifier.verify(good, context="door 7")
