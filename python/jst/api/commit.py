"""Digests that are published ahead of any proof."""

from pathlib import Path
from typing import TYPE_CHECKING

from jst.artifacts.folder import SALT_FILE, WEIGHTS_FILE, open_folder
from jst.artifacts.records import normal_digest, parse_element, require_path, show_element
from jst.artifacts.salts import Opening, Salt, SaltSource, load_salts, read_salt
from jst.errors import DataError, JstError
from jst.files import StrPath
from jst.proving.commitments import hashed_section, input_openings

if TYPE_CHECKING:
    from jst.data.samples import DataSource


def commit(
    circuit: StrPath, data: "DataSource", *, input: str | None = None, sample: int | None = None
) -> Salt:
    """Commit to a hashed input. Publish the result's `digest`, and keep the rest of it secret.

    `input` says which, if several have digests of their own, and `data` needs only that one.
    An input that leaves a checked range is refused, since no proof could ever open its digest.
    A verifier folder is enough, but it knows only the input's own range.
    """
    from jst.proving.inputs import encoded, read_inputs, require_provable

    with open_folder(circuit) as folder:
        section = hashed_section(folder.manifest.layout, "inputs", input)
        given = read_inputs(folder.manifest, data, sample, section.names)
        require_provable(folder, given)
    return Salt({section.key: Opening.fresh(section, encoded(folder.manifest, given))})


def commit_input(
    circuit: StrPath,
    data: "DataSource",
    salt: StrPath,
    *,
    sample: int | None = None,
    input: str | None = None,
) -> str:
    """As `commit`, but write the salt and return the digest. No file is ever replaced."""
    require_path(salt)
    with open_folder(circuit) as folder:
        folder.protect(salt)
    if Path(salt).exists():
        raise JstError(
            f"{salt} exists, and a digest whose salt is lost can never be opened.",
            "Choose another path, or check the input against it with --open.",
        )
    made = commit(circuit, data, input=input, sample=sample)
    made.write(salt)
    return made.digest


def open_input(
    circuit: StrPath,
    data: "DataSource",
    salt: SaltSource,
    digest: str | None = None,
    *,
    sample: int | None = None,
    input: str | None = None,
) -> str:
    """Raise unless input and salt give `digest`, by default the one in the salt. Return it."""
    from jst.proving.inputs import encoded, read_inputs

    with open_folder(circuit) as folder:
        layout = folder.manifest.layout
    (loaded,) = load_salts(salt)
    openings = input_openings(loaded)
    named = [section for section in layout.hashed("inputs") if section.key in openings]
    is_clear = input is None and len(named) == 1
    section = named[0] if is_clear else hashed_section(layout, "inputs", input)
    if section.key not in openings and len(openings) > 1:
        raise DataError(f"{loaded.place} holds no salt for the {section.title}.", "Give its own.")
    opening = openings.get(section.key, next(iter(openings.values())))
    wanted = opening.digest if digest is None else parse_element(normal_digest(digest))
    given = read_inputs(folder.manifest, data, sample, section.names)
    opening.check(section, encoded(folder.manifest, given), wanted)
    return show_element(wanted)


def weights_digest(circuit: StrPath, digest: str | None = None) -> str:
    """The digest of the folder's hashed weights, computed anew. It must be `digest`, if given."""
    from jst.artifacts.witness import flat
    from jst.data.arrays import load_npz

    with open_folder(circuit) as folder:
        section = hashed_section(folder.manifest.layout, "weights")
        opening = read_salt(folder.checked(SALT_FILE), "weights")
        weights = flat(load_npz(folder.checked(WEIGHTS_FILE)))
    wanted = opening.digest if digest is None else parse_element(normal_digest(digest))
    opening.check(section, weights, wanted)
    return show_element(wanted)
