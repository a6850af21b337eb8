"""Small graphs, and running their circuits."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jst.artifacts.witness import private_values
from jst.backends.groth16.poseidon import BN254
from jst.circuit.check import check
from jst.circuit.compile import compile_subject, make_subject
from jst.circuit.layout import Visibility
from jst.circuit.program import Constant
from jst.circuit.solve import public_values, solve
from jst.circuit.wrap.check import require_no_wrap
from jst.int64 import ops
from jst.int64.evaluate import scale_inputs
from jst.int64.graph import Graph, apply
from jst.int64.interval import Interval
from tests.int64.helpers import checked_input, output

TOOLS = Path(__file__).parents[1] / "tools"
SALT = 2**250 + 12345


def compile_graph(graph, visibility=None, field=BN254):
    circuit = compile_subject(make_subject(graph, field, visibility or Visibility()))
    if field.is_narrow:
        require_no_wrap(circuit.program)
    return circuit


def graph_of(function, *bounds, shape=(1,)):
    """The graph of `function`, which gets one range-checked tensor for each of `bounds`."""
    made = [checked_input(f"x{i}", shape, pair) for i, pair in enumerate(bounds)]
    results = function(*(tensor for _, tensor in made))
    results = results if isinstance(results, tuple) else (results,)
    outputs = tuple(output(f"y{i}", tensor) for i, tensor in enumerate(results))
    return Graph(tuple(port for port, _ in made), outputs)


def checked(x, low, high):
    return apply(ops.RangeCheck(Interval(low, high), "t"), x, layer="check")


def salt_array(field, salt):
    return np.array(field.split(salt), object).reshape(field.sponge.shape)


def privates_of(circuit, graph, sample, salt=SALT):
    salts = {
        section.salt_name: salt_array(circuit.layout.field, salt)
        for section in circuit.layout.sections
    }
    return private_values(circuit.layout, scale_inputs(graph, sample) | circuit.weights) | salts


def claim_of(circuit, privates):
    """What an honest witness, checked, states."""
    values = solve(circuit.program, privates)
    check(circuit.program, values)
    return circuit.layout.read(public_values(circuit.program, values))


def flat(tensors):
    return {name: np.ravel(values).tolist() for name, values in tensors.items()}


def without(program, position):
    """`program` less one assertion, with every other instruction in its place."""
    instructions = list(program.instructions)
    instructions[position] = Constant((), np.array(0))
    return replace(program, instructions=tuple(instructions))


def node(*arguments, timeout=300):
    """Run Node.js where it finds the packages of tests/tools."""
    if not shutil.which("node") or not (TOOLS / "node_modules").is_dir():
        pytest.skip("needs Node.js and `npm install --prefix tests/tools`")
    command = ["node", *map(str, arguments)]
    return subprocess.run(command, cwd=TOOLS, capture_output=True, text=True, timeout=timeout)
