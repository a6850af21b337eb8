"""The flags that say how images become samples, for every command that reads DATA."""

from typing import Annotated, Any, Literal

import typer


def _flag(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Images")


_Mean = Annotated[
    str | None,
    _flag("--mean", "Subtracted from each pixel: one value, or one a channel.", "R,G,B"),
]
_Std = Annotated[str | None, _flag("--std", "Each pixel is then divided by this.", "R,G,B")]
_PixelMax = Annotated[
    float | None, _flag("--pixel-max", "White, before --mean: 1 for a float input, else 255.")
]
_Layout = Annotated[
    Literal["nchw", "nhwc"] | None,
    _flag("--layout", "The input's order of axes, if its shape fits both."),
]
_Bgr = Annotated[bool | None, _flag("--bgr", "The model takes blue first.")]


def flags(
    mean: _Mean = None,
    std: _Std = None,
    pixel_max: _PixelMax = None,
    layout: _Layout = None,
    bgr: _Bgr = None,
) -> None:
    """Declares the flags. Each is named after its argument of `Images`."""


def as_images(data: Any, values: dict[str, Any]) -> Any:
    """`data`, to be read as the values of these flags say."""
    given = {name: value for name, value in values.items() if value is not None}
    if not given:
        return data
    if data is None:
        raise typer.BadParameter("the options for images need images to read.")
    from jst.data.samples import Images

    given |= {name: _numbers(name, given[name]) for name in ("mean", "std") if name in given}
    return Images(data, **given)


def _numbers(name: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise typer.BadParameter(f"--{name} takes numbers, such as 0.485,0.456,0.406.") from None
