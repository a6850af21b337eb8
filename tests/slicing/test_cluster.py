"""A real Dask cluster of two worker processes, on loopback and without a dashboard."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import jst
from tests.groth16.commands import ok, refused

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
