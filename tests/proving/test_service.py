"""A Prover or Verifier that lives as long as a service: forks, crashes and changing files."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import jst
from jst import backends
from jst.artifacts.lock import lock
from jst.backends.process import Process, packaged
from tests.commands import samples, tiny_model
from tests.proving.test_faults import running, wait_for

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
X = samples()


@pytest.fixture(scope="module", params=[backend.name for backend in backends.BACKENDS])
def made(request, tmp_path_factory):
    """The circuits `c` and `other` of two models, and proofs of `c` that are valid and invalid."""
    folder = tmp_path_factory.mktemp(request.param)
    for seed, name in enumerate(["c", "other"]):
        jst.compile_model(tiny_model(seed), folder / name, data=X, backend=request.param)
        jst.setup_keys(folder / name)
    with jst.Prover(folder / "c") as prover:
        valid, mixed = (json.loads(prover.make_proof(x).proof.to_bytes()) for x in X[:2, None])
    mixed["slices"][0]["proof"] = valid["slices"][0]["proof"]
    return folder, json.dumps(valid).encode(), json.dumps(mixed).encode()


@pytest.fixture
def proofs(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made[0], tmp_path / "work"))
    return made[1:]


@pytest.fixture
def children():
    """Lists the backends' processes that the test has started."""
    earlier = set(psutil.Process().children())
    return lambda: [
        x for x in set(psutil.Process().children()) - earlier if x.name().startswith("jst-")
    ]


def kill(processes):
    for each in processes:
        each.kill()
        wait_for(lambda pid=each.pid: not running(pid) and psutil.Process(pid).num_threads() < 2)


def judges_rightly(verifier, proofs):
    valid, invalid = proofs
    verifier.verify(valid)
    with pytest.raises(jst.InvalidProofError):
        verifier.verify(invalid)


def proves_rightly(prover, circuit, k=0):
    statement = jst.verify(circuit, prover.make_proof(X, sample=k).proof)
    assert statement.outputs == jst.make_witness(circuit, X, os.devnull, sample=k).outputs


@contextmanager
def forks(work, count=1):
    """Run `work(number)` in each fork during the block, and require that all succeed."""
    pids = []
    for number in range(count):
        if not (pid := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)  # A deadlock fails the test.
            try:
                work(number)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        pids.append(pid)
    try:
        yield
    finally:
        statuses = [os.waitpid(pid, 0)[1] for pid in pids]
    assert statuses == [0] * count


@contextmanager
def stuck(children, work, *arguments):
    """During the block another thread is amid a request, which the stopped backend cannot read."""
    (child,) = children()
    child.suspend()
    with ThreadPoolExecutor(1) as pool, Path(f"/proc/{child.pid}/fd/0").open("rb", 0) as requests:
        wait_for(lambda: all(is_stopped(x.id) for x in child.threads()))
        job = pool.submit(work, *arguments)
        try:
            assert select.select([requests], [], [], 60)[0]
            requests.close()
            yield job
        finally:
            with suppress(psutil.NoSuchProcess):
                child.resume()


def is_stopped(thread):
    return psutil.Process(thread).status() == psutil.STATUS_STOPPED


def test_forks_and_their_parent_each_get_their_own_verdicts(proofs):
    with jst.Verifier("c") as verifier:

        def work(number):
            for _ in range(10):
                judges_rightly(verifier, proofs)

        with forks(work, 3), ThreadPoolExecutor(2) as pool:
            list(pool.map(work, range(2)))


def test_forks_of_a_new_prover_each_get_their_own_proofs(proofs):
    with jst.Prover("c") as prover, forks(lambda k: proves_rightly(prover, "c", k), 2):
        proves_rightly(prover, "c", 2)


def test_a_fork_amid_another_threads_request_works(proofs, children):
    with jst.Verifier("c") as verifier:
        with (
            stuck(children, verifier.verify, proofs[0]) as job,
            forks(lambda _: judges_rightly(verifier, proofs)),
        ):
            pass
        assert job.result().outputs


def test_a_fork_amid_another_threads_proof_works_and_keeps_no_lock(proofs, monkeypatch):
    """The thread stops in a cached property, with the prover's lock and the folder's."""
    inside, go_on = threading.Event(), threading.Event()
    real, parent = jst.Statement.of, os.getpid()

    def waiting(*arguments):
        if os.getpid() == parent:
            inside.set()
            go_on.wait(120)
        return real(*arguments)

    def work(_):
        proves_rightly(prover, "c")
        with lock(Path("c"), write=True):
            pass

    monkeypatch.setattr(jst.Statement, "of", waiting)
    with jst.Prover("c") as prover, ThreadPoolExecutor(1) as pool:
        job = pool.submit(prover.make_proof, X[:1])
        assert inside.wait(60)
        with forks(work):
            go_on.set()
        assert jst.verify("c", job.result().proof).outputs


def test_a_fork_that_closes_or_exits_leaves_its_parents_process_alone(proofs):
    Path("valid.json").write_bytes(proofs[0])
    script = """if True:
        import os, sys, jst, psutil
        verifier = jst.Verifier("c")
        before = psutil.Process().children()
        for end in (verifier.close, lambda: None):
            if not (pid := os.fork()):
                sys.exit(end())
            assert os.waitpid(pid, 0)[1] == 0
        verifier.verify("valid.json")
        assert psutil.Process().children() == before
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_killed_process_is_replaced(proofs, children):
    with jst.Verifier("c") as verifier:
        kill(children())
        judges_rightly(verifier, proofs)
        with stuck(children, verifier.verify, proofs[0]) as job:
            children()[0].kill()
        with pytest.raises(jst.ProverError, match="ended"):
            job.result()
        judges_rightly(verifier, proofs)
    assert not children()


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_the_verdict_of_an_interrupted_request_meets_no_other(proofs, children, error):
    def interrupt(*_):
        raise error

    earlier = signal.signal(signal.SIGALRM, interrupt)
    with jst.Verifier("c") as verifier:
        children()[0].suspend()
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        with pytest.raises(error):
            verifier.verify(proofs[0])
        signal.signal(signal.SIGALRM, earlier)
        for child in children():
            child.resume()
        with pytest.raises(jst.InvalidProofError):
            verifier.verify(proofs[1])
        judges_rightly(verifier, proofs)


def test_closing_ends_a_request_and_is_final(proofs, children):
    verifier = jst.Verifier("c")
    with stuck(children, verifier.verify, proofs[0]) as job:
        verifier.close()
    for attempt in (job.result, lambda: verifier.verify(proofs[0])):
        with pytest.raises(jst.ProverError, match="closed"):
            attempt()
    assert not children()


def test_a_reply_to_another_request_is_refused(tmp_path):
    stand_in = tmp_path / "stale"
    stand_in.write_text("""#!/bin/sh\nread request\necho '{"id": "earlier", "valid": true}'\n""")
    stand_in.chmod(0o700)
    with Process(stand_in) as process, pytest.raises(jst.ProverError, match="another request"):
        process.ask("verify")


def overwritten():
    shutil.copytree("other", "c", dirs_exist_ok=True)


def truncated():
    for path in filter(Path.is_file, Path("c").rglob("*")):
        os.truncate(path, 0)


def deleted():
    shutil.rmtree("c")


def replaced():
    deleted()
    shutil.copytree("other", "c")


def outlasts_its_files(data):
    """For the tests of slices, whose processes are started again for each proof."""
    with jst.Verifier("c") as verifier, jst.Prover("c") as prover:
        wanted = jst.make_witness("c", data, os.devnull).outputs
        truncated()
        assert verifier.verify(prover.make_proof(data).proof).outputs == wanted


@pytest.mark.parametrize("change", [overwritten, truncated, deleted, replaced])
def test_what_was_loaded_outlasts_its_files(proofs, made, children, change):
    with jst.Verifier("c") as verifier, jst.Prover("c") as prover:
        change()
        for _ in range(2):
            judges_rightly(verifier, proofs)
            proves_rightly(prover, made[0] / "c")
            kill(children())


def test_a_prover_without_copies_of_its_keys_refuses_changed_ones(here, children, monkeypatch):
    monkeypatch.setattr("jst.proving.prover.MOST_COPIED_BYTES", 0)
    key = Path("c/keys/proving.key")
    content = key.read_bytes()
    with jst.Prover("c") as prover:
        proves_rightly(prover, "c")
        key.write_bytes(content[:-1])
        kill(children())
        with pytest.raises(jst.FormatError, match="damaged or cut short"):
            prover.make_proof(X[:1])
        key.write_bytes(content)
        proves_rightly(prover, "c")


def test_no_room_for_the_copies_is_refused_with_the_remedy(proofs, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "missing")
    with pytest.raises(jst.JstError, match="TMPDIR"):
        jst.Verifier("c")


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_proofs_and_salts_may_be_any_kind_of_bytes(here, kind):
    jst.compile_model("m.onnx", "h", visibility=jst.Visibility("hashed"))
    salt = jst.commit("h", X[:1])
    with jst.Prover("h") as prover:
        sent = kind(prover.make_proof(X[:1], salt=kind(salt.to_bytes())).proof.to_bytes())
    for proof in (sent, jst.Proof.from_bytes(sent)):
        assert jst.verify("h", proof).digests == {"inputs": salt.digest}


@pytest.mark.parametrize("name", ["jst-prover", "jst-transparent"])
def test_a_backend_ends_with_its_parent_though_a_fork_holds_its_pipes(name):
    script = """if True:
        import os, sys, psutil
        from contextlib import suppress
        from jst.backends.base import RefusalError
        from jst.backends.process import Process
        process = Process(sys.argv[1])
        with suppress(RefusalError):
            process.ask("verify", number=0, publics=[])
        (child,) = psutil.Process().children()
        if os.fork():
            print(child.pid, flush=True)
        sys.stdin.read()
    """
    command, pipe = [sys.executable, "-c", script, packaged(name)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as parent:
        child = int(parent.stdout.readline())
        assert running(child)
        parent.kill()
        wait_for(lambda: not running(child))
