"""Each gadget, on each of its paths, at widths small enough to search; and forgeries of them."""

import itertools
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from jst.backends.groth16.poseidon import BN254
from jst.backends.transparent.poseidon2 import GOLDILOCKS
from jst.circuit import integers
from jst.circuit import program as p
from jst.circuit.check import violations
from jst.circuit.field import Field
from jst.circuit.gadgets.winner import Winner
from jst.circuit.solve import public_values, solve
from jst.errors import OutOfRangeError
from jst.int64 import movement, ops
from jst.int64.evaluate import evaluate
from jst.int64.graph import Graph, apply, constant
from jst_ops.window import Window
from tests.circuit.helpers import checked, compile_graph, flat, graph_of, without
from tests.circuit.search import columns, signed, witnesses


@dataclass(frozen=True)
class Case:
    graph: Graph
    prime: int
    field: Field = BN254

    @cached_property
    def circuit(self):
        return compile_graph(self.graph, field=self.field)

    @property
    def program(self):
        return self.circuit.program

    @property
    def assertions(self):
        """Those of the gadgets, or else of the inputs, whose bounds a later check may imply."""
        every = [i for i, s in enumerate(self.program.instructions) if isinstance(s, p.Assertion)]
        return [i for i in every if self.program.layers[i] != "(inputs)"] or every

    @cached_property
    def truth(self):
        """The public values of every input that runs, according to the kernels."""
        bounds = [t.op.bounds for t in self.graph.tensors if t.operands and not t.operands[0].op]
        size = self.graph.inputs[0].tensor.size
        ranges = [range(b.low, b.high + 1) for b in bounds for _ in range(size)]
        results = {}
        for values in itertools.product(*ranges):
            try:
                outputs = flat(evaluate(self.graph, self.sample(values)))
            except OutOfRangeError:
                continue
            packings = self.circuit.layout.outputs.tensors
            results[values] = tuple(x for t in packings for x in t.pack(outputs[t.name]))
        return results

    @cached_property
    def small_truth(self):
        """`truth` as a relation in the small field."""
        return {
            tuple(tuple(x % self.prime for x in side) for side in pair)
            for pair in self.truth.items()
        }

    def sample(self, values):
        parts = np.split(np.array(values), len(self.graph.inputs))
        ports = zip(self.graph.inputs, parts, strict=True)
        return {port.spec.name: part.reshape(port.tensor.shape) for port, part in ports}


@dataclass(frozen=True)
class Forgery:
    """A false statement in the real field, with advice that breaks one assertion only."""

    privates: dict
    advice: list

    def forge(self):
        """A forger for one solve. It leaves a backend's own advice honest."""
        left = list(self.advice)

        def choose(instruction, honest):
            mine = left and left[0][0] == instruction.hint
            return left.pop(0)[1] if mine else honest

        return choose


@cache
def forgery(name, position):
    """A forgery that only the assertion at `position` stops, or None.

    One that wraps the small field is carried over as fractions with a small denominator.
    """
    case = ALL_CASES[name]
    for batch in witnesses(without(case.program, position), case.prime):
        sides = [columns(case.program, batch, kind) for kind in (p.Private, p.Public, p.Advice)]
        for private, public, advice in zip(*sides, strict=True):
            if (tuple(private), tuple(public)) in case.small_truth:
                continue
            inputs = tuple(signed(private, case.prime).tolist())
            for denominator in range(1, 6):
                numerators = signed(advice * denominator, case.prime).tolist()
                values = [n * pow(denominator, -1, case.field.prime) for n in numerators]
                found = Forgery(case.sample(inputs), _shaped(case.program, values))
                witness = solve(case.program, found.privates, found.forge())
                false = case.truth.get(inputs) != tuple(public_values(case.program, witness))
                if false and list(violations(case.program, witness)) == [position]:
                    return found
    return None


def _shaped(program, values):
    rest = iter(values)
    return [
        (s.hint, integers.array([next(rest) for _ in np.ndindex(s.shape)]).reshape(s.shape))
        for s in program.instructions
        if isinstance(s, p.Advice)
    ]


def rescale(x, divisor):
    return apply(ops.Rescale(divisor), x)


def relu(x):
    return apply(ops.Relu(), x)


def divide(a, b):
    return apply(ops.Divide(), a, b)


def piecewise(x, edges, values, slopes):
    return apply(ops.Piecewise(*map(np.array, (edges, values, slopes))), x)


def lookup(x, table):
    return apply(ops.Lookup(), x, constant(np.array(table)))


def between(x, *tests):
    positions, low, high = map(np.array, zip(*tests, strict=True))
    inside = apply(ops.Between(positions), x, constant(low), constant(high))
    return tuple(apply(movement.Take(0, np.array(i)), inside) for i in range(len(tests)))


def both(x):
    return x, relu(x)


def pool(x, kernel, pads):
    pooled = apply(ops.MaxPool(Window((kernel,), (1,), pads, (1,))), x)
    return tuple(apply(movement.Take(2, np.array(i)), pooled) for i in range(pooled.shape[2]))


def _case(function, *bounds, prime=101, shape=(1,)):
    return Case(graph_of(function, *bounds, shape=shape), prime)


_PADDED = Window((3,), (2,), (1, 0), (1,))

CASES = {
    "input": _case(lambda x: x, (-5, 6)),
    "input of one value": _case(lambda x: x, (3, 3)),
    "input of two values": _case(lambda x: x, (-1, 0)),
    "check from below": _case(lambda x: checked(apply(ops.Mul(), x, x), 2, 99), (-3, 3)),
    "check from above": _case(lambda x: checked(apply(ops.Mul(), x, x), -9, 5), (-3, 3)),
    "add": _case(lambda a, b: apply(ops.Add(), a, b), (-3, 3), (0, 5)),
    "mul": _case(lambda a, b: apply(ops.Mul(), a, b), (-3, 3), (-2, 5)),
    "matmul": _case(
        lambda a, b: apply(ops.MatMul(), a, b, constant(1)), (-2, 2), (-1, 2), shape=(1, 1)
    ),
    "conv": _case(
        lambda x: apply(
            ops.Conv(_PADDED, 1),
            x,
            apply(movement.Take(2, np.array([0, 1, 1])), x),
            constant(np.array([2])),
        ),
        (-2, 2),
        shape=(1, 1, 2),
    ),
    "rescale": _case(lambda x: rescale(x, 4), (-9, 10)),
    "rescale by three": _case(lambda x: rescale(x, 3), (-9, 10)),
    "rescale to a sign": _case(lambda x: rescale(x, 2**40), (-8, 7)),
    "rescale, check": _case(lambda x: checked(rescale(x, 4), -3, 3), (-20, 20)),
    "rescale, check above": _case(lambda x: checked(rescale(x, 4), -9, 2), (-9, 20)),
    "rescale, relu": _case(lambda x: both(rescale(x, 4)), (-9, 10)),
    "rescale, check, relu": _case(lambda x: relu(checked(rescale(x, 4), -3, 3)), (-20, 20)),
    "rescale, odd check, relu": _case(lambda x: both(checked(rescale(x, 3), -2, 2)), (-15, 15)),
    "rescale, lopsided check, relu": _case(
        lambda x: both(checked(rescale(x, 4), -2, 3)), (-20, 20)
    ),
    "input, relu": _case(relu, (-7, 7)),
    "lopsided input, relu": _case(relu, (-3, 6)),
    "relu": _case(lambda a, b: relu(apply(ops.Add(), a, b)), (-3, 3), (-2, 1)),
    "max": _case(lambda a, b: apply(ops.Max(), a, b), (-5, 3), (-2, 6)),
    "max with a constant": _case(lambda x: apply(ops.Max(), x, constant(2)), (-5, 6)),
    "max pool": _case(lambda x: pool(x, 3, (0, 0)), (-2, 1), prime=23, shape=(1, 1, 3)),
    "padded max pool": _case(lambda x: pool(x, 2, (1, 1)), (-4, -1), prime=31, shape=(1, 1, 2)),
    "winner": _case(lambda x: apply(Winner(), x), (0, 1), prime=11, shape=(5,)),
    "winner below zero": _case(lambda x: apply(Winner(), x), (-2, 0), prime=19, shape=(3,)),
    "divide": _case(divide, (-5, 6), (1, 3)),
    "divide, check": _case(lambda a, b: checked(divide(a, b), -2, 2), (-7, 7), (1, 4)),
    "divide, check, relu": _case(lambda a, b: relu(checked(divide(a, b), -3, 3)), (-7, 7), (1, 3)),
    "one threshold": _case(lambda x: between(x, (0, 1, 99)), (-5, 6)),
    "two thresholds": _case(lambda x: between(x, (0, -2, 3), (0, 3, 1)), (-5, 6), prime=53),
    "ladder of thresholds": _case(
        lambda x: between(x, (0, -3, 0), (0, 1, 1), (0, -9, 1), (0, 7, 9)), (-5, 6), prime=31
    ),
    "computed thresholds": _case(
        lambda x, a, b: apply(ops.Between(np.array([0])), x, a, b),
        (-2, 2),
        (-1, 1),
        (0, 1),
        prime=23,
    ),
    "lookup": _case(lambda x: lookup(x, [4, -2, 4, 0, 7]), (0, 3)),
    "lookup as the check": _case(
        lambda x: lookup(checked(rescale(x, 4), 0, 2), [[1, -2], [0, 3], [1, 1]]),
        (-6, 14),
        prime=37,
    ),
    "spelled-out piecewise": _case(lambda x: piecewise(x, [-2, 0, 3], [1, -4], [-1, 2]), (-2, 2)),
    "even piecewise": _case(
        lambda x: piecewise(x, [-4, 0, 4], [1, -4], [-1, 2]), (-4, 3), prime=23
    ),
    "uneven piecewise": _case(
        lambda x: piecewise(x, [-3, 1, 4], [1, -4], [-1, 2]), (-3, 3), prime=17
    ),
    "piecewise that starts flat": _case(
        lambda x: piecewise(x, [-5, 1, 2, 3], [0, 3, -2], [0] * 3), (-5, 2), prime=29
    ),
    "flat start as the check": _case(
        lambda x: piecewise(checked(rescale(x, 2), -4, 1), [-4, 0, 1, 2], [0, 3, -2], [0] * 3),
        (-12, 7),
        prime=37,
    ),
    "steps": _case(lambda x: piecewise(x, [-5, -2, 4, 5], [3, -1, 2], [0] * 3), (-5, 4), prime=29),
}

NARROW_CASES = {f"{name}, in 64 bits": replace(x, field=GOLDILOCKS) for name, x in CASES.items()}
NARROW_CASES["largest of a row"] = replace(CASES["max pool"], field=replace(GOLDILOCKS, long_row=3))
ALL_CASES = CASES | NARROW_CASES

IMPLIED = {
    "two thresholds, in 64 bits": 1,
    "ladder of thresholds, in 64 bits": 1,
    "winner, in 64 bits": 3,
    "winner below zero, in 64 bits": 4,
    "largest of a row": 4,
}
"""How many of a case's assertions are there for the wrap check alone, or are made idle by one."""
