"""The finished slices of a proof that is under way, kept beside it so that it can go on.

The file is a JOURNAL record with the job's secrets, and then a line of JSON for each finished
slice. Lines are appended, so a slice is written once. Version 1 has the slices inside the record.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from jst.artifacts.keys import Keys
from jst.artifacts.manifest import Manifest
from jst.artifacts.proof import CircuitProof, SliceProof
from jst.artifacts.records import Format, Record, parse_element, show_element
from jst.artifacts.salts import Opening, openings_from_json, openings_to_json
from jst.errors import JstError
from jst.files import append_bytes, is_device, is_private, set_aside, stored_format, write_bytes

if TYPE_CHECKING:
    from jst.artifacts.witness import Witness

JOURNAL = Format("journal", 2, "Delete it, or give the proof another name.", private=True)


def journal_path(proof: Path) -> Path:
    """Where the journal of `proof` lies."""
    return proof.with_name(f"{proof.name}.partial")


def link_salts(manifest: Manifest) -> dict[int, int]:
    """A new secret salt for each link."""
    field = manifest.backend.field
    return {link: field.new_salt() for entry in manifest.slices for link in entry.links}


class Journal:
    """The `witness`, the `salts` of its links, and the slices that are `done` with those.

    An earlier journal is taken up if it is for the same keys, input and context, and for the
    openings that are `fixed` already. It holds salts, so one that others could have read or written
    is ignored. Without the path of a `proof`, nothing is written.
    """

    def __init__(
        self,
        proof: Path | None,
        manifest: Manifest,
        keys: Keys,
        witness: "Witness",
        fixed: Mapping[str, Opening],
    ) -> None:
        self.witness, self.salts = witness, link_salts(manifest)
        self.done: dict[int, SliceProof] = {}
        self._path, self._manifest, self._keys = Path(), manifest, keys
        self._subject = ""
        self._written: tuple[int, int] | None = None
        if manifest.sliced and proof is not None and not is_device(proof):
            self._path = journal_path(proof)
            given = {key: [each.salt, each.digest] for key, each in fixed.items()}
            parts = [manifest.digest, keys.id, witness.inputs, given]
            subject = json.dumps(parts + [witness.context] * bool(witness.context), sort_keys=True)
            self._subject = hashlib.sha256(subject.encode()).hexdigest()
            if self._path.is_file() and stored_format(self._path) != "journal":
                set_aside(self._path, "is not the journal of a proof")
            if is_private(self._path):
                self._resume()

    def add(self, number: int, proof: SliceProof) -> None:
        """Keep a finished slice."""
        if proof.key != self._keys.ids[number]:
            raise JstError(
                f"The keys in {self._keys.path} were replaced meanwhile.", "Start again."
            )
        self.done[number] = proof
        if not self._subject:
            return
        if self._written is not None and self._written == self._stamp():
            append_bytes(self._path, self._line(number))
        else:  # Whatever lies there may end in half a line, or belong to another job.
            fields = {
                "subject": self._subject,
                "openings": openings_to_json(self.witness.openings),
                "salts": {str(link): show_element(salt) for link, salt in self.salts.items()},
            }
            content = b"".join([JOURNAL.dump(fields), *map(self._line, self.done)])
            write_bytes(self._path, content, private=True)
        self._written = self._stamp()

    def proof(self) -> CircuitProof:
        """The proof, once every slice is done."""
        slices = [self.done[number] for number in sorted(self.done)]
        return CircuitProof(self._manifest, slices, self.witness.context)

    def discard(self) -> None:
        """Forget the salts of the links: no other proof may use them."""
        if self._subject:
            self._path.unlink(missing_ok=True)

    def _line(self, number: int) -> bytes:
        written = self.done[number].to_json(self._manifest.backend)
        return msgspec.json.encode({str(number): written}) + b"\n"

    def _stamp(self) -> tuple[int, int] | None:
        with suppress(OSError):
            found = self._path.stat()
            return found.st_ino, found.st_size
        return None

    def _resume(self) -> None:
        head, end, lines = self._path.read_bytes().partition(b"\n}\n")
        with JOURNAL.parse(head + end, str(self._path)) as record:
            if record["subject"] != self._subject:
                return
            self.witness = replace(self.witness, openings=openings_from_json(record["openings"]))
            self.salts = {link: parse_element(record["salts"][str(link)]) for link in self.salts}
            slices, backend = dict(record.get("slices", {})), self._manifest.backend
            with suppress(msgspec.DecodeError):  # A crash may have cut the last line short.
                for line in lines.splitlines():
                    slices |= msgspec.json.decode(line, type=Record)
            self.done = {int(k): SliceProof.from_json(x, backend) for k, x in slices.items()}
