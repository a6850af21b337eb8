"""The demo's digit classifier, from examples/train_digits.py, and ten digits to give it."""

from importlib import resources

import numpy as np

from jst.tensors import Array

OUTPUT = "logits"

_INK = {".": 0.0, "+": 0.5, "#": 1.0}
_DIGITS = """
...##... ...+#+.. ..###... ..###+.. ....#+.. ..####+. ...##... ..#####. ..+##+.. ..+##+..
..####.. ...###.. .+#+#+.. .+#.+#.. ...+#... .+#++... ..+#+... ..++.+#. ..#++#+. .+#++#..
.+#..#+. ..+##+.. ..+.##.. ....#+.. ..+#.++. .+#+.... ..#+.... .....#+. ..#++#.. .+#..#+.
.+#..++. ..###+.. ....#+.. ...##... ..#+.#+. .+###+.. ..#+.... ..++##+. ..+##+.. ..####+.
.++..++. ...+#+.. ...+#... ....##.. .+#++#+. ..+.+#.. ..####+. ..#####. ..+##+.. ...++#+.
.+#..#+. ...+#+.. ..+#+... .....#+. .+####+. .....#.. ..#+.+#. ...+#... ..#++#.. .....++.
..#++#.. ...+#+.. ..###++. ..+.+##. ....##.. ..++##.. ..##++#. ...#+... ..#++#+. ..+.+#+.
...##+.. ...+##.. ..#####. ..####.. ....#+.. ..###... ...###+. ..+#.... ..+##+.. ..+###..
"""


def model_bytes() -> bytes:
    """The classifier, as an ONNX file."""
    return (resources.files(__name__) / "digits.onnx").read_bytes()


def drawing(digit: int) -> list[str]:
    """The rows of one digit, as text."""
    return [row.split()[digit] for row in _DIGITS.strip().splitlines()]


def images() -> Array:
    """The digits 0 to 9, as samples of the classifier's input."""
    ink = [[[_INK[mark] for mark in row] for row in drawing(digit)] for digit in range(10)]
    return np.array(ink, np.float32)[:, None]
