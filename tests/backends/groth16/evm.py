"""The real Solidity compiler, and a real EVM."""

import json

import pytest

from tests.circuit.helpers import node

_SENDER = "0x" + "11" * 20
_COMPILE = """
const content = require("fs").readFileSync(process.argv[1], "utf8");
const outputSelection = {"*": {"*": ["evm.bytecode.object", "evm.methodIdentifiers"]}};
const settings = {optimizer: {enabled: true}, evmVersion: "shanghai", outputSelection};
const input = {language: "Solidity", sources: {"v.sol": {content}}, settings};
console.log(require("solc").compile(JSON.stringify(input)));
"""


class Contract:
    """A verifier contract, compiled and deployed."""

    def __init__(self, path):
        pyrevm = pytest.importorskip("pyrevm")
        result = json.loads(node("-e", _COMPILE, path.resolve()).stdout)
        assert "contracts" in result, result["errors"]
        compiled = result["contracts"]["v.sol"]["Verifier"]["evm"]
        self.selectors = {k.partition("(")[0]: v for k, v in compiled["methodIdentifiers"].items()}
        self.evm = pyrevm.EVM(spec_id="SHANGHAI")
        self.address = self.evm.deploy(_SENDER, bytes.fromhex(compiled["bytecode"]["object"]))
        self.size = len(self.evm.get_code(self.address))

    def gas(self, calldata):
        """The gas of a whole transaction, or None if it reverts."""
        try:
            self.evm.message_call(_SENDER, self.address, bytes(calldata), gas=5_000_000)
        except RuntimeError:
            return None
        return self.evm.result.gas_used

    def read(self, function, words=b""):
        """The signed words that a function returns."""
        calldata = bytes.fromhex(self.selectors[function]) + words
        data = bytes(self.evm.message_call(_SENDER, self.address, calldata))
        return [int.from_bytes(data[i : i + 32], signed=True) for i in range(0, len(data), 32)]


def public_words(calldata):
    return calldata[4 + 32 : -32 - 384]
