"""The quantizer's flags, for every command that quantizes."""

from typing import Annotated

import typer

from jst.errors import JstError
from jst.quantize.options import GUARANTEED, QuantizeOptions

_PANEL = "Quantizing"


def _flag(name: str, metavar: str, text: str) -> typer.models.OptionInfo:
    info: typer.models.OptionInfo = typer.Option(
        name, metavar=metavar, help=text, rich_help_panel=_PANEL
    )
    return info


Tolerance = Annotated[
    float, _flag("--tolerance", "E", "The error allowed, as a share of an output's peak.")
]
Headroom = Annotated[
    str,
    _flag("--headroom", "N|guaranteed", "How far past the observed range a value may go."),
]
ScaleBase = Annotated[int, _flag("--scale-base", "B", "The base of the single scale.")]
ScaleExponent = Annotated[
    int | None, _flag("--scale-exponent", "N", "Use the single scale B^N (18 without data).")
]
InputRange = Annotated[str | None, _flag("--input-range", "LO,HI", "The range of all inputs.")]
InputShape = Annotated[
    list[str] | None, _flag("--input-shape", "NAME=1,3,224,224", "An input's shape.")
]
CutAt = Annotated[list[str] | None, _flag("--cut-at", "TENSOR", "End the model at this tensor.")]
FixInput = Annotated[
    list[str] | None, _flag("--fix-input", "NAME=VALUE", "Make this input a constant.")
]
NoRescale = Annotated[
    list[str] | None, _flag("--no-rescale", "NODE", "Leave this node's result at product scale.")
]

DEFAULTS = QuantizeOptions()
DEFAULT_HEADROOM = f"{DEFAULTS.headroom:g}"


def quantize_options(
    tolerance: float,
    headroom: str,
    scale_base: int,
    scale_exponent: int | None,
    input_range: str | None,
    input_shape: list[str] | None,
    cut_at: list[str] | None,
    no_rescale: list[str] | None,
    fix_input: list[str] | None,
) -> QuantizeOptions:
    """The flags' values as options. Anything wrong with them is a usage error."""
    try:
        return QuantizeOptions(
            tolerance=tolerance,
            headroom=GUARANTEED if headroom == GUARANTEED else _number(headroom, "--headroom"),
            scale_base=scale_base,
            scale_exponent=scale_exponent,
            input_range=None if input_range is None else _range(input_range),
            input_shapes=input_shapes(input_shape),
            cut_at=tuple(cut_at or ()),
            no_rescale=tuple(no_rescale or ()),
            fix_inputs=fixed_inputs(fix_input),
        )
    except JstError as error:
        raise typer.BadParameter(error.message) from error


def input_shapes(given: list[str] | None) -> dict[str, tuple[int, ...]]:
    """Parse each NAME=1,3,224,224."""
    shapes = {}
    for text in given or ():
        name, _, sizes = text.rpartition("=")
        parts = [part.strip() for part in sizes.split(",")]
        if not name or not all(part.isdecimal() and int(part) for part in parts):
            raise typer.BadParameter(f"--input-shape takes NAME=1,3,224,224, not '{text}'.")
        shapes[name] = tuple(map(int, parts))
    return shapes


def fixed_inputs(given: list[str] | None) -> dict[str, str]:
    """Parse each NAME=VALUE. What a value means depends on its input's type."""
    fixed: dict[str, str] = {}
    for text in given or ():
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise typer.BadParameter(f"--fix-input takes NAME=VALUE, not '{text}'.")
        if fixed.setdefault(name, value) != value:
            raise typer.BadParameter(f"--fix-input gives '{name}' two values.")
    return fixed


def _number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise typer.BadParameter(f"{flag} takes a number, not '{text}'.") from None


def _range(text: str) -> tuple[float, float]:
    low, comma, high = text.partition(",")
    if not comma:
        raise typer.BadParameter(f"--input-range takes LO,HI, not '{text}'.")
    return _number(low, "--input-range"), _number(high, "--input-range")
