"""Describes what jst offers. surface.json is what this printed under the first release."""

import dataclasses
import inspect
import json
import re
import shlex
import sys
import typing
from pathlib import Path

import numpy as np
import onnx.parser
import typer
from typer.testing import CliRunner

import jst
import jst_ops
from jst.cli import app

MODEL = """<ir_version: 8, opset_import: ["" : 17]> g (float[1,2] x) => (float[1,2] y)
<float[2,2] w = {0.5, -1.0, 1.0, 0.25}> { [dense] h = MatMul(x, w) [relu] y = Relu(h) }"""
HASHED = "--input-visibility hashed --output-visibility hashed --weight-visibility hashed"
SESSION = f"""\
demo
check m.onnx
check missing.onnx
quantize m.onnx -o coarse.onnx --scale-exponent 2 --input-range -3,3
quantize m.onnx -o tuned.onnx -d all.npy --autotune
quantize m.onnx -d all.npy
run m.int64.onnx -i x.npy
run m.int64.onnx -i all.npy -o all.json
compare m.onnx m.int64.onnx -d all.npy --labels labels.npy --html page.html
compile coarse.onnx -c c --backend groth16 --input-visibility public
witness -c c -i x.npy -w witness.json
ceremony start -c c -o 1.zip
ceremony contribute 1.zip -o 2.zip --name first
ceremony start --phase1 2.zip -c c --beacon {"11" * 16} -o 3.zip
ceremony contribute 3.zip -o 4.zip
ceremony finish 4.zip -c c --beacon {"22" * 16}
ceremony verify 4.zip -c c
setup -c c
prove -c c -w witness.json -p proof.json -o out.json
prove -c c -i x.npy --all -p proofs
verify -c c -p proof.json -i x.npy -o out.json
verify -c c -p witness.json
export -c c --format verifier -o v
calldata -c c -p proof.json
compile m.onnx -c h --backend groth16 -d all.npy {HASHED}
commit -c h -i x.npy --salt x.salt
commit -c h -i x.npy --salt x.salt --open
commit -c h --weights
prove -c h -i x.npy --salt x.salt -p hashed.json
verify -c h -p hashed.json --salt hashed.json.outputs.salt
inspect m.onnx
inspect m.int64.onnx
inspect c
inspect v
inspect witness.json
inspect proof.json
inspect x.salt
regions m.onnx -d all.npy
autotune m.onnx -d all.npy -o tuned --schemes-per-region 2
autocast m.onnx -d all.npy
surgery --list
surgery make-dla-compatible m.onnx"""
OUTPUT_FILES = ["out.json", "all.json"]

_BY_PART = ("layers", "fp32_nodes", "operators", "primitives")
"""Objects whose keys name the parts of a model, which may change."""
_PLAIN = str | int | float | bool | None | tuple | Path


def python_names():
    """Each public name: a function's parameters, or a class's bases, parameters and members."""
    found = {name: getattr(jst, name) for name in jst.__all__}
    found["jst_ops.session_options"] = jst_ops.session_options
    described = {name: {"parameters": parameters(each)} for name, each in found.items()}
    for name, owner in found.items():
        if not inspect.isclass(owner):
            continue
        described[name]["bases"] = [base.__name__ for base in owner.__mro__[1:-1]]
        described[name]["members"] = _members(owner)
        for key, method in inspect.getmembers(owner, inspect.isroutine):
            if key[0] != "_" and getattr(method, "__module__", None):
                described[f"{name}.{key}"] = {"parameters": parameters(method)}
        # A caller also reads the fields of a result's fields, as in result.estimate.key_bytes.
        for field in _fields(owner):
            for kind in _classes(field.type):
                described[f"{name}.{field.name}"] = {"members": [x.name for x in _fields(kind)]}
    return described


def commands(command=None, name="jst"):
    """Each command's parameters: an option under each of its flags, an argument by position."""
    command = command or typer.main.get_command(app)
    own = {}
    for parameter in command.params:
        positional = isinstance(parameter, typer.core.TyperArgument)
        flags = [f"argument {sum(key[0] != '-' for key in own)}"] if positional else parameter.opts
        choices = parameter.display_type(typer.Context(command)).strip("<>").split("|")
        for flag in [*flags, *parameter.secondary_opts]:
            own[flag] = {
                "required": parameter.required,
                "default": _shown(
                    _lone(parameter.default) if parameter.multiple else parameter.default
                ),
                "takes a value": not getattr(parameter, "is_flag", False),
                "choices": choices if len(choices) > 1 else [],
            }
    found = {name: own}
    for key, child in getattr(command, "commands", {}).items():
        found |= commands(child, f"{name} {key}")
    return found


def _lone(default):
    """A flag that has become repeatable keeps its default if that is its only value."""
    return default[0] if default and len(default) == 1 else default


def json_keys():
    """Run SESSION in the working directory, and list the keys of each answer and output file."""
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    samples = np.random.default_rng(0).uniform(-1, 1, (20, 2)).astype(np.float32)
    np.save("all.npy", samples)
    np.save("x.npy", samples[:1])
    np.save("labels.npy", np.arange(20) % 2)
    found = {}
    for line in SESSION.splitlines():
        answer = json.loads(CliRunner().invoke(app, [*shlex.split(line), "--json"]).stdout)
        found[line] = sorted({*_keys(answer), f"ok is {answer['ok']}"})
    return found | {x: sorted(set(_keys(json.loads(Path(x).read_text())))) for x in OUTPUT_FILES}


def _keys(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield path + key
            if not (key in _BY_PART and isinstance(item, dict)):
                yield from _keys(item, f"{path}{key}.")
    elif isinstance(value, list):
        for item in value:
            yield from _keys(item, path)


def _classes(annotation):
    if dataclasses.is_dataclass(annotation) and annotation.__module__.startswith("jst."):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _classes(argument)


def _fields(kind):
    return dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()


def _members(kind):
    fields = [x.name for x in _fields(kind)]
    protocols = {"__enter__", "__exit__", "__fspath__"}
    return sorted({x for x in [*dir(kind), *fields] if x[0] != "_" or x in protocols})


def parameters(function):
    """The name, kind and default of each."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else _shown(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _shown(default):
    """A default as text that is the same on every system."""
    default = getattr(default, "value", default)
    return str(default) if isinstance(default, _PLAIN) else "(an object)"


if __name__ == "__main__":
    surface = {"python": python_names(), "commands": commands(), "json": json_keys()}
    text = json.dumps(surface, indent=1, ensure_ascii=False)
    sys.stdout.write(re.sub(r"\n {3,}(?!\"(-|argument ))", " ", text) + "\n")
