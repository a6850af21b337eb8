"""A real Dask cluster of two worker processes, on loopback and without a dashboard."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import jst
from jst.artifacts.folder import read_folder
from jst.backends.groth16.driver import EXECUTABLE
from jst.proving.cluster import on_cluster
from tests.commands import ok, refused
from tests.proving.test_faults import wait_for

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "dask"),
    ) as running:
        yield running


def kill_a_busy_worker(cluster, job):
    """Kill a worker of this cluster that has a slice, and return the job's result."""
    deadline = time.monotonic() + 120
    while not (busy := [x.name for x in list(cluster.scheduler.workers.values()) if x.processing]):
        assert time.monotonic() < deadline and not job.done()
        time.sleep(0.01)
    os.kill(cluster.workers[busy[0]].pid, signal.SIGKILL)
    return job.result(timeout=300)


def test_a_cluster_sets_up_and_proves_though_workers_are_killed(here, cluster):
    address, wanted = cluster.scheduler_address, jst.verify("c", "x.json")
    shutil.rmtree("c/keys")
    with ThreadPoolExecutor(1) as pool:
        assert kill_a_busy_worker(
            cluster, pool.submit(jst.setup_keys, "c", scheduler=address)
        ).created
        ok("prove", "-c", "c", "-i", "x.npy", "-p", "calm.json", "--scheduler", address)
        kill_a_busy_worker(
            cluster, pool.submit(jst.prove, "c", "x.npy", "p.json", scheduler=address)
        )
    assert jst.verify("c", "calm.json") == jst.verify("c", "p.json") == wanted
    assert not list(Path("c").rglob(".*"))

    Path("c/keys/slices/1/proving.key").write_bytes(b"damaged")
    assert "slices/1/proving.key" in refused(
        "prove", "-c", "c", "-i", "x.npy", "-p", "q.json", "--scheduler", address
    )


def test_what_is_no_address_is_refused(here):
    assert "dask scheduler" in refused("setup", "-c", "c", "--force", "--scheduler", "nonsense://")


@pytest.fixture
def client(tmp_path):
    """Of one worker with three threads, in this process."""
    options = {"dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            1, threads_per_worker=3, processes=False, protocol="tcp", host="127.0.0.1", **options
        ) as running,
        distributed.Client(running, set_as_default=False) as connected,
    ):
        yield connected


def hold_a_prover(folder, number):
    """Slice 0 is quick. The others wait on a prover that is never asked anything."""
    Path(folder.path.parent, f"began-{number}").touch()
    if number:
        executable = EXECUTABLE
        with subprocess.Popen(executable, stdin=subprocess.PIPE) as prover:
            prover.wait(60)
    return number


def test_ctrl_c_keeps_what_has_finished_and_ends_the_rest(here, client):
    def jobs():
        yield 0, ()
        wait_for(lambda: "memory" in {x.state for x in client.cluster.scheduler.tasks.values()})
        yield from ((number, ()) for number in range(1, 6))
        wait_for(lambda: len(list(here.glob("began-*"))) == 2)
        raise KeyboardInterrupt

    address, kept = client.scheduler.address, []
    with pytest.raises(KeyboardInterrupt):
        for number, _ in on_cluster(address, read_folder(Path("c")), hold_a_prover, jobs()):
            kept.append(number)
    wait_for(lambda: not client.cluster.workers[0].state.tasks, seconds=20)
    assert kept == [0] and len(list(here.glob("began-*"))) == 2


def test_a_failed_slice_does_not_cost_those_that_have_finished(here, client):
    def jobs():
        yield from ((number, ()) for number in range(3))
        tasks = client.cluster.scheduler.tasks
        wait_for(lambda: sorted(x.state for x in [*tasks.values()]) == ["erred", *["memory"] * 2])
        time.sleep(0.5)  # for the news to reach the client

    results = on_cluster(
        client.scheduler.address, read_folder(Path("c")), lambda _, n: 1 / n, jobs()
    )
    kept = {}
    with pytest.raises(ZeroDivisionError):
        kept.update(results)
    assert kept == {1: 1, 2: 0.5}


def test_a_worker_that_the_survey_did_not_see_is_checked_for_memory(here, client, monkeypatch):
    def jobs():
        monkeypatch.setattr("jst.proving.cluster.machine_memory", lambda: 50e6)
        yield 0, ()

    with pytest.raises(jst.JstError, match=r"The worker .* has 50 MB"):
        list(on_cluster(client.scheduler.address, read_folder(Path("c")), hold_a_prover, jobs()))
