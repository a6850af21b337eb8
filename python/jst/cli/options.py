"""Parameters that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from jst.backends import BACKENDS, DEFAULT
from jst.cli.flags import Flags

ModelArgument = Annotated[
    Path | None, typer.Argument(metavar="MODEL", help="An ONNX model.", show_default=False)
]
ModelOption = Annotated[Path | None, typer.Option("-m", "--model-path", help="The same as MODEL.")]
CircuitPath = Annotated[Path, typer.Option("-c", "--circuit-path", help="The circuit folder.")]

_INPUT = typer.Option("-i", "--input-path", help="Samples: a file, or a folder of files.")
InputPath = Annotated[Path, _INPUT]
OptionalInputPath = Annotated[Path | None, _INPUT]
OutputsPath = Annotated[
    Path | None, typer.Option("-o", "--output-path", help="The outputs, as .json or .npz.")
]
ModelOutputPath = Annotated[
    Path | None, typer.Option("-o", "--output-path", help="Where to write the new model.")
]
SampleIndex = Annotated[
    int | None, typer.Option("--sample", metavar="K", help="Which sample of several, from 0.")
]
CalibrationData = Annotated[
    Path | None, typer.Option("-d", "--calibration-data", help="Typical inputs.")
]


def compile_command(model: Path, counter: str) -> list[object]:
    """The command that compiles a model for the backend whose constraints were counted."""
    if counter == "r1cs":
        counter = next(backend.name for backend in BACKENDS if backend.exports_r1cs)
    flag = [] if counter == DEFAULT.name else ["--backend", counter]
    return ["compile", model, "-c", "circuit", *flag]


def model_path(argument: ModelArgument = None, option: ModelOption = None) -> Path:
    """The model, given either way."""
    path = argument or option
    if path is None or (argument and option):
        raise typer.BadParameter("give the model once, as MODEL or with -m.")
    return path


Model = Annotated[Path, Flags(model_path).option]
