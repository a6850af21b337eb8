"""The two YAML files of a search, which are versioned, written atomically and never trusted.

The pattern cache keeps the best schemes of each pattern for the next model. The state is a journal
of trials: the search is deterministic, so their measurements are enough to resume it.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import onnx_ir as ir
import yaml

from jst.autotune.objective import Measurement, Scheme, Trial, distance, format_scheme, parse_scheme
from jst.autotune.options import AutotuneOptions
from jst.errors import FormatError, check_version
from jst.files import write_bytes
from jst.graph.constants import array_of
from jst.tensors import Sample

S = TypeVar("S")
T = TypeVar("T")

MIN_DISTANCE = 4
MOST_SCHEMES = 32

_CACHE, _STATE = "pattern cache", "autotune state"
_VERSION = 1
_MOST_BYTES = 2**28
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_DAMAGE = (yaml.YAMLError, RecursionError, ValueError, TypeError, LookupError, OverflowError)


class _Loader(yaml.SafeLoader):
    """Refuses aliases, with which a few bytes can stand for gigabytes, and NaN."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise ValueError("it has an alias")
        node = super().compose_node(parent, index)
        if node and node.tag.endswith(":float") and "nan" in node.value.lower():
            raise ValueError("it has a NaN")
        return node


def _write(path: Path, kind: str, content: msgspec.Struct) -> None:
    """Write a document of this kind."""
    document = {"format": _tag(kind), "version": _VERSION, **msgspec.to_builtins(content)}
    text = yaml.dump(
        document, Dumper=_DUMPER, sort_keys=False, default_flow_style=None, width=2**20
    )
    write_bytes(path, text.encode())


def _read(path: Path, kind: str, schema: type[S], build: Callable[[S], T]) -> T:
    """Build something from a document of this kind. Raises FormatError."""
    remedy = "It was left as it is. Delete it, or name another file."
    try:
        if path.stat().st_size > _MOST_BYTES or not path.is_file():
            raise ValueError("it is too large, or no plain file")
        document = yaml.load(path.read_bytes(), _Loader)
        if not isinstance(document, dict) or document.get("format") != _tag(kind):
            raise FormatError(f"{path} is not a jst {kind}.", remedy)
        check_version(str(path), document.get("version"), _VERSION)
        return build(msgspec.convert(document, schema))
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:200]
        raise FormatError(f"The {kind} {path} is damaged: {cause}.", remedy) from error


def _tag(kind: str) -> str:
    return f"jst-{kind.replace(' ', '-')}"


@dataclass(frozen=True)
class Entry:
    """Schemes with their scores, best first, as found under the conditions in `context`."""

    size: int
    context: str
    scores: dict[Scheme, float]


class _Scored(msgspec.Struct):
    points: str
    score: float


class _CachedPattern(msgspec.Struct):
    signature: str
    size: int
    context: str
    schemes: list[_Scored]


class _CacheFile(msgspec.Struct):
    objective: str
    patterns: list[_CachedPattern]


class PatternCache:
    """Entries by signature, for one objective."""

    def __init__(self, objective: str) -> None:
        self.objective, self.entries = objective, dict[str, Entry]()

    def schemes(self, signature: str) -> list[Scheme]:
        """A pattern's schemes, best first."""
        return list(self.entries[signature].scores) if signature in self.entries else []

    def add(
        self, signature: str, size: int, context: str, ranked: Iterable[tuple[Scheme, float]]
    ) -> None:
        """Put newly ranked schemes ahead of the older ones. An infinite score is a failure."""
        scores = dict(ranked)
        for scheme, score in self.entries.get(signature, Entry(0, "", {})).scores.items():
            scores.setdefault(scheme, score)
        kept: dict[Scheme, float] = {}
        for scheme, score in scores.items():
            distinct = all(distance(scheme, better) >= MIN_DISTANCE for better in kept)
            if math.isfinite(score) and distinct and len(kept) < MOST_SCHEMES:
                kept[scheme] = score
        self.entries[signature] = Entry(size, context, kept)

    def save(self, path: Path) -> None:
        """Write the cache atomically."""
        patterns = []
        for signature, entry in self.entries.items():
            schemes = [_Scored(format_scheme(x), float(score)) for x, score in entry.scores.items()]
            patterns.append(_CachedPattern(signature, entry.size, entry.context, schemes))
        _write(path, _CACHE, _CacheFile(self.objective, patterns))

    @classmethod
    def given(cls, options: AutotuneOptions) -> "PatternCache":
        """The cache that the options name, or an empty one."""
        path = options.pattern_cache
        return cls(options.objective) if path is None else cls.load(Path(path), options.objective)

    @classmethod
    def load(cls, path: Path, objective: str) -> "PatternCache":
        """Read a cache. Raises FormatError for a damaged one, or another objective's."""
        cache = _read(path, _CACHE, _CacheFile, _cache)
        if cache.objective != objective:
            raise FormatError(
                f"The pattern cache {path} is for the {cache.objective} objective, "
                f"not {objective}.",
                "It was left as it is. Name another file.",
            )
        return cache


def _cache(document: _CacheFile) -> PatternCache:
    cache = PatternCache(document.objective)
    for each in document.patterns:
        scores = {parse_scheme(scored.points): scored.score for scored in each.schemes}
        cache.entries[each.signature] = Entry(each.size, each.context, scores)
    return cache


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
        state = _read(path, _STATE, _StateFile, lambda document: _state(path, document))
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
        document = _StateFile(self.configuration, self.baseline, patterns, current)
        _write(self.path, _STATE, document)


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


class _StateFile(msgspec.Struct):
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


def _state(path: Path, document: _StateFile) -> State:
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
