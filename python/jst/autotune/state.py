"""A search's journal. The search is deterministic, so its measurements are enough to resume it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
import onnx_ir as ir

from jst.autotune.documents import field, read_document, write_document
from jst.autotune.scheme import Measurement, Scheme, Trial, format_scheme, parse_scheme
from jst.errors import FormatError
from jst.graph.constants import array_of
from jst.tensors import Array, Sample

_KIND = "autotune state"


@dataclass
class Record:
    """One stage's trials. Once it has `finished`, a `winner` of None means that none won."""

    trials: list[Trial]
    finished: bool = False
    winner: Scheme | None = None


@dataclass
class State:
    """`configuration` holds all that the measurements depend on. With no `path` none is saved."""

    path: Path | None
    configuration: dict[str, str]
    records: dict[str, Record]
    baseline: Measurement | None = None

    @classmethod
    def open(cls, path: Path | None, configuration: Mapping[str, object]) -> "State":
        """The state at `path`, or a new one. Raises FormatError if it is another search's."""
        wanted = {key: str(value) for key, value in configuration.items()}
        if path is None or not path.exists():
            return cls(path, wanted, {})
        state = read_document(path, _KIND, lambda document: _state(path, document))
        for key, value in wanted.items():
            if (found := state.configuration.get(key)) != value:
                raise FormatError(
                    f"The state {path} is from a search with another {key}: {found}, not {value}.",
                    "It was left as it is. Choose another -o or --state-file, or delete it.",
                )
        return state

    def save(self) -> None:
        """Write the state atomically."""
        if self.path is None:
            return
        unfinished = (key for key, record in self.records.items() if not record.finished)
        content = {
            "configuration": self.configuration,
            "baseline": self.baseline and asdict(self.baseline),
            "patterns": [_stored(key, record) for key, record in self.records.items()],
            "current": next(unfinished, None),  # Last, so that a file cut short lacks it.
        }
        write_document(self.path, _KIND, content)


def cache_beside(state: Path) -> Path:
    """Where the pattern cache of a state file goes."""
    return state.with_name(f"{state.stem}_pattern_cache.yaml")


def fingerprint(parts: Iterable[object]) -> str:
    """A short digest of arrays, and of other things by their `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(repr(part).encode(errors="replace"))
    return digest.hexdigest()[:16]


def model_fingerprint(model: ir.Model) -> str:
    """A digest of a model's nodes and weights."""

    def parts() -> Iterable[object]:
        yield [(value.name, str(value.shape)) for value in model.graph.inputs]
        yield [value.name for value in model.graph.outputs]
        for graph in (*model.graphs(), *model.functions.values()):
            yield from (ir.serde.serialize_node(node).SerializeToString() for node in graph)
        for graph in model.graphs():
            weights = (value.const_value for value in graph.initializers.values())
            yield from (array_of(tensor) for tensor in weights if tensor is not None)

    return fingerprint(parts())


def data_fingerprint(samples: Sequence[Sample]) -> str:
    """A digest of samples."""
    arrays: Iterable[Array] = (sample[name] for sample in samples for name in sorted(sample))
    return fingerprint(arrays)


def _stored(key: str, record: Record) -> dict[str, Any]:
    trials = [
        {
            "points": format_scheme(trial.scheme),
            "identity": trial.identity,
            **vars(trial.measurement),
            "timestamp": trial.timestamp,
        }
        for trial in record.trials
    ]
    winner = None if record.winner is None else format_scheme(record.winner)
    return {"signature": key, "finished": record.finished, "winner": winner, "trials": trials}


def _state(path: Path, document: dict[str, Any]) -> State:
    field(document, "current", str, NoneType)
    patterns, baseline = field(document, "patterns", list), document["baseline"]
    records = {field(each, "signature", str): _record(each) for each in patterns}
    configuration = field(document, "configuration", dict)
    return State(path, configuration, records, None if baseline is None else _measurement(baseline))


def _record(pattern: Any) -> Record:
    trials = [
        Trial(
            parse_scheme(field(each, "points", str)),
            field(each, "identity", str),
            _measurement(each),
            field(each, "timestamp", str),
        )
        for each in field(pattern, "trials", list)
    ]
    text = field(pattern, "winner", str, NoneType)
    winner = None if text is None else parse_scheme(text)
    if winner is not None and all(trial.scheme != winner for trial in trials):
        raise ValueError("a winner is not among its pattern's trials")
    return Record(trials, field(pattern, "finished", bool), winner)


def _measurement(stored: Any) -> Measurement:
    cost, error, load = (field(stored, key, float, int) for key in ("cost", "error", "load"))
    agreement = field(stored, "agreement", float, NoneType)
    return Measurement(cost, error, load, agreement, field(stored, "failed", bool))
