"""The quantizer's flags, for every command that quantizes."""

from typing import Annotated, Any

import typer

from jst.cli.options import Flags
from jst.errors import JstError
from jst.quantize.options import GUARANTEED, QuantizeOptions

_DEFAULTS = QuantizeOptions()
_Texts = list[str] | None


def _flag(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Quantizing")


def quantize_options(
    tolerance: Annotated[
        float, _flag("E", "The error allowed, as a share of an output's peak.")
    ] = _DEFAULTS.tolerance,
    headroom: Annotated[
        str, _flag("N|guaranteed", "How far past the observed range a value may go.")
    ] = f"{_DEFAULTS.headroom:g}",
    scale_base: Annotated[int, _flag("B", "The base of the single scale.")] = _DEFAULTS.scale_base,
    scale_exponent: Annotated[
        int | None, _flag("N", "Use the single scale B^N (18 without data).")
    ] = None,
    input_range: Annotated[str | None, _flag("LO,HI", "The range of all inputs.")] = None,
    input_shape: Annotated[_Texts, _flag("NAME=1,3,224,224", "An input's shape.")] = None,
    cut_at: Annotated[_Texts, _flag("TENSOR", "End the model at this tensor.")] = None,
    no_rescale: Annotated[
        _Texts, _flag("NODE", "Leave this node's result at product scale.")
    ] = None,
    fix_input: Annotated[_Texts, _flag("NAME=VALUE", "Make this input a constant.")] = None,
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
            fix_inputs=_fixed_inputs(fix_input),
        )
    except JstError as error:
        raise typer.BadParameter(error.message) from error


Quantizing = Annotated[QuantizeOptions, Flags(quantize_options).option]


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


def _fixed_inputs(given: list[str] | None) -> dict[str, str]:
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
