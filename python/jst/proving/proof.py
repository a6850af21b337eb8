"""The PROOF file. It comes from strangers, so nothing in it is believed until it is verified."""

import re
from dataclasses import dataclass
from pathlib import Path

from jst.backends.gnark.driver import ask, encode_elements
from jst.errors import FormatError, InvalidProofError
from jst.files import StrPath
from jst.proving.keys import Keys, reading_keys
from jst.proving.manifest import Manifest
from jst.proving.records import Format, Record, check_circuit, parse_element, show_element
from jst.proving.statement import Statement

PROOF = Format("proof", 1, "Give a file that `jst prove` wrote, whole and unchanged.", seal=None)
_PROOF_BYTES = 384
_FIXED_BYTES, _BYTES_PER_VALUE = 1 << 16, 500
"""Room for any indentation, many times what `write` needs."""


@dataclass(frozen=True)
class Proof:
    """A Groth16 proof in the EVM's encoding, the key that it is for, and its public values."""

    manifest: Manifest
    key: str
    points: bytes
    publics: list[int]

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
            (only,) = record["slices"]
            if not re.fullmatch(f"0x[0-9a-f]{{{2 * _PROOF_BYTES}}}", only["proof"]):
                raise ValueError(f"the proof is not {_PROOF_BYTES} bytes in hexadecimal")
            publics = [parse_element(text) for text in only["public"]]
            proof = cls(manifest, str(only["key"]), bytes.fromhex(only["proof"][2:]), publics)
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
        if self.key != keys.id:
            raise FormatError(
                f"The proof was made with other keys ({self.key[:12]}) than those in {keys.path} "
                f"({keys.id[:12]}).",
                "Each setup gives new keys. Prove and verify with the keys of one setup.",
            )
        with reading_keys():
            values = encode_elements(self.publics)
            reply = ask("verify", values, keys=keys.handle, proof=self.points)
        if reply["valid"] is not True:
            raise InvalidProofError(
                f"The proof is not valid: {reply['reason']}.", "Do not rely on what it states."
            )
        return self.statement

    def _fields(self) -> Record:
        publics = [show_element(element) for element in self.publics]
        only = {"key": self.key, "proof": f"0x{self.points.hex()}", "public": publics}
        return {"circuit": self.manifest.digest, **self.statement.to_json(), "slices": [only]}


def _most_bytes(manifest: Manifest) -> int:
    shown = [t for s in manifest.layout.sections if s.visibility == "public" for t in s.tensors]
    return _FIXED_BYTES + _BYTES_PER_VALUE * sum(t.size + len(t.name) for t in shown)
