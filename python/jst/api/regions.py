"""A model's regions, their patterns and their shares of the constraints."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from jst.api.quantize import refuse_int64
from jst.autotune.options import AutotuneOptions, Backend
from jst.backends import DEFAULT_COUNTER, count_constraints
from jst.data.samples import DataSource
from jst.errors import ModelError
from jst.graph.edit import UniqueNames
from jst.graph.io import ModelSource, load_model
from jst.graph.regions import MAX_SEQUENCE_SIZE, Region, find_regions
from jst.quantize.job import start_job
from jst.quantize.options import QuantizeOptions
from jst.quantize.pipeline import finish_job

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RegionsResult:
    """The tree of regions, and the constraints of each layer if the model can be quantized."""

    root: Region
    constraints: Mapping[str, int] | None

    def constraints_of(self, region: Region) -> int | None:
        """A region's constraints. The root's include the inputs, the outputs and the tables."""
        if self.constraints is None:
            return None
        if region is self.root:
            return sum(self.constraints.values())
        names = (region.wiring.nodes[index].name or "" for index in region.members)
        return sum(self.constraints.get(name, 0) for name in names)


def model_regions(
    model: ModelSource,
    *,
    data: DataSource | None = None,
    options: QuantizeOptions | None = None,
    backend: Backend = DEFAULT_COUNTER,
    max_sequence_size: int = MAX_SEQUENCE_SIZE,
) -> RegionsResult:
    """The regions of the model as the quantizer prepares it, or as it stands if that fails."""
    refuse_int64(model)
    backend, loaded = AutotuneOptions(backend=backend).backend, load_model(model)
    try:
        job = start_job(loaded, data, options or QuantizeOptions())
        root = find_regions(job.prepared.graph, max_sequence_size)
        return RegionsResult(root, count_constraints(finish_job(job).graph, backend))
    except ModelError as error:
        _log.warning("The constraints cannot be counted. %s", error.message)
    UniqueNames()(loaded)
    return RegionsResult(find_regions(loaded.graph, max_sequence_size), None)
