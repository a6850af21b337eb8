"""Digests that are published ahead of any proof."""

from pathlib import Path
from typing import TYPE_CHECKING

from jst.artifacts.folder import SALT_FILE, WEIGHTS_FILE, open_folder
from jst.artifacts.records import normal_digest, parse_element, show_element
from jst.artifacts.salts import Opening, read_salt, write_salts
from jst.circuit.layout import Section
from jst.errors import JstError
from jst.files import StrPath

if TYPE_CHECKING:
    from jst.data.samples import DataSource


def commit_input(
    circuit: StrPath, data: "DataSource", salt: StrPath, *, sample: int | None = None
) -> str:
    """Return the input's digest, to publish, and write its new salt, to keep secret.

    A verifier folder is enough. An existing salt file is never replaced.
    """
    from jst.proving.inputs import read_inputs

    with open_folder(circuit) as folder:
        folder.protect(salt)
    section = _hashed(folder.manifest.layout.inputs)
    if Path(salt).exists():
        raise JstError(
            f"{salt} exists, and a digest whose salt is lost can never be opened.",
            "Choose another path, or check the input against it with --open.",
        )
    opening = Opening.fresh(section, read_inputs(folder.manifest, data, sample))
    write_salts(salt, {"inputs": opening})
    return show_element(opening.digest)


def open_input(
    circuit: StrPath,
    data: "DataSource",
    salt: StrPath,
    digest: str | None = None,
    *,
    sample: int | None = None,
) -> str:
    """Raise unless input and salt give `digest`, by default the one in the salt file. Return it."""
    from jst.proving.inputs import read_inputs

    with open_folder(circuit) as folder:
        section = _hashed(folder.manifest.layout.inputs)
    opening = read_salt(salt, "inputs")
    wanted = opening.digest if digest is None else parse_element(normal_digest(digest))
    opening.check(section, read_inputs(folder.manifest, data, sample), wanted)
    return show_element(wanted)


def weights_digest(circuit: StrPath, digest: str | None = None) -> str:
    """The digest of the folder's hashed weights, computed anew. It must be `digest`, if given."""
    from jst.artifacts.witness import flat
    from jst.data.formats.numpy_files import load_npz

    with open_folder(circuit) as folder:
        section = _hashed(folder.manifest.layout.weights)
        opening = read_salt(folder.checked(SALT_FILE), "weights")
        weights = flat(load_npz(folder.checked(WEIGHTS_FILE)))
    wanted = opening.digest if digest is None else parse_element(normal_digest(digest))
    opening.check(section, weights, wanted)
    return show_element(wanted)


def _hashed(section: Section) -> Section:
    if section.visibility != "hashed":
        raise JstError(
            f"This circuit's {section.role} are {section.visibility}, so they have no digest.",
            f"Compile it with --{section.role[:-1]}-visibility hashed.",
        )
    return section
