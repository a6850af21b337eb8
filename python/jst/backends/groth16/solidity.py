"""What we add to gnark's verifier contract: functions that read the public values."""

import base64
import json
from collections.abc import Iterator, Sequence

from jst.backends.base import SliceFiles
from jst.backends.groth16.driver import ask, encode_elements
from jst.backends.groth16.proving import keys_argument
from jst.circuit.layout import Layout, Section
from jst.errors import JstError

SIZE_LIMIT = 24_576
"""The most bytes of code that the EVM deploys (EIP-170)."""

_FIXED_BYTES, _BYTES_PER_ELEMENT, _BYTES_PER_TENSOR = 7_400, 136, 25
"""Fitted to solc 0.8 with its optimizer, from above."""

_UNPACK = """\
    /// Reads `size` signed values of `bits` bits, from input[first] on, into values[at] and on.
    function unpack(
        uint256[{count}] calldata input, uint256 first, uint256 size, uint256 bits,
        int256[] memory values, uint256 at
    ) internal pure {{
        uint256 slots = 253 / bits;
        for (uint256 i = 0; i < size; i++) {{
            uint256 slot = (input[first + i / slots] >> ((i % slots) * bits)) & ((1 << bits) - 1);
            values[at + i] = int256(slot) - int256(uint256(1) << (bits - 1));
        }}
    }}
"""


class Solidity:
    """gnark's verifier contract, with our readers in it."""

    def check_size(self, layout: Layout) -> None:
        if (size := contract_size(layout)) > SIZE_LIMIT:
            raise JstError(
                f"With {layout.count:,} public field elements the contract would take about "
                f"{size:,} bytes, and the EVM allows {SIZE_LIMIT:,}.",
                "Compile with --input-visibility hashed or --output-visibility hashed.",
            )

    def source(self, files: SliceFiles, layout: Layout) -> str:
        added = members(layout, files.circuit)
        return str(ask("solidity", keys=keys_argument(files), members=added)["source"])

    def calldata(self, proof: bytes, publics: Sequence[int]) -> bytes:
        return base64.b64decode(ask("calldata", encode_elements(publics), proof=proof)["calldata"])


def contract_size(layout: Layout) -> int:
    """About how many bytes the contract's code takes."""
    shown = sum(len(s.tensors) for s in layout.sections if s.visibility == "public")
    return _FIXED_BYTES + _BYTES_PER_ELEMENT * layout.count + _BYTES_PER_TENSOR * shown


def members(layout: Layout, digest: str) -> str:
    """Solidity for the circuit's digest, and for reading each part of the statement."""
    lines = ["    /// The circuit's digest.", f"    bytes32 public constant CIRCUIT = 0x{digest};"]
    first = 0
    for section in layout.sections:
        if section.count:
            lines += ["", *(f"    {line}" for line in _reader(section, first, layout.count))]
        first += section.count
    return "\n".join([*lines, "", _UNPACK.format(count=layout.count)])


def _reader(section: Section, first: int, count: int) -> Iterator[str]:
    signature = f"(uint256[{count}] calldata input) public pure returns"
    if section.visibility == "hashed":
        yield f"/// The digest of the {section.role}. Compare it with the published one."
        yield f"function {section.role}Digest{signature} (uint256) {{"
        yield f"    return input[{first}];"
    else:
        yield f"/// The {section.role}, flat and in order. A real value is the integer / its scale."
        if any(tensor.encoding.words for tensor in section.tensors):
            yield "/// A word is given by its place in the list, from 0."
        if any(tensor.encoding.ordinal for tensor in section.tensors):
            yield "/// An ordinal is the bits of a float's magnitude, with the float's sign."
        yield f"function {section.role}{signature} (int256[] memory values) {{"
        yield f"    values = new int256[]({sum(tensor.size for tensor in section.tensors)});"
        at = 0
        for t in section.tensors:
            yield f"    // {json.dumps(t.name)}: shape {list(t.shape)}, {t.encoding}"
            yield f"    unpack(input, {first}, {t.size}, {t.bits}, values, {at});"
            first, at = first + t.count, at + t.size
    yield "}"
