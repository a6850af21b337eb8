"""Reading an expression. Its text is matched against this grammar, and never evaluated.

    EXPR  = "argmax(" T ")" | T (">=" | ">" | "<=" | "<") DECIMAL | T
    T     = NAME { "[" ENTRY { "," ENTRY } "]" }
    ENTRY = INTEGER | [INTEGER] ":" [INTEGER] [":" [INTEGER]] | "..." | "None" | "[" INTEGERS "]"

NAME is an output's name as it stands, whatever its characters, or in JSON's double quotes.
"""

import json
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from types import EllipsisType

import numpy as np

from jst.circuit.facts.meaning import ArgMax, Comparison, Fact, Itself, Part
from jst.errors import JstError
from jst.int64.graph import Port
from jst.tensors import Ints

_INTEGER = r"[+-]?[0-9]{1,18}"
_DECIMAL = r"[+-]?(?:[0-9]{1,400}(?:\.[0-9]{0,400})?|\.[0-9]{1,400})(?:[eE][+-]?[0-9]{1,3})?"
# No entry starts or ends with a space. A space that two parts could each match would double the
# time that it takes to refuse a mistyped index.
_SLICE = rf"(?:{_INTEGER} *)?:(?: *{_INTEGER})?(?: *:(?: *{_INTEGER})?)?"
_LIST = rf"\[ *{_INTEGER}(?: *, *{_INTEGER})* *\]"
_ENTRY = rf"(?:{_LIST}|{_SLICE}|{_INTEGER}|\.\.\.|None)"
_INDEX = rf"\[ *{_ENTRY}(?: *, *{_ENTRY})*(?: *,)? *\]"
_FORMS = "Write argmax(T), T >= C, T > C, T <= C, T < C or T, where C is a decimal number"


def parse(text: str, outputs: Sequence[Port]) -> Fact:
    """The fact that `text` states about one of `outputs`."""
    text = text.strip()
    readings = [(port, match) for port in outputs for match in _matches(text, port.spec.name)]
    if len(readings) != 1:
        raise _unreadable(text, [port for port, _ in readings], outputs)
    port, match = readings[0]
    part, found = Part(port, _positions(text, port, match["indices"])), match.groupdict()
    if not found.get("argmax") and not found.get("relation"):
        return Itself(text, part)
    if port.encoding.words or port.encoding.ordinal:
        raise _refusal(
            text,
            f"'{port.spec.name}' holds labels, which have no order",
            "Reveal that output itself, or a fact about the scores.",
        )
    if found.get("relation"):
        return Comparison(text, part, found["relation"], Fraction(found["threshold"]))
    if not part.positions.shape:
        raise _refusal(text, "a single value has no last axis", "Give one index fewer.")
    return ArgMax(text, part)


def _matches(text: str, name: str) -> Iterator[re.Match[str]]:
    spellings = "|".join(map(re.escape, (name, _quoted(name), json.dumps(name))))
    part = rf"(?:{spellings})(?P<indices>(?: *{_INDEX})*)"
    forms = (
        rf"(?P<argmax>argmax) *\( *{part} *\)",
        rf"{part}(?: *(?P<relation>[<>]=?) *(?P<threshold>{_DECIMAL}))?",
    )
    return (match for form in forms if (match := re.fullmatch(form, text)))


def _positions(text: str, port: Port, indices: str) -> Ints:
    positions = np.arange(port.tensor.size).reshape(port.tensor.shape)
    remedy = f"'{port.spec.name}' has the shape {list(port.tensor.shape)}."
    try:
        for index in re.findall(_INDEX, indices):
            entries = re.findall(_ENTRY, index[1:-1])
            positions = np.asarray(positions[tuple(map(_entry, entries))])
    except (IndexError, ValueError) as error:
        raise _refusal(text, str(error).strip(), remedy) from error
    if not positions.size:
        raise _refusal(text, "it selects no value", remedy)
    return positions


def _entry(text: str) -> int | slice | list[int] | EllipsisType | None:
    text = text.replace(" ", "")
    if text.startswith("["):
        return [int(each) for each in text[1:-1].split(",")]
    if ":" in text:
        return slice(*(int(each) if each else None for each in text.split(":")))
    return ... if text == "..." else None if text == "None" else int(text)


def _unreadable(text: str, meant: Sequence[Port], outputs: Sequence[Port]) -> JstError:
    if meant:
        names = " or ".join(_quoted(port.spec.name) for port in meant)
        return _refusal(text, f"it could be about {names}", "Put the name in double quotes.")
    named = any(re.search(rf"(?<!\w){re.escape(port.spec.name)}(?!\w)", text) for port in outputs)
    shapes = ", ".join(f"{port.spec.name} (shape {list(port.tensor.shape)})" for port in outputs)
    return _refusal(
        text,
        "it has none of the allowed forms" if named else "it names no output of the model",
        f"{_FORMS} and T is an output, or a part of it such as T[0,-1]. Outputs: {shapes}.",
    )


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _refusal(text: str, cause: str, remedy: str) -> JstError:
    return JstError(f"Cannot reveal {text!r}: {cause}.", remedy)
