"""A context: text that ties a proof to one request. Only the standard library is used."""

import hashlib
import re

from jst.circuit.field import Field
from jst.errors import DataError

CONTEXT_NAME = "jst.context"
"""The private value that a program publishes as the context."""

CONTEXT_BITS = 248
MOST_CHARACTERS = 4096

_BYTES = re.compile("0x([0-9a-fA-F]{2})+")


def normal_context(text: str) -> str:
    """A context as proofs show it: as given, but for bytes in hexadecimal, in lower case."""
    if not isinstance(text, str) or not 0 < len(text) <= MOST_CHARACTERS:
        raise DataError(
            f"A context must be a text of 1 to {MOST_CHARACTERS:,} characters.",
            "Give a nonce, an address or a request id.",
        )
    if re.search("[\ud800-\udfff]", text):
        raise DataError("The context is not valid Unicode.", "Give bytes as 0x and their digits.")
    return text.lower() if _BYTES.fullmatch(text) else text


def context_elements(text: str, field: Field) -> list[int]:
    """The first 248 bits of a SHA-256, in as many elements as a digest has, the highest first.

    Hashed is a 0 and the text's UTF-8, or for 0x and hexadecimal digits a 1 and those bytes. So a
    contract needs no text: `sha256(abi.encodePacked(uint8(1), msg.sender, nonce))`.
    """
    message = b"\1" + bytes.fromhex(text[2:]) if _BYTES.fullmatch(text) else b"\0" + text.encode()
    number = int.from_bytes(hashlib.sha256(message).digest()[: CONTEXT_BITS // 8])
    width = CONTEXT_BITS // field.sponge.size
    return [number >> shift & (1 << width) - 1 for shift in range(0, CONTEXT_BITS, width)][::-1]
