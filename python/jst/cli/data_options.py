"""The flags that say how tables and images become samples, for every command that reads DATA."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

import jst


def _table(text: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Tables")


def _image(text: str, metavar: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Images")


_BGR = typer.Option("--bgr", help="The model takes blue first.", rich_help_panel="Images")


def table_flags(
    encoding: Annotated[str | None, _table("A legacy code page, such as cp1252.", "NAME")] = None,
    separator: Annotated[str | None, _table("What lies between cells, or tab.", "CHAR")] = None,
    decimal: Annotated[Literal[".", ","] | None, _table("The decimal mark.")] = None,
    sheet: Annotated[str | None, _table("The workbook's sheet.", "NAME")] = None,
    header: Annotated[int | None, _table("The line of the columns' names, or 0.", "LINE")] = None,
    skip_lines: Annotated[str | None, _table("Lines that are no samples.", "N,N")] = None,
    keep_lines: Annotated[str | None, _table("Lines that are samples.", "N,N")] = None,
    columns: Annotated[
        str | None, _table("Those to read, in the model's order: names, or numbers.", "A,B")
    ] = None,
    dash: Annotated[Literal["zero", "missing"] | None, _table("What a lone dash is.")] = None,
    empty_word: Annotated[str | None, _table("The word for an empty cell.", "WORD")] = None,
    similar_words: Annotated[
        Literal["known", "unknown"] | None, _table("What Rent is, if the model knows rent.")
    ] = None,
) -> dict[str, Any]:
    """Those that were given, as arguments of `TableFile`."""
    return _given(
        encoding=encoding,
        separator="\t" if separator in ("tab", r"\t") else separator,
        decimal=decimal,
        sheet=sheet,
        header=header,
        skip_lines=_numbers("--skip-lines", skip_lines, int, "2,17"),
        keep_lines=_numbers("--keep-lines", keep_lines, int, "2,17"),
        columns=columns.split(",") if columns else None,
        dash=dash,
        empty_word=empty_word,
        similar_words=similar_words,
    )


def image_flags(
    mean: Annotated[
        str | None, _image("Subtracted from each pixel: one value, or one a channel.", "R,G,B")
    ] = None,
    std: Annotated[str | None, _image("Each pixel is then divided by this.", "R,G,B")] = None,
    pixel_max: Annotated[
        float | None, _image("White, before --mean: 1 for a float input, else 255.")
    ] = None,
    layout: Annotated[
        Literal["nchw", "nhwc"] | None, _image("The input's order of axes, if its shape fits both.")
    ] = None,
    bgr: Annotated[bool | None, _BGR] = None,
) -> dict[str, Any]:
    """Those that were given, as arguments of `Images`."""
    return _given(
        mean=_numbers("--mean", mean, float, "0.485,0.456,0.406"),
        std=_numbers("--std", std, float, "0.229,0.224,0.225"),
        pixel_max=pixel_max,
        layout=layout,
        bgr=bgr,
    )


def with_options(data: Any, table: dict[str, Any], images: dict[str, Any]) -> Any:
    """`data`, to be read as the flags that were given say."""
    if table and images:
        raise typer.BadParameter("give options for tables or for images, not both.")
    if not table and not images:
        return data
    if data is None:
        kind = "tables" if table else "images"
        raise typer.BadParameter(f"the options for {kind} need {kind} to read.")
    return jst.TableFile(data, **table) if table else jst.Images(data, **images)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _numbers(flag: str, text: str | None, kind: Callable[[str], Any], example: str) -> Any:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise typer.BadParameter(f"{flag} takes numbers, such as {example}.") from None
