"""`jst confirm`."""

import jst
from jst.artifacts.wording import visible
from jst.cli.options import CircuitPath
from jst.cli.output import Report


def confirm(circuit: CircuitPath) -> Report:
    """Compile a verifier folder's model without its weights again, and confirm the digest."""
    result = jst.confirm_circuit(circuit)
    fields = {
        "digest": result.digest,
        "layers": result.layers,
        "weights": result.weights,
        "statement": result.sentence,
        "warnings": result.warnings,
    }
    lines = [
        *(f"{visible(name)}: {' '.join(each)}" for name, each in result.layers.items()),
        f"This model, with {result.weights:,} hidden weights, compiles to circuit {result.digest}.",
        f"Each proof states: {result.sentence}",
        *(f"Warning: {warning}" for warning in result.warnings),
    ]
    return Report(fields, lines, ["verify", "-c", circuit, "-p", "proof.json"])
