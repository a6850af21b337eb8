"""The `jst` command. Command modules import the API only when they run, so help is instant."""

from typing import Annotated

import typer

from jst.cli import (
    autocast,
    autotune,
    ceremony,
    check,
    commit,
    compare,
    compile,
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
from jst.cli.frame import Command, register

_ROAD, _TOOLS = "From a model to a proof, in order", "Tools"
_DEPLOY = "Deploying"

_COMMANDS: list[tuple[str, str, Command]] = [
    (_ROAD, "demo", demo.demo),
    (_ROAD, "check", check.check),
    (_ROAD, "quantize", quantize.quantize),
    (_ROAD, "run", run.run),
    (_ROAD, "compare", compare.compare),
    (_ROAD, "compile", compile.compile_),
    (_ROAD, "witness", witness.witness),
    (_ROAD, "setup", setup.setup),
    (_ROAD, "prove", prove.prove),
    (_ROAD, "verify", verify.verify),
    (_DEPLOY, "commit", commit.commit),
    (_DEPLOY, "export", export.export),
    (_DEPLOY, "calldata", export.calldata),
    (_TOOLS, "inspect", inspect.inspect),
    (_TOOLS, "regions", regions.regions),
    (_TOOLS, "autotune", autotune.autotune),
    (_TOOLS, "surgery", surgery.surgery),
    (_TOOLS, "autocast", autocast.autocast),
]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _panel, _name, _function in _COMMANDS:
    register(app, _name, _function, _panel)
app.add_typer(ceremony.app, name="ceremony", rich_help_panel=_DEPLOY)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"jst {version('jst-zk')}")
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
    app(prog_name="jst")
