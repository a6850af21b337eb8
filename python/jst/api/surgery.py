"""Graph surgeries, and the pipeline that prepares a model for a DLA."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import onnx

from jst.data.samples import DataSource
from jst.errors import JstError
from jst.files import StrPath, refuse_overwrite
from jst.graph.io import ModelSource, load_model, save_model, to_proto, weight_files
from jst.tools.surgery.options import SurgeryOptions
from jst.tools.surgery.registry import PIPELINE, SURGERIES, find_surgery
from jst.tools.surgery.runner import SurgeryResult, operate


def list_surgeries() -> dict[str, str]:
    """The name of each surgery, and what it does."""
    return {name: surgery.summary for name, surgery in SURGERIES.items()}


def apply_surgery(
    name: str,
    model: ModelSource,
    output_path: StrPath | None = None,
    *,
    data: DataSource | None = None,
    use_external_data: bool = False,
    external_data_name: str | None = None,
    **options: Any,
) -> SurgeryResult:
    """Run a surgery, check it on `data` or random input, and save it if given a path.

    `options` are the fields of `SurgeryOptions`. The result has the error and the hardware report.
    """
    surgery, known = find_surgery(name), [field.name for field in fields(SurgeryOptions)]
    if unknown := sorted(options.keys() - known):
        raise JstError(f"There is no option '{unknown[0]}'.", f"Choose from {', '.join(known)}.")
    original = load_model(model)
    if output_path is not None:
        inputs = (model, data, *weight_files(original))
        weights = external_data_name or f"{Path(output_path).name}_data"
        refuse_overwrite(output_path, *inputs)
        refuse_overwrite(Path(output_path).parent / weights, *inputs)
    result = operate(surgery, original, data, SurgeryOptions(**options))
    if output_path is not None:
        save_model(
            result.model,
            output_path,
            external_data=use_external_data or external_data_name is not None,
            external_data_name=external_data_name,
        )
    return result


def run_graph_surgery(
    name: str, model: ModelSource, output_path: StrPath | None = None, **options: Any
) -> onnx.ModelProto:
    """Run a surgery as `apply_surgery` does, and return the new model with all its weights."""
    return to_proto(apply_surgery(name, model, output_path, **options).model)


def make_dla_compatible(
    model: ModelSource, output_path: StrPath | None = None, **options: Any
) -> onnx.ModelProto:
    """Run the whole DLA pipeline as `run_graph_surgery` does."""
    return run_graph_surgery(PIPELINE, model, output_path, **options)
