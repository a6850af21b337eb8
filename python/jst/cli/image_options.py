"""The flags that say how images become samples, for every command that reads DATA."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer


def _flag(name: str, kind: Any, text: str, metavar: str | None = None) -> inspect.Parameter:
    option = typer.Option(
        f"--{name.replace('_', '-')}", metavar=metavar, help=text, rich_help_panel="Images"
    )
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=None, annotation=Annotated[kind | None, option])


PARAMETERS = [
    _flag("mean", str, "Subtracted from each pixel: one value, or one per channel.", "R,G,B"),
    _flag("std", str, "Each pixel is then divided by this.", "R,G,B"),
    _flag("pixel_max", float, "White, before --mean: 1 for a float input, else 255."),
    _flag("layout", Literal["nchw", "nhwc"], "The input's order of axes, if its shape fits both."),
    _flag("bgr", bool, "The model takes blue first."),
]


def fold_into_data(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments without these flags, which its `data` now carries."""
    rest = dict(arguments)
    flags = {each.name: rest.pop(each.name, None) for each in PARAMETERS}
    given = {name: value for name, value in flags.items() if value is not None}
    if not given:
        return rest
    if rest["data"] is None:
        raise typer.BadParameter("the options for images need images to read.")
    from jst.data.samples import Images

    given |= {name: _numbers(name, given[name]) for name in ("mean", "std") if name in given}
    return {**rest, "data": Images(rest["data"], **given)}


def _numbers(name: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise typer.BadParameter(f"--{name} takes numbers, such as 0.485,0.456,0.406.") from None
