"""The `jst` command. Command modules import the API only when they run, so help is instant."""

import gc
import io
import sys
from typing import Annotated

import typer

from jst import __version__
from jst.cli import (
    autocast,
    autotune,
    ceremony,
    check,
    commit,
    compare,
    compile,
    confirm,
    demo,
    export,
    inspect,
    prove,
    quantize,
    regions,
    run,
    setup,
    surgery,
    verify,
    witness,
)
from jst.cli.frame import CheckingCommand, Command, Group

_ROAD, _TOOLS = "From a model to a proof, in order", "Tools"
_DEPLOY = "Deploying"

app = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo", cls=Command, rich_help_panel=_ROAD)(demo.demo)
app.command("check", cls=Command, rich_help_panel=_ROAD)(check.check)
app.command("quantize", cls=Command, rich_help_panel=_ROAD)(quantize.quantize)
app.command("run", cls=Command, rich_help_panel=_ROAD)(run.run)
app.command("compare", cls=Command, rich_help_panel=_ROAD)(compare.compare)
app.command("compile", cls=Command, rich_help_panel=_ROAD)(compile.compile_)
app.command("witness", cls=Command, rich_help_panel=_ROAD)(witness.witness)
app.command("setup", cls=Command, rich_help_panel=_ROAD)(setup.setup)
app.command("prove", cls=Command, rich_help_panel=_ROAD)(prove.prove)
app.command("verify", cls=CheckingCommand, rich_help_panel=_ROAD)(verify.verify)
app.command("commit", cls=Command, rich_help_panel=_DEPLOY)(commit.commit)
app.command("export", cls=Command, rich_help_panel=_DEPLOY)(export.export)
app.command("confirm", cls=Command, rich_help_panel=_DEPLOY)(confirm.confirm)
app.command("calldata", cls=Command, rich_help_panel=_DEPLOY)(export.calldata)
app.command("inspect", cls=Command, rich_help_panel=_TOOLS)(inspect.inspect)
app.command("regions", cls=Command, rich_help_panel=_TOOLS)(regions.regions)
app.command("autotune", cls=Command, rich_help_panel=_TOOLS)(autotune.autotune)
app.command("surgery", cls=Command, rich_help_panel=_TOOLS)(surgery.surgery)
app.command("autocast", cls=Command, rich_help_panel=_TOOLS)(autocast.autocast)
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
