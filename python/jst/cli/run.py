"""`jst run`."""

from collections.abc import Sequence

import jst
from jst.cli.options import InputPath, Model, OutputsPath
from jst.cli.output import Report, show_value

_SHOWN_SAMPLES, _SHOWN_VALUES = 10, 16


def run(data: InputPath, model: Model, output: OutputsPath = None) -> Report:
    """Run an int64 model on every sample."""
    from jst.data.outputs import describe_outputs

    result = jst.run_model(model, data, output)
    count = len(result.samples)
    following = ["compile", model, "-c", "circuit"]
    if output is not None:
        done = f"Wrote the outputs of {count} sample{'s' * (count > 1)} to {output}."
        return Report({"samples": count, "output_path": output}, [done], following)
    records = [describe_outputs(sample, result.encodings) for sample in result.samples]
    lines = [
        f"{f'[{index}] ' * (count > 1)}{name}: {preview(fields['rescaled_output'])}"
        for index, record in enumerate(records[:_SHOWN_SAMPLES])
        for name, fields in record["outputs"].items()
    ]
    if count > _SHOWN_SAMPLES:
        lines.append(f"... and {count - _SHOWN_SAMPLES} more samples. Write them all with -o.")
    only = records[0] if count == 1 else {}
    return Report({"samples": count, "results": records, **only}, lines, following)


def preview(values: Sequence[float | str | None]) -> str:
    """The first few values of an output."""
    shown = " ".join(map(show_value, values[:_SHOWN_VALUES]))
    return shown + f" ... ({len(values)} values)" * (len(values) > _SHOWN_VALUES)
