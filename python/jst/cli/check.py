"""`jst check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import jst
from jst.cli.flags import Flags
from jst.cli.options import Model
from jst.cli.output import Report
from jst.cli.quantize_options import quantize_options
from jst.quantize.options import QuantizeOptions

_FLAGS = Flags(quantize_options, only=("input_shape", "cut_at", "fix_input"))


def check(model: Model, options: Annotated[QuantizeOptions, _FLAGS.option]) -> Report:
    """List every node that cannot be quantized, and why."""
    problems = jst.check_model(
        model,
        input_shapes=options.input_shapes,
        cut_at=options.cut_at,
        fix_inputs=options.fix_inputs,
    )
    fields = {"supported": not problems, "problems": [asdict(each) for each in problems]}
    if problems:
        return Report(
            fields,
            [str(problem) for problem in problems],
            failure=f"{model} cannot be quantized as it is: {len(problems)} to mend.\n"
            "End the model before these nodes with --cut-at TENSOR, or export it without them.",
        )
    fixing = [
        word for name, x in options.fix_inputs.items() for word in ("--fix-input", f"{name}={x!s}")
    ]
    following: list[str | Path] = ["quantize", model, "-d", "DATA", *fixing]
    return Report(fields, [f"Every node of {model} is supported."], following)
