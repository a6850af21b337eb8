"""`jst compile`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import jst
from jst import backends
from jst.circuit.layout import InputVisibility, OutputVisibility, Visibility, WeightVisibility
from jst.cli import quantize_options as flags
from jst.cli.options import CalibrationData, CircuitPath, ModelArgument, ModelOption, model_path
from jst.cli.output import Report, Table
from jst.cli.quantize import accuracy_fields, describe
from jst.progress import show_bytes, show_seconds

if TYPE_CHECKING:
    from jst import CompileResult

_PANEL = "What a proof shows"
_Inputs = Annotated[InputVisibility, typer.Option(help="Of the input.", rich_help_panel=_PANEL)]
_Outputs = Annotated[OutputVisibility, typer.Option(help="Of the output.", rich_help_panel=_PANEL)]
_Weights = Annotated[
    WeightVisibility, typer.Option(help="Fixed weights are not secret.", rich_help_panel=_PANEL)
]
_MaxMemory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="Cut into slices that each need at most this, such as 6GB.",
        show_default="80% of this machine's",
    ),
]
_Backend = Annotated[
    str,
    typer.Option(
        metavar="|".join(backend.name for backend in backends.BACKENDS), help="The proof system."
    ),
]


def compile_(
    circuit: CircuitPath,
    model: ModelArgument = None,
    model_option: ModelOption = None,
    input_visibility: _Inputs = "private",
    output_visibility: _Outputs = "public",
    weight_visibility: _Weights = "fixed",
    backend: _Backend = backends.DEFAULT.name,
    max_memory: _MaxMemory = None,
    data: CalibrationData = None,
    tolerance: flags.Tolerance = flags.DEFAULTS.tolerance,
    headroom: flags.Headroom = flags.DEFAULT_HEADROOM,
    scale_base: flags.ScaleBase = flags.DEFAULTS.scale_base,
    scale_exponent: flags.ScaleExponent = None,
    input_range: flags.InputRange = None,
    input_shape: flags.InputShape = None,
    cut_at: flags.CutAt = None,
    no_rescale: flags.NoRescale = None,
    fix_input: flags.FixInput = None,
) -> Report:
    """Write the circuit folder, and say what proving will cost. Quantizes a float model first."""
    options = flags.quantize_options(
        tolerance,
        headroom,
        scale_base,
        scale_exponent,
        input_range,
        input_shape,
        cut_at,
        no_rescale,
        fix_input,
    )
    visibility = Visibility(input_visibility, output_visibility, weight_visibility)
    result = jst.compile_model(
        model_path(model, model_option),
        circuit,
        visibility=visibility,
        data=data,
        options=options,
        max_memory=max_memory,
        backend=backend,
    )
    return _report(result)


def _report(result: "CompileResult") -> Report:
    cost, quantized, backend = result.estimate, result.quantized, backends.by_name(result.backend)
    fields = {
        "circuit": result.path,
        "digest": result.digest,
        "backend": result.backend,
        "security_bits": result.security_bits,
        "constraints": result.constraints,
        "layers": result.layers,
        "slices": result.slices,
        "estimate": asdict(cost),
        "weights_digest": result.weights_digest,
        **(accuracy_fields(quantized) if quantized else {}),
    }
    rows = [(name, n, f"{n / result.constraints:6.1%}") for name, n in result.layers.items()]
    lines: list[str | Table] = [
        *(describe(quantized) if quantized else ()),
        Table(
            ["Layer", backend.unit.capitalize(), "Share"],
            [*rows, ("Total", result.constraints, "")],
        ),
    ]
    if len(result.slices) > 1:
        sizes = f"{min(result.slices):,} to {max(result.slices):,}"
        lines.append(f"Cut into {len(result.slices)} slices of {sizes} {backend.unit}.")
    if backend.setup:
        lines.append(
            f"Estimated setup: {show_seconds(cost.setup_seconds)} and "
            f"{show_bytes(cost.setup_memory)} of memory, for keys of {show_bytes(cost.key_bytes)}."
        )
    lines += [
        f"Estimated proof: {show_seconds(cost.prove_seconds)} and {show_bytes(cost.prove_memory)} "
        "of memory.",
        f"Wrote {result.path}, circuit {result.digest[:12]}."
        + " Its keys still fit." * result.has_keys,
    ]
    if result.weights_digest:
        lines.append(f"Keep the folder secret, and publish this digest: {result.weights_digest}")
    prove = ["prove", "-c", result.path, "-i", "INPUT", "-p", "proof.json"]
    ready = result.has_keys or not backend.setup
    return Report(fields, lines, prove if ready else ["setup", "-c", result.path])
