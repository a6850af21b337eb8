"""Stands in for a wallet and a chain: solc, and an EVM in this process."""

import json
import re
import subprocess
from pathlib import Path

import pyrevm


class Chain:
    """Compiles Solidity files, each with the contract of its name. Arguments are ABI-encoded."""

    def __init__(self, solc: str, *files: Path) -> None:
        wanted = {"*": {"*": ["evm.bytecode.object", "evm.methodIdentifiers"]}}
        settings = {"optimizer": {"enabled": True}, "evmVersion": "shanghai"}
        request = {
            "language": "Solidity",
            "sources": {file.name: {"content": file.read_text()} for file in files},
            "settings": settings | {"outputSelection": wanted},
        }
        text = subprocess.check_output(
            [solc, "--standard-json"], input=json.dumps(request).encode()
        )
        reply = json.loads(text[text.index(b"{") :])
        if "contracts" not in reply:
            raise RuntimeError(reply["errors"])
        self.code = {x.stem: reply["contracts"][x.name][x.stem]["evm"] for x in files}
        self.evm = pyrevm.EVM(spec_id="SHANGHAI")

    def deploy(self, sender: str, name: str, arguments: bytes = b"") -> str:
        """The new contract's address."""
        code = bytes.fromhex(self.code[name]["bytecode"]["object"])
        return str(self.evm.deploy(sender, code + arguments))

    def call(self, sender: str, address: str, function: str, arguments: bytes) -> bytes:
        """What the function returns. Raises RuntimeError with the reason if it reverts."""
        known = (pair for x in self.code.values() for pair in x["methodIdentifiers"].items())
        selector = next(code for name, code in known if name.startswith(f"{function}("))
        try:
            return bytes(
                self.evm.message_call(sender, address, bytes.fromhex(selector) + arguments)
            )
        except RuntimeError as error:
            if reason := re.search("0x08c379a0.{128}([0-9a-f]*)", str(error)):  # Error(string)
                raise RuntimeError(bytes.fromhex(reason[1]).rstrip(b"\0").decode()) from error
            raise


def words(*numbers: str) -> bytes:
    """Addresses or digests in hexadecimal, ABI-encoded."""
    return b"".join(int(number, 16).to_bytes(32) for number in numbers)
