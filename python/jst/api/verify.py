"""Verifying. numpy loads only if an input or an output file has to be read."""

import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from jst.artifacts.folder import open_folder
from jst.artifacts.manifest import Manifest
from jst.artifacts.proof import Proof
from jst.artifacts.records import normal_digest, parse_element
from jst.artifacts.salts import SALT, Opening, read_salts
from jst.artifacts.statement import Statement
from jst.errors import DataError, FormatError, InvalidProofError
from jst.files import StrPath
from jst.proving.verifier import CircuitVerifier

if TYPE_CHECKING:
    from jst.data.samples import DataSource


def verify(
    circuit: StrPath,
    proof: StrPath,
    *,
    data: "DataSource | None" = None,
    output: StrPath | None = None,
    sample: int | None = None,
    digests: Mapping[str, str] | None = None,
    salt: StrPath | None = None,
) -> Statement:
    """Return what the proof states. Raises a JstError unless it is valid and states all given.

    `digests` are those expected, by role: "inputs", "outputs" or "weights". With a `salt` file,
    a hashed input can be compared with `data`, and hashed outputs are opened.
    """
    with open_folder(circuit) as folder:
        manifest = folder.manifest
        parsed = Proof.read(proof, manifest)
        with closing(CircuitVerifier(folder)) as verifier:
            statement = verifier.verify(parsed)
    digests, openings = digests or {}, {} if salt is None else read_salts(salt)
    for role, digest in digests.items():
        _check_digest(statement, role, digest)
    bound = set(digests)
    if data is not None:
        _check_inputs(statement, manifest, data, sample, openings.get("inputs"))
        bound.add("inputs")
    if "outputs" in openings and "outputs" in statement.digests:
        statement = _open_outputs(statement, openings["outputs"])
    elif salt is not None and (data is None or "inputs" not in statement.digests):
        raise DataError(f"{salt} opens nothing here.", "Give the input that it belongs to with -i.")
    if output is not None:
        _check_outputs(statement, output, sample)
    for role in sorted(statement.digests.keys() - bound - {"outputs"}):
        logging.getLogger(__name__).warning(
            f"The prover chose the {role}. Only their published digest, given with "
            f"--{role[:-1]}-digest, shows that they are the ones that you mean."
        )
    return statement


def _check_digest(statement: Statement, role: str, expected: str) -> None:
    if role not in statement.digests:
        raise DataError(f"This circuit does not hash its {role}.", "Leave that digest out.")
    if statement.digests[role] != normal_digest(expected):
        raise InvalidProofError(
            f"The proof is about other {role}: their digest is {statement.digests[role]}.",
            "Ask for a proof with the committed values and their salt.",
        )


def _check_inputs(
    statement: Statement,
    manifest: Manifest,
    data: "DataSource",
    sample: int | None,
    opening: Opening | None,
) -> None:
    section = manifest.layout.inputs
    if section.visibility == "private":
        raise DataError(
            "This circuit's input is private, so no proof can be checked against an input.",
            "Leave -i out, or compile with --input-visibility public or hashed.",
        )
    if section.visibility == "hashed" and opening is None:
        raise DataError(
            "This circuit's input is hashed, so it can only be checked together with its salt.",
            "Give --salt too, or give --input-digest in place of -i.",
        )
    from jst.proving.inputs import read_inputs

    given = read_inputs(manifest, data, sample)
    if opening is not None and section.visibility == "hashed":
        opening.check(section, given, parse_element(statement.digests["inputs"]))
    elif given != statement.inputs:
        raise InvalidProofError(
            "The proof is about another input.", "Give the one that was proved."
        )


def _open_outputs(statement: Statement, opening: Opening) -> Statement:
    section = statement.layout.outputs
    if opening.values is None or opening.values.keys() != {t.name for t in section.tensors}:
        raise FormatError("The salt file does not hold this circuit's outputs.", SALT.remedy)
    opening.check(section, opening.values, parse_element(statement.digests["outputs"]))
    return replace(statement, outputs=opening.values)


def _check_outputs(statement: Statement, output: StrPath, sample: int | None) -> None:
    if statement.outputs is None:
        raise DataError(
            "This circuit's outputs are hashed, so they can only be checked with their salt.",
            "Give --salt too, or give --output-digest in place of -o.",
        )
    if any(not -(2**63) <= x < 2**63 for values in statement.outputs.values() for x in values):
        raise InvalidProofError(
            "The proof states an output beyond int64, which no int64 model gives.",
            "Do not rely on what it states.",
        )
    from jst.artifacts.witness import encodings, shaped
    from jst.data.outputs import check_outputs

    section = statement.layout.outputs
    check_outputs(output, shaped(section, statement.outputs), encodings(section), sample)
