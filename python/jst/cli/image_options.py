"""The flags that say how images become samples, for every command that reads DATA."""

from typing import Annotated, Any, Literal

import typer


def _flag(text: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Images")


_Layout = Literal["nchw", "nhwc"] | None
_BGR = typer.Option("--bgr", help="The model takes blue first.", rich_help_panel="Images")


def flags(
    mean: Annotated[
        str | None, _flag("Subtracted from each pixel: one value, or one a channel.", "R,G,B")
    ] = None,
    std: Annotated[str | None, _flag("Each pixel is then divided by this.", "R,G,B")] = None,
    pixel_max: Annotated[
        float | None, _flag("White, before --mean: 1 for a float input, else 255.")
    ] = None,
    layout: Annotated[_Layout, _flag("The input's order of axes, if its shape fits both.")] = None,
    bgr: Annotated[bool | None, _BGR] = None,
) -> dict[str, Any]:
    """Those that were given, as arguments of `Images`."""
    values = {"mean": mean, "std": std, "pixel_max": pixel_max, "layout": layout, "bgr": bgr}
    return {name: value for name, value in values.items() if value is not None}


def as_images(data: Any, given: dict[str, Any]) -> Any:
    """`data`, to be read as the `given` flags say."""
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
