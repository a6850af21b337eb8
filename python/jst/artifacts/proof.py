"""The PROOF file. It comes from strangers, so nothing in it is believed until it is verified."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jst.artifacts.keys import Keys, reading_keys
from jst.artifacts.manifest import Manifest
from jst.artifacts.records import Format, Record, check_circuit, parse_element, show_element
from jst.artifacts.statement import Statement
from jst.backends.groth16.driver import Gnark, encode_elements
from jst.errors import FormatError, InvalidProofError
from jst.files import StrPath

PROOF = Format("proof", 1, "Give a file that `jst prove` wrote, whole and unchanged.", seal=None)
_DISTRUST = "Do not rely on what it states."
_PROOF_BYTES, _VALUES_PER_PROOF = 384, 12
_FIXED_BYTES, _BYTES_PER_VALUE = 1 << 16, 500
"""Room for any indentation, many times what `write` needs."""


@dataclass(frozen=True)
class SliceProof:
    """A Groth16 proof in the EVM's encoding, the key that it is for, and its public values."""

    key: str
    points: bytes
    publics: list[int]

    @classmethod
    def from_json(cls, record: Record) -> "SliceProof":
        """What `to_json` wrote. Raises ValueError for any other spelling."""
        if not re.fullmatch(f"0x[0-9a-f]{{{2 * _PROOF_BYTES}}}", record["proof"]):
            raise ValueError(f"the proof is not {_PROOF_BYTES} bytes in hexadecimal")
        publics = [parse_element(text) for text in record["public"]]
        return cls(str(record["key"]), bytes.fromhex(record["proof"][2:]), publics)

    def to_json(self) -> Record:
        """As plain data."""
        publics = [show_element(element) for element in self.publics]
        return {"key": self.key, "proof": f"0x{self.points.hex()}", "public": publics}


@dataclass(frozen=True)
class Proof:
    """A proof for each of the manifest's slices, in order."""

    manifest: Manifest
    slices: list[SliceProof]

    @property
    def publics(self) -> list[int]:
        """The statement's field elements. Raises unless all slices are there and agree on links."""
        return join_publics(self.manifest, [each.publics for each in self.slices])

    @property
    def statement(self) -> Statement:
        """What the public values say."""
        return Statement.of(self.manifest.layout, self.publics)

    def write(self, path: StrPath) -> None:
        """Write the PROOF file."""
        PROOF.write(path, self._fields())

    @classmethod
    def read(cls, path: StrPath, manifest: Manifest) -> "Proof":
        """Read a PROOF file that says nothing but what its public values do. Not yet verified."""
        with PROOF.read(Path(path), _most_bytes(manifest)) as record:
            check_circuit(path, record["circuit"], manifest.digest)
            proof = cls(manifest, [SliceProof.from_json(each) for each in record["slices"]])
            expected = PROOF.record(proof._fields()) | {"version": record["version"]}
            for key in sorted(record.keys() | expected.keys()):
                if key not in record or key not in expected or record[key] != expected[key]:
                    raise InvalidProofError(
                        f"{path} was changed: {key[:40]!r} is not what its public values state.",
                        PROOF.remedy,
                    )
            return proof

    def verify(self, keys: Keys) -> Statement:
        """Return what is proved, or raise."""
        statement = self.statement
        with reading_keys(), Gnark() as gnark:
            for number, each in enumerate(self.slices):
                place = f"Slice {number} of the proof" if len(self.slices) > 1 else "The proof"
                if each.key != keys.ids[number]:
                    raise FormatError(
                        f"{place} was made with other keys ({each.key[:12]}) than those in "
                        f"{keys.path} ({keys.ids[number][:12]}).",
                        "Each setup gives new keys. Prove and verify with the keys of one setup.",
                    )
                values = encode_elements(each.publics)
                reply = gnark.ask("verify", values, keys=keys.handle(number), proof=each.points)
                if reply["valid"] is not True:
                    raise InvalidProofError(f"{place} is not valid: {reply['reason']}.", _DISTRUST)
        return statement

    def _fields(self) -> Record:
        slices = [each.to_json() for each in self.slices]
        return {"circuit": self.manifest.digest, **self.statement.to_json(), "slices": slices}


def join_publics(manifest: Manifest, publics: Sequence[Sequence[int]]) -> list[int]:
    """The statement's field elements, from each slice's public values. Raises at a broken link."""
    if len(publics) != len(manifest.slices):
        raise InvalidProofError(
            f"The proof has {len(publics)} slices, and the circuit {len(manifest.slices)}.",
            _DISTRUST,
        )
    shown: dict[int, int] = {}
    digests: dict[int, tuple[int, int]] = {}
    for number, (entry, values) in enumerate(zip(manifest.slices, publics, strict=True)):
        places = [place for run in entry.shows for place in range(*run)]
        if len(values) != (count := len(places) + len(entry.links)):
            raise InvalidProofError(
                f"Slice {number} does not have {count} public values.", _DISTRUST
            )
        shown.update(zip(places, values, strict=False))
        for link, digest in zip(entry.links, values[len(places) :], strict=True):
            sender, sent = digests.setdefault(link, (number, digest))
            if digest != sent:
                raise InvalidProofError(
                    f"Slice {number} does not go on from slice {sender}: link {link} differs.",
                    _DISTRUST,
                )
    return [shown[place] for place in range(manifest.layout.count)]


def _most_bytes(manifest: Manifest) -> int:
    shown = [t for s in manifest.layout.sections if s.visibility == "public" for t in s.tensors]
    values = sum(t.size + len(t.name) for t in shown)
    values += sum(len(entry.links) + _VALUES_PER_PROOF for entry in manifest.slices)
    return _FIXED_BYTES + _BYTES_PER_VALUE * values
