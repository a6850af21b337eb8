"""A comparison as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from importlib import resources

import jinja2
from matplotlib.figure import Figure

from jst.report.comparison import Comparison

_BLUE, _RED = "#3b6ea5", "#c4432b"


def render(comparison: Comparison, title: str) -> str:
    """The page. The template escapes every name, and the plots hold none."""
    layers, worst = comparison.layers, comparison.worst_layer
    marked = layers.index(worst) if worst else None
    used = [100 * (layer.range_used or 0) for layer in layers]
    plots = {
        "Error, as a share of the layer's peak": _bars([x.error or 0 for x in layers], marked),
        "Checked range used, %": _bars(used, top=100),
        "Constraints": _bars([layer.constraints for layer in layers]),
    }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = (resources.files(__package__) / "page.html").read_text("utf-8")
    return environment.from_string(template).render(c=comparison, title=title, plots=plots)


def _bars(heights: Sequence[float], marked: int | None = None, top: float | None = None) -> str:
    """A bar for each layer, by its number in the table, as a data URL."""
    figure = Figure(figsize=(3.9, 2.3), layout="constrained")
    axes = figure.subplots()
    colours = [_RED if index == marked else _BLUE for index in range(len(heights))]
    axes.bar(range(1, len(heights) + 1), heights, color=colours)
    axes.set(xlabel="layer", ylim=(0, top))
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
