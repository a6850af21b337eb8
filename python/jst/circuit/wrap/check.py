"""Refusing a program in which an equation or a lookup could wrap the field."""

from jst.circuit import program as p
from jst.circuit.wrap.bounds import Bounds
from jst.errors import ModelError
from jst.int64.interval import Interval


def require_no_wrap(program: p.Program) -> None:
    """Raise ModelError, naming the node, unless every assertion holds in the integers too.

    Only the sponge is meant to wrap: whatever reads its advice is passed over.
    """
    bounds, hashed = Bounds(program.field.prime), set()
    bounds.follow(program.instructions)
    room = Interval(1 - program.field.prime, program.field.prime - 1)
    for ref, instruction in enumerate(program.instructions):
        if isinstance(instruction, p.Advice):
            if instruction.hint == program.field.sponge.hint:
                hashed.add(ref)
        elif hashed.intersection(p.reads(instruction)):
            hashed.add(ref)
        elif isinstance(instruction, p.Assertion | p.Public):
            sides = _differences(instruction, bounds)
            if sides is None or not all(side in room for side in sides):
                raise _refusal(program, ref, sides)


def _differences(instruction: p.Assertion | p.Public, bounds: Bounds) -> list[Interval] | None:
    """Bounds on what the instruction shows to be 0 in the field, or None if there are none."""
    read = [bounds[ref] for ref in p.reads(instruction)]
    known = [interval for interval in read if interval is not None]
    if len(known) < len(read):
        return None
    match instruction:
        case p.AssertRange(_, low, high):
            return [known[0] - Interval(low, high)]
        case p.AssertTable(_, table):
            return [known[0] - Interval.of(table)]
        case p.AssertBilinear(form, a, b, _) if not bounds.is_zero_product(instruction):
            product = bounds.product(form, a, b)
            return None if product is None else [product - known[2]]
        case p.Public():
            return []
    return known


def _refusal(program: p.Program, ref: p.Ref, sides: list[Interval] | None) -> ModelError:
    cause = "reads a value that no constraint bounds"
    if sides is not None:
        cause = f"has an equation of {max(side.peak for side in sides).bit_length()} bits"
    return ModelError(
        f"Node '{program.layers[ref]}' {cause}, which could wrap the "
        f"{program.field.prime.bit_length()}-bit field and let a false proof through.",
        "This is a fault in jst. Please report it, and compile with another --backend meanwhile.",
    )
