"""A comparison as one self-contained HTML page."""

from importlib import resources

import jinja2

from jst.report.comparison import Comparison


def render(comparison: Comparison, title: str) -> str:
    """The page. The template escapes every name."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = (resources.files(__package__) / "page.html").read_text("utf-8")
    return environment.from_string(template).render(c=comparison, title=title)
