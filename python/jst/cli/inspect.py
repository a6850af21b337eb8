"""`jst inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

import jst
from jst.artifacts.wording import visible
from jst.cli.output import Report

_SHOWN = 16


def inspect(path: Annotated[Path, typer.Argument(help="A file or folder.")]) -> Report:
    """Describe a model, circuit folder, witness, proof or other file of jst."""
    facts = jst.inspect_file(path)
    lines = [
        f"{key.replace('_', ' ').capitalize()}: {visible(_text(fact))}"
        for key, fact in facts.items()
        if key != "warnings"
    ]
    lines += [f"Warning: {warning}" for warning in facts.get("warnings", ())]
    context = ["--context", "TEXT"] * bool(facts.get("binds_context") or facts.get("context"))
    circuit = ["-c", path]
    following: dict[str, list[object]] = {
        "float model": ["check", path],
        "int64 model": ["compile", path, "-c", "circuit"],
        "circuit folder": ["prove", *circuit, "-i", "INPUT", "-p", "proof.json", *context],
        "verifier folder": ["verify", *circuit, "-p", "PROOF", *context],
        "witness": ["prove", "-c", "CIRCUIT", "-w", path, "-p", "proof.json"],
        "proof": ["verify", "-c", "CIRCUIT", "-p", path, *context],
    }
    if facts["kind"] == "proof":
        lines.append("This is what the file claims. Nothing has been verified.")
    return Report(facts, lines, following.get(facts["kind"], ()))


def _text(fact: object) -> str:
    if isinstance(fact, Mapping):
        return ", ".join(f"{key} {value}" for key, value in fact.items())
    if isinstance(fact, list) and fact:
        return "; ".join(map(str, fact[:_SHOWN])) + "; ..." * (len(fact) > _SHOWN)
    return "none" if fact in (None, []) else str(fact)
