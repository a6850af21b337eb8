"""The best schemes of each pattern, kept for the next model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from jst.autotune.documents import read_document, write_document
from jst.autotune.options import AutotuneOptions
from jst.autotune.scheme import Scheme, distance, format_scheme, parse_scheme
from jst.errors import FormatError

MIN_DISTANCE = 4
MOST_SCHEMES = 32

_KIND = "pattern cache"


@dataclass(frozen=True)
class Entry:
    """Schemes with their scores, best first, as found under the conditions in `context`."""

    size: int
    context: str
    scores: dict[Scheme, float]


class _Scored(msgspec.Struct):
    points: str
    score: float


class _Pattern(msgspec.Struct):
    signature: str
    size: int
    context: str
    schemes: list[_Scored]


class _Document(msgspec.Struct):
    objective: str
    patterns: list[_Pattern]


class PatternCache:
    """Entries by signature, for one objective."""

    def __init__(self, objective: str, entries: dict[str, Entry] | None = None) -> None:
        self.objective, self.entries = objective, entries or {}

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
            patterns.append(_Pattern(signature, entry.size, entry.context, schemes))
        write_document(path, _KIND, _Document(self.objective, patterns))

    @classmethod
    def given(cls, options: AutotuneOptions) -> "PatternCache":
        """The cache that the options name, or an empty one."""
        path = options.pattern_cache
        return cls(options.objective) if path is None else cls.load(Path(path), options.objective)

    @classmethod
    def load(cls, path: Path, objective: str) -> "PatternCache":
        """Read a cache. Raises FormatError for a damaged one, or another objective's."""
        cache = read_document(path, _KIND, _Document, _cache)
        if cache.objective != objective:
            raise FormatError(
                f"The pattern cache {path} is for the {cache.objective} objective, "
                f"not {objective}.",
                "It was left as it is. Name another file.",
            )
        return cache


def _cache(document: _Document) -> PatternCache:
    cache = PatternCache(document.objective)
    for each in document.patterns:
        scores = {parse_scheme(scored.points): scored.score for scored in each.schemes}
        cache.entries[each.signature] = Entry(each.size, each.context, scores)
    return cache
