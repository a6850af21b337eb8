"""A search's journal. The search is deterministic, so its measurements are enough to resume it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import onnx_ir as ir

from jst.autotune.documents import read_document, write_document
from jst.autotune.scheme import Measurement, Scheme, Trial, format_scheme, parse_scheme
from jst.errors import FormatError
from jst.graph.constants import array_of
from jst.tensors import Sample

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
        state = read_document(path, _KIND, _Document, lambda document: _state(path, document))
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
        patterns = [_stored(key, record) for key, record in self.records.items()]
        current = next((each.signature for each in patterns if not each.finished), None)
        document = _Document(self.configuration, self.baseline, patterns, current)
        write_document(self.path, _KIND, document)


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
    return fingerprint(sample[name] for sample in samples for name in sorted(sample))


@dataclass(frozen=True, kw_only=True)
class _Trial(Measurement):
    points: str
    identity: str
    timestamp: str


class _Pattern(msgspec.Struct):
    signature: str
    finished: bool
    winner: str | None
    trials: list[_Trial]


class _Document(msgspec.Struct):
    configuration: dict[str, str]
    baseline: Measurement | None
    patterns: list[_Pattern]
    current: str | None  # Last, so that a file cut short lacks it.


def _stored(key: str, record: Record) -> _Pattern:
    trials = []
    for trial in record.trials:
        fields = vars(trial) | vars(trial.measurement) | {"points": format_scheme(trial.scheme)}
        trials.append(msgspec.convert(fields, _Trial))
    winner = None if record.winner is None else format_scheme(record.winner)
    return _Pattern(key, record.finished, winner, trials)


def _state(path: Path, document: _Document) -> State:
    records = {each.signature: _record(each) for each in document.patterns}
    return State(path, document.configuration, records, document.baseline)


def _record(pattern: _Pattern) -> Record:
    trials = []
    for each in pattern.trials:
        measurement = msgspec.convert(vars(each), Measurement)
        trials.append(Trial(parse_scheme(each.points), each.identity, measurement, each.timestamp))
    winner = None if pattern.winner is None else parse_scheme(pattern.winner)
    if winner is not None and all(trial.scheme != winner for trial in trials):
        raise ValueError("a winner is not among its pattern's trials")
    return Record(trials, pattern.finished, winner)
