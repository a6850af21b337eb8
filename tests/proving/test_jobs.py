"""Proving again, from threads, and while the keys change: nothing is lost, and nothing misleads."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jst
from jst.proving.prover import SliceProver
from tests.commands import ok, refused, samples, snapshot, spawn, tiny_model

X = samples()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The circuit `c`, and `h` with a hashed input and output. Both have keys."""
    folder = tmp_path_factory.mktemp("made")
    np.save(folder / "x.npy", X[:1])
    jst.quantize_model(tiny_model(), folder / "m.onnx", data=X)
    for name, mode in (("c", "public"), ("h", "hashed")):
        jst.compile_model(
            folder / "m.onnx",
            folder / name,
            visibility=jst.Visibility(mode, mode),
            backend="groth16",
        )
        jst.setup_keys(folder / name)
    return folder


@pytest.fixture(autouse=True)
def _here(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "work"))


def prove_all(circuit, data):
    with jst.Prover(circuit) as prover:
        return prover.prove_all(data, "proofs")


def names():
    return sorted(path.name for path in Path("proofs").iterdir())


def test_a_second_proof_keeps_the_salts_of_the_first():
    digests = [jst.prove("h", x[None], "p.json").statement.digests["inputs"] for x in X]
    for x, digest, salt in zip(X, digests, ["1.salt", "2.salt", "salt"], strict=True):
        jst.open_input("h", x[None], f"p.json.{salt}", digest)
        assert Path(f"p.json.{salt}").stat().st_mode & 0o077 == 0
    assert len(list(Path().glob("p.json.outputs.*salt"))) == 3


@pytest.mark.parametrize("name", ["w.json", "w.wtns"])
def test_a_second_witness_keeps_the_salts_of_the_first(name):
    jst.make_witness("h", X[:1], name)
    first = Path(name).read_bytes()
    jst.make_witness("h", X[:1], name)
    assert Path(f"{name}.1").read_bytes() == first != Path(name).read_bytes()


def test_a_salt_has_no_place_beside_a_device():
    with Path("piped").open("wb") as stream:
        assert "salt" in refused(
            "prove", "-c", "h", "-i", "x.npy", "-p", f"/dev/fd/{stream.fileno()}"
        )


@pytest.mark.parametrize("circuit", ["c", "h"])
def test_only_samples_without_a_right_proof_are_proved_again(circuit):
    prove_all(circuit, X[[0, 1, 2, 0, 1]])
    Path("proofs/1.json").unlink()
    forged = json.loads(Path("proofs/3.json").read_text())
    forged["slices"][0]["proof"] = json.loads(Path("proofs/2.json").read_text())["slices"][0][
        "proof"
    ]
    Path("proofs/3.json").write_text(json.dumps(forged))
    data = X[[0, 1, 2, 0, 2]]
    results = prove_all(circuit, data)
    assert [each.seconds > 0 for each in results] == [False, True, False, True, True]
    for x, each in zip(data, results, strict=True):
        assert jst.verify(circuit, each.path, data=x[None], salt=each.salt).outputs
    jst.setup_keys(circuit, force=True)
    assert all(each.seconds for each in prove_all(circuit, data))


def test_a_proof_whose_salt_is_gone_is_made_again():
    prove_all("h", X[:2])
    Path("proofs/1.json.salt").unlink()
    assert [each.seconds > 0 for each in prove_all("h", X[:2])] == [False, True]


def test_proofs_of_other_samples_and_circuits_move_aside_with_their_salts(caplog):
    prove_all("h", X)
    jst.prove("c", X[:1], "proofs/5.json")
    shutil.copy("proofs/2.json", "proofs/best.json")
    for name in ("0.json", "7.json"):
        Path("proofs", name).write_text("[1, 2]")
    before = snapshot("proofs")
    prove_all("h", X[:1])
    salts = ["0.json.outputs.salt", "0.json.salt"]
    assert names() == ["0.json", *salts, "7.json", "best.json", "earlier.1"]
    del before[Path("7.json")], before[Path("best.json")]
    assert snapshot("proofs/earlier.1") == before and "earlier.1" in caplog.text


def test_proofs_of_another_context_and_linked_proofs_are_not_lost():
    jst.compile_model("m.onnx", "bound", visibility=jst.Visibility(bind_context=True))
    with jst.Prover("bound") as prover:
        prover.prove_all(X[:2], "proofs", context="first")
        Path("proofs/1.json").symlink_to(Path("proofs/1.json").rename("sent.json").absolute())
        prover.prove_all(X[:2], "proofs", context="second")
    for proof in ("proofs/earlier.1/0.json", "sent.json"):
        assert jst.verify("bound", proof, context="first")


def test_a_run_that_is_cut_short_leaves_no_proof_of_the_earlier_one(monkeypatch):
    prove_all("c", X)
    monkeypatch.setattr(SliceProver, "prove", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        prove_all("c", X[[0, 2, 1]])
    assert names() == ["0.json", "earlier.1"]


def test_threads_that_share_a_prover_each_get_their_own_valid_proof():
    data = np.tile(X, (4, 1))[:, None]
    with jst.Prover("c") as prover, ThreadPoolExecutor(6) as pool:
        results = list(pool.map(prover.prove, data, (f"{n}.json" for n in range(len(data)))))
    for x, result in zip(data, results, strict=True):
        assert jst.verify("c", result.path, data=x).outputs == result.statement.outputs


def test_a_proof_that_does_not_verify_is_not_written(monkeypatch):
    prove = SliceProver.prove
    with jst.Prover("c") as prover:
        other = []

        def stale(self, privates):
            proof, seconds = prove(self, privates)
            other.append(proof.data)
            return replace(proof, data=other[0]), seconds

        monkeypatch.setattr(SliceProver, "prove", stale)
        prover.prove(X[:1], "first.json")
        with pytest.raises(jst.ProverError, match="does not verify"):
            prover.prove(X[1:2], "second.json")
        other.clear()
        prover.prove(X[1:2], "third.json")
    assert not Path("second.json").exists() and jst.verify("c", "third.json", data=X[1:2])


def test_a_prover_takes_up_keys_that_were_replaced_between_its_proofs():
    with jst.Prover("c") as prover:
        for name in ("a.json", "b.json"):
            jst.setup_keys("c", force=True)
            jst.verify("c", prover.prove(X[:1], name).path)


def test_a_forced_setup_waits_for_a_running_proof(monkeypatch):
    prove, proving, waiting = SliceProver.prove, threading.Event(), threading.Event()

    def slow(*arguments):
        proving.set()
        assert waiting.wait(60)
        return prove(*arguments)

    monkeypatch.setattr(SliceProver, "prove", slow)
    ok("export", "-c", "c", "--format", "verifier", "-o", "old")
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(jst.prove, "c", X[:1], "p.json")
        assert proving.wait(60)
        setup = spawn("setup", "-c", "c", "--force")
        said = setup.stderr.readline()
        waiting.set()
    setup.communicate(timeout=60)
    assert "Waiting" in said and setup.returncode == 0 and jst.verify("old", job.result().path)
