"""What all commands share: --json, --debug, progress, errors and exit codes."""

import inspect
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from jst import progress
from jst.cli import image_options
from jst.cli.output import Report, show
from jst.errors import JstError

Command = Callable[..., Report]

_COMMON = {
    "context": typer.Context,
    "as_json": Annotated[bool, typer.Option("--json", help="Print one JSON object.")],
    "debug": Annotated[bool, typer.Option("--debug", help="Show a traceback on failure.")],
}


def register(app: typer.Typer, name: str, function: Command, panel: str | None = None) -> None:
    """Add a command: a function with typer parameters that returns a Report."""

    def command(context: typer.Context, as_json: bool, debug: bool, **arguments: Any) -> None:
        with _reporting():
            try:
                report = function(**image_options.fold_into_data(arguments))
            except KeyboardInterrupt:
                print("Interrupted.", file=sys.stderr)
                raise typer.Exit(130) from None
            except Exception as error:
                if debug or context.find_root().obj or _is_usage_error(error):
                    raise
                report = Report({}, failure=_explain(error))
        show(report, as_json=as_json)
        if report.failure:
            raise typer.Exit(1)

    own = inspect.signature(function, eval_str=True).parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    common = [
        inspect.Parameter(key, keyword, default=False, annotation=annotation)
        for key, annotation in _COMMON.items()
    ]
    images = image_options.PARAMETERS if any(each.name == "data" for each in own) else []
    parameters = [*own, *images, *common]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(name, help=inspect.getdoc(function), rich_help_panel=panel)(command)


def _is_usage_error(error: Exception) -> bool:
    return isinstance(error, typer.BadParameter | typer.Exit)


def _explain(error: Exception) -> str:
    if isinstance(error, JstError):
        return str(error)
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
