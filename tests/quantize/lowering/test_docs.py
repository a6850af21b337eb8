"""docs/operators.md comes from the registry. Run this file as a script to write it again."""

from collections import defaultdict
from pathlib import Path

from jst.graph.passes.contrib import EXPANSIONS
from jst.quantize.lowering import supported_operators
from jst.quantize.lowering.registry import EXPANDED, LOWERINGS

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"
START, END = "<!-- generated: start -->\n", "<!-- generated: end -->\n"


def row(*cells):
    return f"| {' | '.join(cells)} |\n"


def tables():
    families, limits = defaultdict(list), defaultdict(list)
    for name, lowering in sorted(LOWERINGS.items()):
        families[lowering.family].append(name)
        constants = ", ".join(f"`{parameter}`" for parameter in lowering.parameters.values())
        if constants or lowering.note:
            limits[constants, lowering.note].append(name)
    families["Replaced before lowering"] = sorted(EXPANDED)
    families["ONNX Runtime's own (com.microsoft)"] = sorted(EXPANSIONS)
    for name, note in EXPANDED.items():
        limits["", note].append(name)
    return "".join(
        [
            row("Family", "Operators") + row("---", "---"),
            *(row(family, ", ".join(names)) for family, names in sorted(families.items())),
            "\n" + row("Operator", "Inputs that must be constant", "Notes") + row(*["---"] * 3),
            *sorted(row(", ".join(names), *limit) for limit, names in limits.items()),
        ]
    )


def current_page():
    text = PAGE.read_text("utf-8")
    return text[: text.index(START)] + START + tables() + text[text.index(END) :]


def test_the_page_is_current():
    assert PAGE.read_text("utf-8") == current_page(), f"run: python {__file__}"
    assert all(
        f" {name}," in tables() or f" {name} |" in tables() for name in supported_operators()
    )


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
