"""All that the first release offered is still offered. Never edit surface.json to pass."""

import json
from pathlib import Path

import pytest

from tests.release import surface

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text("utf-8"))


def broken_calls(old, new):
    """Why a call that fitted the `old` parameters may not fit the `new`, or may mean another."""
    positions = [name for name, kind, _ in new if kind.startswith("POSITIONAL")]
    now = {name: (kind, default) for name, kind, default in new}
    for index, (name, kind, default) in enumerate(old):
        if name not in now:
            yield f"{name} is gone"
        elif kind.startswith("POSITIONAL") and positions[index : index + 1] != [name]:
            yield f"{name} has moved"
        elif now[name][0] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is passed in another way"
        elif default not in (None, now[name][1]):
            yield f"{name} has another default"
    for name in now.keys() - {name for name, _, _ in old}:
        if now[name][1] is None and not now[name][0].startswith("VAR"):
            yield f"{name} is new, and has no default"


def test_python_names_arguments_and_fields():
    now, losses = surface.python_names(), []
    for name, old in RELEASED["python"].items():
        new = now.get(name, {})
        lost = list(broken_calls(old.get("parameters", []), new.get("parameters", [])))
        for part in ("members", "bases"):
            lost += [f"{x} is gone" for x in old.get(part, []) if x not in new.get(part, [])]
        losses += [f"{name}: {loss}" for loss in (lost if new else ["it is gone"])]
    assert losses == []


def test_commands_and_flags():
    now, losses = surface.commands(), []
    for command, flags in RELEASED["commands"].items():
        for flag, old in flags.items():
            new = now[command].get(flag)
            kept = (
                new is not None
                and new["required"] <= old["required"]
                and new["takes a value"] == old["takes a value"]
                and old["default"] in ("None", new["default"])
                and (not new["choices"] or set(new["choices"]) >= set(old["choices"] or [None]))
            )
            losses += [] if kept else [f"{command} {flag}: was {old}, is {new}"]
        required = {flag for flag, new in now[command].items() if new["required"]}
        losses += [f"{command} now needs {flag}" for flag in required - flags.keys()]
    assert losses == []


def test_json_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    now = surface.json_keys()
    lost = {line: sorted({*keys} - {*now[line]}) for line, keys in RELEASED["json"].items()}
    assert {line: keys for line, keys in lost.items() if keys} == {}


@pytest.mark.parametrize(
    "changed",
    [
        lambda a, *, c=2: 0,
        lambda b, a=1, *, c=2: 0,
        lambda a, new=0, b=1, *, c=2: 0,
        lambda a, /, b=1, *, c=2: 0,
        lambda a, *, b=1, c=2: 0,
        lambda a, b=1, *, c=3: 0,
        lambda a, b=1, *, c=2, new: 0,
    ],
)
def test_the_guard_notices_a_break(changed):
    old = surface.parameters(lambda a, b=1, *, c=2: 0)
    assert list(broken_calls(old, surface.parameters(changed)))
    assert not list(broken_calls(old, surface.parameters(lambda a=0, b=1, c=2, new=3: 0)))
