"""The commands from an int64 model to a verified proof: compile, witness, setup, prove, verify."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import jst
from jst import backends
from jst.artifacts.wording import visible
from jst.backends.base import Estimate
from jst.circuit.layout import MODES, OTHERS, Visibility, WeightMode
from jst.cli.options import (
    CalibrationData,
    CircuitPath,
    InputPath,
    Model,
    OptionalInputPath,
    OutputsPath,
    ProofPath,
    SampleIndex,
)
from jst.cli.output import SHOWN_VALUES, Report, TextTable, preview
from jst.cli.quantize import accuracy_fields, describe
from jst.cli.quantize_options import Quantizing
from jst.errors import JstError
from jst.progress import show_bytes, show_name, show_seconds

_MOST_ROWS, _MOST_KINDS = 24, 12


def _shown(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="What a proof shows")


_WITNESS = typer.Option("-w", "--witness-path", help="The witness. It holds the private input.")
_Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Dask cluster, which must share the folder."),
]
_CommittedSalt = Annotated[
    list[Path] | None,
    typer.Option("--salt", help="The salt file that `jst commit` wrote for an input. Repeatable."),
]
_Context = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="A nonce, address or request id, if the circuit binds one."),
]
_MODES = "private, public or hashed. With NAME=, of that one alone. Repeatable."
_FACT = "State a fact in place of the outputs, such as 'argmax(y)' or 'y >= 0.5'. Repeatable."
_BOUND = "Tie each proof to a --context, so that it cannot be replayed."
_Inputs = Annotated[list[str], _shown(f"Inputs: {_MODES}", metavar="[NAME=]MODE")]
_Outputs = Annotated[list[str], _shown(f"Outputs: {_MODES}", metavar="[NAME=]MODE")]
_MaxMemory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="Cut into slices that each need at most this, such as 6GB.",
        show_default="8GB",
    ),
]
_Backend = Annotated[
    str,
    typer.Option(
        metavar="|".join(backend.name for backend in backends.BACKENDS), help="The proof system."
    ),
]
_Digest = Annotated[str | None, typer.Option(metavar="0x…", help="The digest that you expect.")]
_Digests = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]0x…", help="A digest that you expect. Repeatable."),
]


def _by_name(given: Sequence[str], flag: str) -> dict[str | None, str]:
    """The values of a repeated [NAME=]VALUE flag. The one without a name is under None."""
    found: dict[str | None, str] = {}
    for text in given:
        name, equals, value = text.rpartition("=")
        if found.setdefault(name if equals else None, value) != value:
            raise typer.BadParameter(f"{flag} has two values{f' for {name!r}' * bool(equals)}.")
    return found


def _statement_lines(statement: "jst.Statement") -> list[str]:
    """The statement in a sentence, then its outputs and its whole digests."""
    titles = {section.key: section.title for section in statement.layout.sections}
    outputs = statement.outputs or {}
    firsts = {
        x: x.encoding.decode(outputs[x.name][:SHOWN_VALUES], x.shape)
        for x in statement.layout.outputs.tensors
        if x.name in outputs
    }
    return [
        statement.sentence,
        *(visible(f"{x.name}: {preview(values, x.size)}") for x, values in firsts.items()),
        *(f"Digest of the {titles[key]}: {digest}" for key, digest in statement.digests.items()),
    ]


def compile_(
    circuit: CircuitPath,
    model: Model,
    input_visibility: _Inputs = ["private"],  # noqa: B006
    output_visibility: _Outputs = ["public"],  # noqa: B006
    weight_visibility: Annotated[WeightMode, _shown("Fixed weights are not secret.")] = "fixed",
    reveal: Annotated[list[str] | None, _shown(_FACT, metavar="EXPR")] = None,
    bind_context: Annotated[bool, _shown(_BOUND, "--bind-context")] = False,
    backend: _Backend = backends.DEFAULT.name,
    max_memory: _MaxMemory = None,
    data: CalibrationData = None,
    *,
    options: Quantizing,
) -> Report:
    """Write the circuit folder, and say what proving will cost. Quantizes a float model first."""
    visibility = Visibility(
        _modes(input_visibility, "--input-visibility"),
        _modes(output_visibility, "--output-visibility"),
        weight_visibility,
        reveal=reveal or (),
        bind_context=bind_context,
    )
    result = jst.compile_model(
        model,
        circuit,
        visibility=visibility,
        data=data,
        options=options,
        max_memory=max_memory,
        backend=backend,
    )
    for warning in result.warnings:
        logging.getLogger(__name__).warning(warning)
    return _compile_report(result, ["--context", "TEXT"] * bind_context)


def _modes(given: list[str], flag: str) -> Any:
    """A lone mode as it is, or else the mode of each name."""
    modes = _by_name(given, flag)
    for mode in set(modes.values()) - set(MODES["inputs"]):
        raise typer.BadParameter(f"{mode!r} is not one of {MODES['inputs']}.", param_hint=flag)
    if modes.keys() == {None}:
        return modes[None]
    return {OTHERS if name is None else name: mode for name, mode in modes.items()}


def _other_backend(backend: str, cost: Estimate) -> str:
    setup = "no setup"
    if backends.by_name(backend).setup:
        keys = show_bytes(cost.key_bytes)
        setup = f"a setup of {show_seconds(cost.setup_seconds)} for keys of {keys}"
    return (
        f"With --backend {backend}, in one piece: {setup}, and a proof in "
        f"{show_seconds(cost.prove_seconds)} and {show_bytes(cost.prove_memory)}."
    )


def _cost_rows(layers: dict[str, int]) -> list[tuple[str, int]]:
    """Every layer, or of many the dearest kinds: layers whose names differ only in numbers."""
    if len(layers) <= _MOST_ROWS:
        return [(show_name(name), cost) for name, cost in layers.items()]
    kinds = defaultdict(list)
    for name in layers:
        kinds[re.sub(r"_?\d+", "", name)].append(name)

    def cost(names: list[str]) -> int:
        return sum(layers[name] for name in names)

    def row(names: list[str]) -> tuple[str, int]:
        pattern = show_name(re.sub(r"\d+", "*", max(names, key=len)))
        return f"{pattern} ({len(names)} layers)" if names[1:] else show_name(names[0]), cost(names)

    dearest = sorted(kinds.values(), key=cost, reverse=True)
    if len(dearest) <= _MOST_KINDS + 1:
        return list(map(row, dearest))
    rest = [name for names in dearest[_MOST_KINDS:] for name in names]
    others = f"{len(rest)} other layers (all are in --json)", cost(rest)
    return [*map(row, dearest[:_MOST_KINDS]), others]


def _compile_report(result: "jst.CompileResult", context: list[str]) -> Report:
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
        "estimates": {name: asdict(each) for name, each in result.estimates.items()},
        "advice": result.advice,
        "weights_digest": result.weights_digest,
        "statement": result.sentence,
        "warnings": result.warnings,
        **(accuracy_fields(quantized) if quantized else {}),
    }
    rows = [(x, n, f"{n / result.constraints:6.1%}") for x, n in _cost_rows(result.layers)]
    lines: list[str | TextTable] = [
        *(describe(quantized) if quantized else ()),
        TextTable(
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
        *(
            _other_backend(name, x)
            for name, x in result.estimates.items()
            if name != result.backend
        ),
        result.advice,
        f"Each proof states: {result.sentence}",
        f"Wrote {result.path}, circuit {result.digest[:12]}."
        + " Its keys still fit." * result.has_keys,
    ]
    if result.weights_digest:
        lines.append(f"Keep the folder secret, and publish this digest: {result.weights_digest}")
    prove = ["prove", "-c", result.path, "-i", "INPUT", "-p", "proof.json", *context]
    ready = result.has_keys or not backend.setup
    return Report(fields, lines, prove if ready else ["setup", "-c", result.path])


def witness(
    circuit: CircuitPath,
    data: InputPath,
    path: Annotated[Path, _WITNESS],
    output: OutputsPath = None,
    sample: SampleIndex = None,
    salt: _CommittedSalt = None,
    context: _Context = None,
) -> Report:
    """Run one sample and check every constraint. A .wtns file fits the exported .r1cs."""
    statement = jst.make_witness(
        circuit, data, path, output, sample=sample, salt=salt, context=context
    )
    following = ["prove", "-c", circuit, "-w", path, "-p", "proof.json"]
    if statement.layout.binds_context and context is None:
        following += ["--context", "TEXT"]
    if path.suffix.lower() == ".wtns":
        following = ["export", "-c", circuit, "--format", "r1cs", "-o", "circuit.r1cs"]
    return Report(
        lambda: {"witness": path, **statement.to_json()},
        [*_statement_lines(statement), f"Every constraint holds. Wrote {path}; keep it private."],
        following,
    )


def setup(
    circuit: CircuitPath,
    force: Annotated[
        bool, typer.Option("--force", help="Replace existing keys, which earlier proofs need.")
    ] = False,
    scheduler: _Scheduler = None,
) -> Report:
    """Make the keys. Whoever runs this alone could forge proofs; see `jst ceremony`."""
    result = jst.setup_keys(circuit, force=force, scheduler=scheduler)
    done = (
        "Wrote the keys to {}." if result.created else "Kept the keys in {}; --force replaces them."
    )
    if not result.needed:
        done = "No setup is needed: this circuit's backend has no keys and no secret."
    fields = {"keys": result.path, "key": result.key, "created": result.created}
    return Report(
        fields | {"from_ceremony": result.from_ceremony, "needed": result.needed},
        [done.format(result.path)],
        ["prove", "-c", circuit, "-i", "INPUT", "-p", "proof.json"],
    )


def prove(
    circuit: CircuitPath,
    proof: ProofPath,
    data: OptionalInputPath = None,
    witness: Annotated[Path | None, _WITNESS] = None,
    output: OutputsPath = None,
    sample: SampleIndex = None,
    salt: _CommittedSalt = None,
    context: _Context = None,
    every: Annotated[
        bool, typer.Option("--all", help="Prove every sample, into the folder -p.")
    ] = False,
    scheduler: _Scheduler = None,
) -> Report:
    """Prove the model's output on an input. Sets up first if there are no keys."""
    if (data is None) == (witness is None):
        raise typer.BadParameter("give either -i DATA or -w _WITNESS.")
    if (witness or every) and (sample is not None or salt or (witness and every)):
        raise typer.BadParameter("-w and --all go with neither each other, --sample nor --salt.")
    with jst.Prover(circuit, scheduler=scheduler, copies=False) as prover:
        if data is None:
            assert witness is not None
            result = prover.prove_witness(witness, proof, output, context=context)
        elif every:
            results = prover.prove_all(data, proof, output, context=context)
            return _folder_report(circuit, proof, results)
        else:
            result = prover.prove(data, proof, output, sample=sample, salt=salt, context=context)
    lines = [
        *_statement_lines(result.statement),
        f"Wrote {proof}, proved in {result.seconds:.2f} s.",
    ]
    if result.salt:
        lines.append(f"Keep {result.salt} private: it opens the digests.")
    return Report(lambda: _proof_fields(result), lines, _verify_command(circuit, result))


def _folder_report(circuit: Path, folder: Path, results: "list[jst.ProveResult]") -> Report:
    seconds = sum(result.seconds for result in results)
    lines = [f"{folder} has {len(results)} proofs; proving the new ones took {seconds:.2f} s."]
    if results[0].salt:
        lines.append("Keep the .salt files there private: they open the digests.")
    return Report(
        lambda: {
            "proofs": [_proof_fields(result) for result in results],
            "prover_seconds": seconds,
        },
        lines,
        _verify_command(circuit, results[0]),
    )


def _verify_command(circuit: Path, result: "jst.ProveResult") -> list[object]:
    """A context that would not survive printing is not repeated."""
    words: list[object] = ["verify", "-c", circuit, "-p", result.path]
    if (context := result.statement.context) is not None:
        words += ["--context", context if visible(context) == context else "TEXT"]
    return words


def _proof_fields(result: "jst.ProveResult") -> dict[str, Any]:
    fields = {"proof": result.path, "prover_seconds": result.seconds, "salt": result.salt}
    return fields | result.statement.to_json()


def verify(
    circuit: CircuitPath,
    proof: ProofPath,
    data: OptionalInputPath = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output-path", help="Outputs that it must state.")
    ] = None,
    sample: SampleIndex = None,
    input_digest: _Digests = None,
    output_digest: _Digests = None,
    weight_digest: _Digest = None,
    salt: Annotated[
        list[Path] | None,
        typer.Option(help="A salt file, to check -i or -o against a digest. Repeatable."),
    ] = None,
    context: _Context = None,
) -> Report:
    """Check a proof, and that it states this context, input, output and these digests."""
    digests = {} if weight_digest is None else {"weights": weight_digest}
    for role, given in (("inputs", input_digest), ("outputs", output_digest)):
        for name, digest in _by_name(given or (), f"--{role[:-1]}-digest").items():
            digests[role if name is None else f"{role}.{name}"] = digest
    try:
        statement = jst.verify(
            circuit,
            proof,
            data=data,
            output=output,
            sample=sample,
            digests=digests,
            salt=salt,
            context=context,
        )
    except JstError as error:
        return Report({"valid": False, "rescaled_output": None}, failure=str(error))
    return Report(
        {
            "valid": True,
            "rescaled_output": None,
            "backend": statement.backend,
            "security_bits": statement.security_bits,
            "context": None,
            "revealed": [],
            "statement": statement.sentence,
            "warnings": statement.warnings,
            **statement.to_json(),
        },
        ["The proof is valid.", *_statement_lines(statement)],
    )
