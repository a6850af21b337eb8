"""Groth16 proofs in which one point is wrong in one way."""

P = 21888242871839275222246405745257275088696311157297823662689037894645226208583
POINTS = {"A": (0, 2), "B": (2, 6), "C": (6, 8), "commitment": (8, 10), "opening": (10, 12)}
BAD_POINT = "at infinity, off the curve or outside the subgroup"


def forgeries(data):
    """Each with its name, and why it must be refused."""
    words = [int.from_bytes(data[at : at + 32]) for at in range(0, len(data), 32)]

    def put(start, new):
        changed = [*words[:start], *new, *words[start + len(new) :]]
        return b"".join(word.to_bytes(32) for word in changed)

    for at, word in enumerate(words):
        yield f"coordinate {at} unreduced", put(at, [word + P]), "modulus"
    for name, (start, stop) in POINTS.items():
        middle = (start + stop) // 2
        yield f"{name} off the curve", put(start, [words[start] ^ 1]), BAD_POINT
        yield f"{name} at infinity", put(start, [0] * (stop - start)), BAD_POINT
        yield f"{name} negated", put(middle, [P - y for y in words[middle:stop]]), "pairing"
    yield "B outside the subgroup", put(2, _on_the_twist()), BAD_POINT


def _on_the_twist():
    """A point of y² = x³ + 3/(9 + i), with a real x. Almost none of them is in G2."""
    b0, b1 = 27 * pow(82, -1, P), -3 * pow(82, -1, P)
    for x in range(1, 100):
        real = x**3 + b0
        norm = pow(real * real + b1 * b1, (P + 1) // 4, P)
        y0 = pow((real + norm) * pow(2, -1, P), (P + 1) // 4, P)
        y1 = b1 * pow(2 * y0, -1, P) % P
        if (y0 * y0 - y1 * y1 - real) % P == 0:
            return [0, x, y1, y0]
    raise AssertionError
