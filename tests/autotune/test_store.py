import math

import pytest

from jst.autotune.objective import FAILED, Measurement, Point, Trial, distance
from jst.autotune.store import PatternCache, Record, State
from jst.errors import FormatError

CACHE_VERSION_1 = """\
format: jst-pattern-cache
version: 1
objective: latency
patterns:
- signature: Relu()
  size: 1
  context: int8
  schemes:
  - {points: 'input:0:0 output:0:0', score: 1.5}
"""


def scheme(*positions):
    return frozenset(Point("input", position, 0) for position in positions)


def test_distance_counts_the_points_not_shared():
    assert scheme(1, 2) == scheme(2, 1)
    assert distance(scheme(1, 2, 3), scheme(3, 4)) == 3


def test_the_cache_drops_failures_and_near_copies_and_keeps_32():
    cache = PatternCache("latency")
    ranked = [(scheme(0), 1.0), (scheme(1, 2), 2.0), (scheme(1, 2, 3), 3.0)]
    cache.add("a", 1, "", [*ranked, (scheme(*range(10, 20)), math.inf)])
    assert cache.schemes("a") == [scheme(0), scheme(1, 2, 3)]
    cache.add("a", 1, "", [(scheme(2 * i + 50, 2 * i + 51, -i - 1), i) for i in range(40)])
    assert len(cache.schemes("a")) == 32 and cache.schemes("a")[0] == scheme(50, 51, -1)


def test_the_first_cache_format_opens_and_is_still_written(tmp_path):
    (tmp_path / "old.yaml").write_text(CACHE_VERSION_1)
    cache = PatternCache.load(tmp_path / "old.yaml", "latency")
    assert cache.schemes("Relu()") == [{Point("input", 0, 0), Point("output", 0, 0)}]
    cache.save(tmp_path / "new.yaml")
    assert (tmp_path / "new.yaml").read_text() == CACHE_VERSION_1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (CACHE_VERSION_1, "", "not a jst pattern cache"),
        (CACHE_VERSION_1, "\0{[", "damaged"),
        (CACHE_VERSION_1, "[" * 5000, "damaged"),
        ("version: 1", "version: 2", "Upgrade"),
        ("latency", "constraints", "for the constraints objective"),
        ("size: 1", "size: one", "Expected `int`.*size"),
        ("  context: int8\n", "", "missing.*`context`"),
        ("input:0:0", "input:0", "damaged"),
        ("1.5", ".nan", "NaN"),
        ("size: 1", "size: &a 1\n  again: *a", "alias"),
        ("int8", "!!python/name:int ''", "damaged"),
    ],
    ids=range(11),
)
def test_a_bad_cache_is_refused_and_left(tmp_path, old, new, message):
    path, text = tmp_path / "cache.yaml", CACHE_VERSION_1.replace(old, new)
    path.write_text(text)
    with pytest.raises(FormatError, match=message):
        PatternCache.load(path, "latency")
    assert path.read_text() == text


@pytest.fixture
def state(tmp_path):
    state = State.open(tmp_path / "state.yaml", {"model": "0123", "device": "cpu"})
    state.baseline = Measurement(100, 1e-7, 0.1 + 0.2, 0.99)
    trials = [
        Trial(**vars(state.baseline), points="input:1:0", identity="1e5", timestamp="2030-01-01"),
        Trial(**vars(FAILED), points="", identity="b", timestamp=""),
    ]
    state.records["done"] = Record("done", True, "input:1:0", trials)
    state.records["open"] = Record("open", False, None, trials[1:])
    state.save()
    return state


def test_a_state_comes_back_exactly(state):
    assert State.open(state.path, state.configuration) == state
    assert state.path.read_text().endswith("current: open\n")


@pytest.mark.parametrize("key", ["model", "device"])
def test_another_searchs_state_is_refused(state, key):
    with pytest.raises(FormatError, match=f"another {key}"):
        State.open(state.path, state.configuration | {key: "other"})


def test_another_backends_state_names_the_flag_that_resumes_it(tmp_path):
    State.open(tmp_path / "state.yaml", {"backend": "gnark"}).save()
    with pytest.raises(FormatError, match="groth16, not transparent") as refusal:
        State.open(tmp_path / "state.yaml", {"backend": "transparent"})
    assert "--backend groth16" in refusal.value.remedy and "gnark" not in str(refusal.value)


@pytest.mark.parametrize("damage", ["points: 'input:1'", "points: 'input:2:0'"])
def test_a_state_with_bad_points_or_an_untried_winner_is_refused(state, damage):
    state.path.write_text(state.path.read_text().replace("points: 'input:1:0'", damage))
    with pytest.raises(FormatError, match="damaged"):
        State.open(state.path, state.configuration)


def test_a_state_cut_short_is_refused(state):
    lines = state.path.read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        state.path.write_text("".join(lines[:count]))
        with pytest.raises(FormatError):
            State.open(state.path, state.configuration)
