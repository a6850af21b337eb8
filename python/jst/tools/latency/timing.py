"""Timing whole models in ONNX Runtime."""

import os
import platform
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import onnxruntime as ort

from jst.autotune.options import Budget
from jst.graph.runtime import Session, resolve_providers
from jst.tensors import Sample

_ROUNDS = 5


def median_ms(session: Session, sample: Sample, budget: Budget) -> float:
    """The median time of a run, after the warm-up."""
    times = []
    for _ in range(budget.warmups + budget.runs):
        started = time.perf_counter()
        session.run(sample)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[budget.warmups :])


def side_by_side(sessions: Sequence[Session], sample: Sample, budget: Budget) -> list[float]:
    """Each session's median over several turns, so that a drift in speed meets them all."""
    turn = budget._replace(warmups=-(-budget.warmups // 2), runs=-(-budget.runs // 2))
    rounds = [[median_ms(session, sample, turn) for session in sessions] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def device(providers: Sequence[str]) -> str:
    """What a timing depends on, beside the model."""
    processor = platform.processor()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(x for x in lines if x.startswith("model name")).partition(":")[2].strip()
    machine = f"{processor or platform.machine()} with {os.cpu_count()} cores"
    return f"{', '.join(resolve_providers(providers))} {ort.__version__} on {machine}"
