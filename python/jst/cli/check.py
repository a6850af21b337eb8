"""`jst check`."""

from dataclasses import asdict
from pathlib import Path

import jst
from jst.cli.options import ModelArgument, ModelOption, model_path
from jst.cli.output import Report
from jst.cli.quantize_options import CutAt, FixInput, InputShape, fixed_inputs, input_shapes


def check(
    model: ModelArgument = None,
    model_option: ModelOption = None,
    input_shape: InputShape = None,
    cut_at: CutAt = None,
    fix_input: FixInput = None,
) -> Report:
    """List every node that cannot be quantized, and why."""
    path = model_path(model, model_option)
    problems = jst.check_model(
        path,
        input_shapes=input_shapes(input_shape),
        cut_at=cut_at or (),
        fix_inputs=fixed_inputs(fix_input),
    )
    fields = {"supported": not problems, "problems": [asdict(each) for each in problems]}
    if problems:
        return Report(
            fields,
            [str(problem) for problem in problems],
            failure=f"{path} cannot be quantized as it is: {len(problems)} to mend.\n"
            "End the model before these nodes with --cut-at TENSOR, or export it without them.",
        )
    fixing = [word for each in fix_input or () for word in ("--fix-input", each)]
    following: list[str | Path] = ["quantize", path, "-d", "DATA", *fixing]
    return Report(fields, [f"Every node of {path} is supported."], following)
