"""The verifier contract: its source, its size, and calls to it."""

import base64
import logging
from collections.abc import Sequence

from jst.backends.base import SliceFiles
from jst.backends.groth16.driver import ask, encode_elements
from jst.backends.groth16.proving import keys_argument
from jst.backends.groth16.readers import has_own_digest, members
from jst.circuit.layout import Layout
from jst.errors import JstError

SIZE_LIMIT = 24_576
"""The most bytes of code that the EVM deploys (EIP-170)."""

# Fitted to solc 0.8 with its optimizer, from above.
_FIXED_BYTES, _BYTES_PER_ELEMENT, _BYTES_PER_TENSOR = 7_400, 136, 25
_FACTS_BYTES, _CONTEXT_BYTES, _NAMES_BYTES, _BYTES_PER_NAME = 150, 600, 120, 75


class Solidity:
    """gnark's verifier contract, with our readers in it."""

    def check_size(self, layout: Layout) -> None:
        if not layout.count:
            raise JstError(
                "This circuit's proofs show nothing, so a contract would have nothing to check.",
                "Compile with --reveal, or with an input or an output that is not private.",
            )
        if (size := contract_size(layout, named=False)) > SIZE_LIMIT:
            raise JstError(
                f"With {layout.count:,} public field elements the contract would take about "
                f"{size:,} bytes, and the EVM allows {SIZE_LIMIT:,}.",
                "Compile with --input-visibility hashed or --output-visibility hashed.",
            )

    def source(self, files: SliceFiles, layout: Layout) -> str:
        if not (named := contract_size(layout) <= SIZE_LIMIT):
            logging.getLogger(__name__).warning(
                "The contract has no readers by name, since it would not fit the EVM with them."
            )
        added = members(layout, files.circuit, named=named)
        return str(ask("solidity", keys=keys_argument(files), members=added)["source"])

    def calldata(self, proof: bytes, publics: Sequence[int]) -> bytes:
        return base64.b64decode(ask("calldata", encode_elements(publics), proof=proof)["calldata"])


def contract_size(layout: Layout, *, named: bool = True) -> int:
    """About how many bytes the contract's code takes, with or without its readers by name."""
    shown = sum(len(s.tensors) for s in layout.sections if s.visibility == "public")
    names = shown + sum(map(has_own_digest, layout.sections))
    return (
        _FIXED_BYTES
        + _BYTES_PER_ELEMENT * layout.count
        + _BYTES_PER_TENSOR * shown
        + _FACTS_BYTES * (layout.revealed is not None)
        + _CONTEXT_BYTES * layout.binds_context
        + (_NAMES_BYTES + _BYTES_PER_NAME * names) * named
    )
