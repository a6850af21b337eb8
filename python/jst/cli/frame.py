"""What all commands share: --json, --debug, progress, errors and exit codes."""

import logging
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from jst import progress
from jst.cli import data_options
from jst.cli.options import Flags
from jst.cli.output import Report, show
from jst.errors import JstError
from jst.files import descriptor_of


def _common_flags(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on failure.")] = False,
) -> tuple[bool, bool]:
    return as_json, debug


_COMMON = Flags(_common_flags)
_TABLES, _IMAGES = Flags(data_options.table_flags), Flags(data_options.image_flags)


class _PlainSwitches:
    def get_params(self, ctx: Any) -> list[Any]:
        """The parameters. typer would show <bool> after a switch, as if it took a value."""
        parameters: list[Any] = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if isinstance(parameter, TyperOption) and parameter.is_flag:
                parameter.metavar = ""
        return parameters


class Group(_PlainSwitches, TyperGroup):
    """Several commands under one name."""


class Command(_PlainSwitches, TyperCommand):
    """Runs a function that returns a Report. One with `data` gets the flags that read it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        own, self.params = self.params, []
        self._groups = {x.name: x.default for x in own if isinstance(x.default, Flags)}
        self._has_data = any(each.name == "data" for each in own)
        for each in own:
            self.params += each.default.parameters if isinstance(each.default, Flags) else [each]
        if self._has_data:
            self.params += _TABLES.parameters + _IMAGES.parameters
        self.params += _COMMON.parameters

    def invoke(self, ctx: Any) -> None:
        """Run the function, and show its report or its failure."""
        as_json, debug = _COMMON(ctx.params)
        with _reporting():
            try:
                if self._has_data:
                    given = _TABLES(ctx.params), _IMAGES(ctx.params)
                    ctx.params["data"] = data_options.with_options(ctx.params["data"], *given)
                for name, group in self._groups.items():
                    ctx.params[name] = group(ctx.params)
                report = super().invoke(ctx)
            except KeyboardInterrupt:
                print("Interrupted.", file=sys.stderr)
                raise typer.Exit(130) from None
            except Exception as error:
                usage = isinstance(error, typer.BadParameter | typer.Exit)
                if usage or debug or ctx.find_root().obj:
                    raise
                report = Report({}, failure=_explain(error))
        piped = not as_json and any(map(_is_stdout, ctx.params.values()))
        with redirect_stdout(sys.stderr if piped else sys.stdout):
            show(report, as_json=as_json)
        if report.failure:
            raise typer.Exit(1)


class CheckingCommand(Command):
    """A command that vouches for all that it is given, so no value may replace an earlier one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a flag that is given twice, unless it is repeatable."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for each, count in Counter(given).items():
            if count > 1 and isinstance(each, TyperOption) and not (each.multiple or each.is_flag):
                raise typer.BadParameter("give it once: only one would be checked.", ctx, each)
        return super().parse_args(ctx, args)


def _is_stdout(value: object) -> bool:
    return isinstance(value, Path) and descriptor_of(value) == 1


def _explain(error: Exception) -> str:
    if isinstance(error, JstError):
        return error.details
    if isinstance(error, MemoryError):
        return "The machine ran out of memory.\nFree some, or use a smaller model or input."
    if isinstance(error, OSError):
        return f"{error.filename or 'The system refused'}: {error.strerror or error}."
    return (
        f"Unexpected {type(error).__name__}: {error}\n"
        "This is a fault in jst. Run again with --debug, and report the traceback."
    )


@contextmanager
def _reporting() -> Iterator[None]:
    """Send progress and warnings to stderr, and let SIGTERM clean up as Ctrl-C does."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logging.getLogger("jst").addHandler(handler)
    progress.show()
    in_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if in_main else None
    try:
        yield
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)
        progress.show(False)
        logging.getLogger("jst").removeHandler(handler)
