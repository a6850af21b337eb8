"""A proof as it travels: the PROOF file, or the same in memory."""

from dataclasses import dataclass, field

from jst.artifacts.records import Bytes, Format, Record
from jst.files import StrPath

PROOF = Format(
    "proof", 1, "Give a file that `jst prove` wrote, whole and unchanged.", seal=None, bulk="slices"
)


@dataclass(frozen=True)
class Proof:
    """A proof and what it claims. Nothing in it is to be believed until it is verified."""

    record: Record = field(repr=False)
    """The content of its JSON file."""

    def to_bytes(self) -> bytes:
        """The content of its file."""
        return PROOF.dump(self.record)

    @classmethod
    def from_bytes(cls, content: Bytes) -> "Proof":
        """What `to_bytes` gave."""
        with PROOF.parse(content, "The proof") as record:
            return cls(record)

    def write(self, path: StrPath) -> None:
        """Write the PROOF file."""
        PROOF.write(path, self.record)

    @classmethod
    def read(cls, path: StrPath) -> "Proof":
        """Read a PROOF file."""
        with PROOF.read(path) as record:
            return cls(record)


ProofSource = Proof | Bytes | StrPath
"""A proof in memory, or the path of its file."""
