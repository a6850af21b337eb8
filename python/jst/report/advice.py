"""What a comparison suggests to do."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jst.metrics import Accuracy
from jst.quantize.measure import describe_bands
from jst.report.layers import Layer

_NEARLY_FULL = 0.8
_FLOAT_NOISE = 1e-5  # the float model's own rounding, which no bits remove


def worst_layer(layers: Sequence[Layer]) -> Layer | None:
    """The layer where most error enters."""
    return max((x for x in layers if x.added_error), key=lambda x: x.added_error, default=None)


def advise(
    notes: Mapping[str, Any], accuracy: Accuracy, layers: Sequence[Layer], refused: dict[int, str]
) -> list[str]:
    """A sentence for each thing worth changing. `refused` holds the samples out of range."""
    advice = describe_bands(notes)
    if worst := worst_layer(layers):
        place = f"'{worst.short_name}' (+{worst.added_error:.2g})"
        advice.append(f"Most error enters at {place}. {_remedy(notes, accuracy)}".strip())
    if refused:
        first = min(refused)
        advice.append(f"Out of range: {len(refused)} samples. Sample {first}: {refused[first]}")
    # An input's range may be given exactly, and is then meant to be filled.
    fullest = max(layers[1:], key=lambda x: x.range_used or 0, default=None)
    headroom = notes.get("headroom")
    if fullest and (fullest.range_used or 0) > _NEARLY_FULL and isinstance(headroom, int | float):
        advice.append(
            f"'{fullest.short_name}' uses {fullest.range_used:.0%} of its checked range. "
            f"--headroom {math.ceil(2 * headroom)} would leave more room."
        )
    return advice


def _remedy(notes: Mapping[str, Any], accuracy: Accuracy) -> str:
    if notes.get("mode") == "uniform":
        return "Quantize with -d DATA alone for a scale per tensor, or raise --scale-exponent."
    if notes.get("already_quantized"):
        return "The model's own rounding flips here; quantize its float original instead."
    tolerance, worst = notes.get("tolerance", 1), accuracy.worst_sample
    # Only a tolerance below what the calibration data already gets is sure to change anything.
    reached = notes.get("calibration_error", accuracy.error)
    if worst and reached <= tolerance < worst.error / 2:
        return f"Calibration saw nothing like sample {worst.sample}: add such samples to it."
    if not _FLOAT_NOISE < reached <= tolerance:
        return ""
    return f"--tolerance {reached / 2:.1g} would give it more bits."
