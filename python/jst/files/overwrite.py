"""Refusing an output path before the work begins, if writing there would harm an input."""

import json
import logging
import os
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from jst.errors import JstError
from jst.files.paths import StrPath, is_stream, real_path
from jst.files.secrets import stored_format

_NEVER_SAMPLES = (".onnx", ".onnx_data", ".html", ".wtns", ".salt", ".partial")
"""What jst writes and never takes for data, so that it may do so again in a folder of inputs."""
_CIRCUIT_PARTS = {"circuit.json", "contents.json", "system.bin", "keys", "keys.partial"}
"""The names in a circuit folder that its contents.json does not list."""


def refuse_overwrite(output: StrPath, *inputs: object) -> None:
    """Raise if `output` is one of `inputs`, a file of an input folder, or a part of any circuit.

    Links and other spellings of a path count as that path. Inputs that are not paths are ignored.
    """
    refuse_overwrites([output], inputs)


def refuse_overwrites(outputs: Iterable[StrPath | None], inputs: Iterable[object]) -> None:
    """As `refuse_overwrite`, for several outputs, which must not be one file either."""
    sources = [Path(each) for each in inputs if isinstance(each, str | os.PathLike)]
    taken = {_identity(path): path for source in sources for path in _with_samples(source)}
    folders = {_identity(source) for source in sources if source.is_dir()}
    for output in (Path(each) for each in outputs if each is not None):
        identity = _identity(output)
        if is_stream(output) and not output.is_file():
            continue
        if identity in taken:
            raise JstError(
                f"Writing {output} would overwrite {taken[identity]}.", "Choose another path."
            )
        if circuit := _circuit_of(output):
            raise JstError(
                f"Writing {output} would overwrite a part of the circuit in {circuit}.",
                "Choose another path.",
            )
        if output.suffix.lower() in (".json", ".npz") and _identity(output.parent) in folders:
            logging.getLogger(__name__).warning(
                f"{output} is in the folder of inputs, where a later run would take it for one."
            )
        taken[identity] = output


def same_file(first: StrPath, second: StrPath) -> bool:
    """Whether two paths name one file."""
    return _identity(Path(first)) == _identity(Path(second))


def _identity(path: Path) -> Hashable:
    """Equal for two names of one file, be it there already or not."""
    real = real_path(path)
    with suppress(OSError):
        if (status := real.stat()).st_ino:
            return status.st_dev, status.st_ino
    return str(real).casefold() if sys.platform in ("darwin", "win32") else str(real)


def _with_samples(source: Path) -> Iterator[Path]:
    """A path, and if it is a folder the files in it, with those of ONNX test sets."""
    yield source
    if source.is_dir():
        for path in (*source.glob("*"), *source.glob("*/*.pb")):
            if path.suffix.lower() not in _NEVER_SAMPLES and not path.is_dir():
                yield path


def _circuit_of(output: Path) -> Path | None:
    """The circuit or verifier folder in which `output` is, or is within, one of jst's own parts."""
    for path in (real_path(output), real_path(output.parent) / output.name):
        for folder in path.parents:
            with suppress(OSError):
                if stored_format(folder / "circuit.json") != "circuit":
                    continue
                parts = set(map(_identity, _parts(folder)))
                if any(_identity(each) in parts for each in (path, *path.parents)):
                    return folder
    return None


def _parts(circuit: Path) -> list[Path]:
    names = set(_CIRCUIT_PARTS)
    with suppress(OSError, ValueError, LookupError, TypeError):
        names.update(json.loads((circuit / "contents.json").read_bytes())["checksums"])
    slices = [path for path in circuit.glob("slices/*") if path.name.isdecimal()]
    return [*(circuit / name for name in names), *slices]
