"""Large models in slices: time, memory, key and proof size, and the speed-up on a cluster.

python benchmarks/large.py WORK resnet18 [--size 224] [--max-memory 7GB] [--workers 2]
python benchmarks/large.py WORK largest --model squeezenet_fp16    (from the folder $JST_MODELS)
python benchmarks/large.py WORK cluster [--model mnist_cnn_bn] [--max-memory 220MB]

A job keeps its files and figures in a folder of its own under WORK. Run again, it skips the steps
that are finished and goes on inside the one that was cut short. `--until STEP` ends it early.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import resnet18

import jst
from jst.artifacts.folder import Folder, open_folder
from jst.artifacts.journal import link_salts
from jst.artifacts.stored import StoredSlice
from jst.backends.groth16.driver import GnarkProver
from jst.files import write_bytes
from jst.graph.runtime import Session
from jst.proving.compiled import Compiled, Run
from jst.proving.setup import finished_slices, set_up_slice

Figures = dict[str, Any]


class Job:
    """Runs steps once. Time adds up over attempts, and `peak` is that of any one process."""

    def __init__(self, path: Path, until: str | None) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self.circuit, self._until = path, path / "circuit", until
        self._file = path / "figures.json"
        self.steps: Figures = json.loads(self._file.read_text()) if self._file.exists() else {}

    def step(self, name: str, work: Callable[[], Figures]) -> Figures:
        """The figures that `work` returns, now or when it ran before."""
        record = self.steps.setdefault(name, {"seconds": 0.0, "peak": 0})
        if "figures" not in record:
            with self._watched(record):
                record["figures"] = work()
        print(f"{name:18} {record['seconds']:9.1f} s {record['peak'] / 1e9:6.2f} GB", flush=True)
        if name == self._until:
            sys.exit()
        return dict(record["figures"])

    def command(self, name: str, *words: object) -> Figures:
        """A step that is one jst command on the circuit."""
        line = [sys.executable, "-m", "jst", *map(str, (*words, "-c", self.circuit, "--json"))]
        return self.step(name, lambda: json.loads(subprocess.check_output(line)))

    @contextmanager
    def _watched(self, record: Figures) -> Iterator[None]:
        stop, started = threading.Event(), time.monotonic() - record["seconds"]

        def watch() -> None:
            ticks = 0
            while not stop.wait(0.05):
                for each in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                    with suppress(psutil.Error):
                        record["peak"] = max(record["peak"], each.memory_info().rss)
                if (ticks := ticks + 1) % 200 == 0:
                    save()

        def save() -> None:
            record["seconds"] = time.monotonic() - started
            write_bytes(self._file, json.dumps(self.steps, indent=1).encode())

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
            save()


@contextmanager
def workers(count: int | None, job: Job, *, single_core: bool) -> Iterator[list[str]]:
    """The flags for a cluster on loopback, if any workers are wanted."""
    if count is None:
        yield []
        return
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(job.path / "dask"),
        env={"GOMAXPROCS": "1"} if single_core else {},
    ) as cluster:
        cores = sorted(os.sched_getaffinity(0))
        for number, worker in enumerate(cluster.workers.values() if single_core else ()):
            for thread in psutil.Process(worker.pid).threads():
                os.sched_setaffinity(thread.id, [cores[number % len(cores)]])
        yield ["--scheduler", cluster.scheduler_address]


def prepare(job: Job, model: Path, calibration: Path, data: Path, memory: str) -> None:
    """Quantize, compile, and check a witness."""
    int64 = job.path / "model.int64.onnx"
    line = [
        sys.executable,
        "-m",
        "jst",
        "quantize",
        model,
        "-d",
        calibration,
        "-o",
        int64,
        "--json",
    ]
    job.step("quantize", lambda: json.loads(subprocess.check_output(line)))
    compiled = job.command(
        "compile", "compile", int64, "--backend", "groth16", "--max-memory", memory
    )
    share = compiled["layers"].get("(links)", 0) / compiled["constraints"]
    print(f"  {compiled['constraints']:,} constraints, {share:.1%} on links")
    print(f"  {len(compiled['slices'])} slices: {compiled['slices']}")
    job.command("witness", "witness", "-i", data, "--sample", 0, "-w", job.path / "witness")


def run_resnet18(job: Job, options: argparse.Namespace) -> None:
    """The whole road, and the int64 model's top-1 against the float model's."""
    model, size = resnet18.model_path(options.size), options.size
    calibration, data, proof = (job.path / x for x in ("calib.npy", "test.npy", "proof.json"))
    if not data.exists():
        np.save(calibration, resnet18.photos(12, size))
        np.save(data, resnet18.photos(24, size, seed=1))
    prepare(job, model, calibration, data, options.max_memory or "7GB")

    def classes() -> Figures:
        session = Session(model)
        runs = (session.run({resnet18.INPUT: x[None]})[resnet18.OUTPUT] for x in np.load(data))
        exact = jst.run_model(job.path / "model.int64.onnx", data).reals[resnet18.OUTPUT]
        return {"float": [int(x.argmax()) for x in runs], "int64": [int(x.argmax()) for x in exact]}

    top = job.step("compare", classes)
    agreed = sum(a == b for a, b in zip(top["float"], top["int64"], strict=True))
    print(f"  top-1 as the float model's on {agreed} of {len(top['float'])} photos")
    with workers(options.workers, job, single_core=False) as flags:
        job.command("setup", "setup", *flags)
        job.command("prove", "prove", "-i", data, "--sample", 0, "-p", proof, *flags)
    verified = job.command("verify", "verify", "-p", proof)
    keys = job.circuit / "keys"
    print(f"  keys {_bytes(keys, '*') / 1e9:.2f} GB, verifying {_bytes(keys, 'verifying.key'):,} B")
    print(f"  proof {proof.stat().st_size:,} B, valid: {verified['valid']}")
    print(f"  proved class {np.argmax(verified['rescaled_output'])}, float {top['float'][0]}")


def run_largest(job: Job, options: argparse.Namespace) -> None:
    """Check the whole witness, then set up, prove and verify only the largest slice."""
    data = _prepare_named(job, options, "7GB")
    with open_folder(job.circuit) as folder:
        sizes = [entry.constraints for entry in folder.manifest.slices]
    number = int(np.argmax(sizes))

    def set_up() -> Figures:
        keys = finished_slices(folder).get(number) or set_up_slice(folder, number)
        return {"bytes": _bytes(keys.path, "*")}

    def prove() -> Figures:
        compiled = Compiled(folder)
        run = Run(compiled, compiled.begin(compiled.samples(data)[0]), link_salts(folder.manifest))
        for earlier in range(number):
            run.leave(earlier, StoredSlice(folder, earlier).sent(run.feed(earlier)))
        return _prove_alone(folder, number, run.feed(number))

    made, proved = job.step("setup", set_up), job.step("prove", prove)
    print(f"  slice {number}: {sizes[number]:,} constraints, keys {made['bytes'] / 1e9:.2f} GB")
    print(f"  valid: {proved['valid']}")


def _prove_alone(folder: Folder, number: int, feed: dict[str, Any]) -> Figures:
    """With keys that still wait for those of the other slices."""
    backend, stored = folder.manifest.backend, StoredSlice(folder, number)
    files = replace(folder.slice_files(number), keys=finished_slices(folder)[number].path)
    with GnarkProver(stored.contents.memory) as prover:
        prover.load(files)
        proved = prover.prove(prover.encode(feed, stored))
    assert proved is not None
    with closing(backend.verifier([files])) as verifier:
        return {"valid": verifier.fault(0, proved.proof, proved.publics) is None}


def run_cluster(job: Job, options: argparse.Namespace) -> None:
    """Setup and a proof with one single-core worker, then with two."""
    data = _prepare_named(job, options, "220MB")
    for count in (1, 2):
        proof = job.path / f"proof-{count}.json"
        with workers(count, job, single_core=True) as flags:
            job.command(f"setup, {count} worker", "setup", "--force", *flags)
            job.command(
                f"prove, {count} worker", "prove", "-i", data, "--sample", 0, "-p", proof, *flags
            )
        job.command(f"verify, {count} worker", "verify", "-p", proof)
    for name in ("setup", "prove"):
        one, two = (job.steps[f"{name}, {count} worker"]["seconds"] for count in (1, 2))
        print(f"  {name}: {one / two:.2f} times as fast with two workers")


def _prepare_named(job: Job, options: argparse.Namespace, memory: str) -> Path:
    home = Path(os.environ["JST_MODELS"], options.model)
    prepare(
        job,
        home / "model.onnx",
        home / "calib.npz",
        home / "test.npz",
        options.max_memory or memory,
    )
    return home / "test.npz"


def _bytes(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.rglob(pattern) if path.is_file())


JOBS = {"resnet18": run_resnet18, "largest": run_largest, "cluster": run_cluster}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--model", default="mnist_cnn_bn")
    parser.add_argument("--max-memory")
    parser.add_argument(
        "--workers", type=int, help="resnet18: slices to work on at once, with Dask"
    )
    parser.add_argument("--until", help="the last step to run, such as witness")
    given = parser.parse_args()
    subject = given.size if given.job == "resnet18" else given.model
    name = "-".join(str(x) for x in (given.job, subject, given.max_memory) if x)
    JOBS[given.job](Job(given.work.absolute() / name, given.until), given)
