"""How near to its threshold a computed value must be for the two models to decide differently."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from jst.errors import JstError
from jst.int64.evaluate import trace
from jst.int64.graph import Graph
from jst.quantize.calibration import trace_real
from jst.quantize.real import RealGraph, Step
from jst.tensors import Sample

_MOST_SAMPLES, _SHOWN = 64, 3
_MARGIN = 2
"""New samples do a little worse than those that were measured."""


def measure_bands(real: RealGraph, graph: Graph, samples: Sequence[Sample]) -> dict[str, float]:
    """For each node that compares rounded values, twice the largest error of what it compares."""
    steps = {
        x.operands[0]: (x.layer, x.op.label)
        for x in real.values()
        if isinstance(x.op, Step) and x.op.label
    }
    keys = set(steps.values())
    signs = {x.operands[0]: key for x in graph.tensors if (key := (x.layer, x.source)) in keys}
    bands: dict[str, float] = {}
    for index in range(0, len(samples) if signs else 0, 1 + len(samples) // _MOST_SAMPLES):
        with suppress(JstError):
            got = {
                signs[x]: v / float(x.scale) for x, v in trace(graph, samples[index]) if x in signs
            }
            for value, wanted in trace_real(real, samples[index]):
                key = steps.get(value, ("", ""))
                if key in got:
                    gap = np.abs(got[key] - wanted) / (
                        1 if value.factors is None else value.factors
                    )
                    bands[key[0]] = max(bands.get(key[0], 0.0), _MARGIN * float(gap.max()))
    return {layer: float(f"{band:.2g}") for layer, band in bands.items()}


def describe_bands(notes: Mapping[str, Any]) -> list[str]:
    """A sentence on the widest bands in an int64 model's notes, if it has any."""
    bands = sorted(notes.get("bands", {}).items(), key=lambda item: -item[1])
    listed = ", ".join(f"±{band:g} at '{layer}'" for layer, band in bands[:_SHOWN])
    more = f", and less at {len(bands) - _SHOWN} more nodes" * (len(bands) > _SHOWN)
    text = f"A computed value this near its threshold may fall on the other side: {listed}{more}."
    return [text] if bands else []
