"""A contract lends on a committed record, and learns only whether its risk is below 0.2.

Usage: pip install pyrevm && python examples/credit/loan.py SOLC, the path of solc or solcjs 0.8
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from chain import Chain, words

import jst

# The record is a yearly income, a debt, years in work and missed payments. The weights are made up.
RISK = """
<ir_version: 8, opset_import: ["": 18]>
risk (float[1, 4] record) => (float[1, 1] risk)
<float[4, 1] weights = {-0.00004, 0.00006, -0.1, 0.9}, float[1] bias = {-0.5}> {
    odds = Gemm(record, weights, bias)
    risk = Sigmoid(odds)
}
"""
BUREAU, ANN, BO = (f"0x{digit * 40}" for digit in "123")
RECORDS = {ANN: np.array([[72_000, 9_000, 6, 0]]), BO: np.array([[31_000, 28_000, 1, 3]])}


def main(folder: Path, solc: str) -> None:
    """Deploy the contracts, and let Ann and Bo apply."""
    circuit, typical = folder / "circuit", np.random.default_rng(0).random((200, 4))
    shown = jst.Visibility("hashed", reveal=["risk < 0.2"], bind_context=True)
    model = onnx.parser.parse_model(RISK)
    jst.compile_model(
        model, circuit, data=typical * [150_000, 60_000, 30, 6], visibility=shown, backend="groth16"
    )
    jst.setup_keys(circuit)  # Whoever runs this could forge proofs: the lender, or a ceremony.
    source = jst.export_circuit(circuit, "solidity", folder / "Verifier.sol")
    chain = Chain(solc, source, Path(__file__).with_name("Lender.sol"))
    lender = chain.deploy(BUREAU, "Lender", words(chain.deploy(BUREAU, "Verifier")))

    salts = {who: jst.commit(circuit, record) for who, record in RECORDS.items()}
    for who, salt in salts.items():  # The bureau publishes the digest, and hands over the salt.
        chain.call(BUREAU, lender, "register", words(who, salt.digest))

    def application(sender: str, owner: str) -> bytes:
        context = f"0x{chain.call(sender, lender, 'challenge', words(sender)).hex()}"
        proof = folder / "proof.json"
        jst.prove(circuit, RECORDS[owner], proof, salt=salts[owner], context=context)
        return jst.encode_calldata(circuit, proof)[4:]  # `borrow` takes `verifyProof`'s arguments.

    def borrow(title: str, sender: str, arguments: bytes) -> None:
        try:
            chain.call(sender, lender, "borrow", arguments)
            print(f"{title}: granted")
        except RuntimeError as reason:
            print(f"{title}: {reason}")

    first = application(ANN, ANN)
    borrow("Bo with Ann's proof", BO, first)
    borrow("Ann", ANN, first)
    borrow("Ann with the same proof", ANN, first)
    borrow("Ann with a new proof", ANN, application(ANN, ANN))
    borrow("Bo with Ann's record", BO, application(BO, ANN))
    borrow("Bo", BO, application(BO, BO))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1])
