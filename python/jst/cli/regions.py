"""`jst regions`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import jst
from jst.autotune.options import AutotuneOptions
from jst.cli.autotune import autotune_options
from jst.cli.options import CalibrationData, Flags, Model
from jst.cli.output import Report
from jst.cli.quantize_options import quantize_options
from jst.quantize.options import QuantizeOptions

if TYPE_CHECKING:
    from jst.graph.regions import Region

_SIZE = typer.Option("--max-sequence-size", min=1, help="The most nodes merged into one leaf.")
_ALL = typer.Option("--include-all-regions", help="Also show leaves with nothing to quantize.")
_PREPARING = Flags(quantize_options, only=("input_shape", "cut_at"))
_VERBOSE = typer.Option("-v", "--verbose", help="Also list nodes, boundaries and signatures.")


def regions(
    model: Model,
    data: CalibrationData = None,
    max_sequence_size: Annotated[int, _SIZE] = 10,
    include_all: Annotated[bool, _ALL] = False,
    verbose: Annotated[bool, _VERBOSE] = False,
    *,
    search: Annotated[AutotuneOptions, Flags(autotune_options, only=["backend"]).option],
    options: Annotated[QuantizeOptions, _PREPARING.option],
) -> Report:
    """Print the tree of regions, with each one's pattern and share of the constraints."""
    from jst.graph.regions import format_tree

    result = jst.model_regions(
        model,
        data=data,
        options=options,
        backend=search.backend,
        max_sequence_size=max_sequence_size,
    )
    root, total = result.root, result.constraints_of(result.root)

    def shown(region: "Region") -> bool:
        return include_all or bool(region.children) or region.quantizable or region is root

    def share(region: "Region") -> str:
        own = result.constraints_of(region) or 0
        return f"{own:,} constraints ({own / total:.1%})" if total else ""

    rows = [_fields(region, result) for region in root.walk() if shown(region)]
    leaves = [row for row in rows if row["type"] == "LEAF"]
    patterns = len({row["pattern"] for row in leaves})
    lines = [*format_tree(root, share, shown), f"{len(leaves)} leaves, in {patterns} patterns."]
    if hidden := len(root.walk()) - len(rows):
        lines.append(f"{hidden} more have nothing to quantize; --include-all-regions shows them.")
    for row in leaves if verbose else ():
        lines += ["", f"LEAF {row['id']}", f"  signature: {row['signature']}"]
        lines += (f"  {key}: {', '.join(row[key])}" for key in ("nodes", "inputs", "outputs"))
    fields = {"regions": rows, "patterns": patterns, "constraints": total}
    return Report(fields, lines, ["autotune", model, "-d", data or "DATA"])


def _fields(region: "Region", result: "jst.RegionsResult") -> dict[str, Any]:
    from jst.graph.regions import RegionPattern

    pattern = RegionPattern.of(region)
    return {
        "id": region.id,
        "type": str(region.type),
        "level": region.level,
        "pattern": pattern.digest,
        "signature": pattern.signature,
        "children": [child.id for child in region.children],
        "nodes": [region.wiring.nodes[index].name for index in region.nodes],
        "inputs": [value.name for value in region.inputs],
        "outputs": [value.name for value in region.outputs],
        "constraints": result.constraints_of(region),
    }
