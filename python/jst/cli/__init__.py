"""The `jst` command. Command modules import the API only when they run, so help is instant."""

import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from jst import __version__
from jst.cli import autocast, autotune, ceremony, compare, quantize, regions, surgery
from jst.cli.deploy import calldata, commit, confirm, export
from jst.cli.explore import check, demo, inspect, run
from jst.cli.frame import CheckingCommand, Command, Group
from jst.cli.output import Report
from jst.cli.proofs import compile_, prove, setup, verify, witness

_DEPLOY = "Deploying"
_PANELS: dict[str, list[Callable[..., Report]]] = {
    "From a model to a proof, in order": [
        *(demo, check, quantize.quantize, run, compare.compare),
        *(compile_, witness, setup, prove, verify),
    ],
    _DEPLOY: [commit, export, confirm, calldata],
    "Tools": [inspect, regions.regions, autotune.autotune, surgery.surgery, autocast.autocast],
}

app = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _panel, _functions in _PANELS.items():
    for _function in _functions:
        _kind = CheckingCommand if _function is verify else Command
        app.command(_function.__name__.rstrip("_"), cls=_kind, rich_help_panel=_panel)(_function)
app.add_typer(ceremony.app, name="ceremony", rich_help_panel=_DEPLOY)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jst {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    debug: Annotated[bool, typer.Option("--debug", hidden=True)] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Prove that an output came from an ONNX model, without showing the input."""
    context.obj = debug


def main() -> None:
    """Run the command line."""
    # Looking for cycles among freshly imported modules, and again at exit, takes a tenth of a
    # small proof's time.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows may have no Unicode.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="jst")
    finally:
        gc.freeze()
