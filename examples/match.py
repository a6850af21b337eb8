"""A door opens for an embedding that matches the enrolled one, and sees neither, nor the score.

The proof cannot tell where the probe came from: whoever holds the enrolled embedding and its salt
can pass. Usage: python examples/match.py
"""

import secrets
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import jst

COSINE = """
<ir_version: 8, opset_import: ["": 18]>
cosine (float[1, 64] enrolled, float[1, 64] probe) => (float[1, 1] score) {
    a = LpNormalization(enrolled)
    b = LpNormalization(probe)
    column = Transpose(b)
    score = MatMul(a, column)
}
"""
random = np.random.default_rng(0)


def embedding() -> np.ndarray:
    """Stands in for a face model's output."""
    return random.normal(size=(1, 64)).astype(np.float32)


def opens(door: jst.Verifier, digest: str, proof: bytes, challenge: str) -> bool:
    """A valid proof may well state that the score is too low, so read the fact too."""
    try:
        statement = door.verify(proof, context=challenge, digests={"inputs.enrolled": digest})
    except jst.JstError as error:
        print(error.message)
        return False
    print(statement.sentence)
    return statement.revealed == [[True]]


def main(circuit: Path) -> None:
    """Enrol a face, then try it, its old proof, and a stranger's."""
    faces = [embedding() for _ in range(64)]
    pairs = [{"enrolled": x, "probe": x * (i % 2) + embedding() / 2} for i, x in enumerate(faces)]
    shown = jst.Visibility({"enrolled": "hashed"}, reveal=["score >= 0.62"], bind_context=True)
    model = onnx.parser.parse_model(COSINE)
    jst.compile_model(model, circuit, data=pairs, visibility=shown, backend="transparent")

    face = embedding()
    salt = jst.commit(circuit, {"enrolled": face}, input="enrolled")  # The door gets its digest.

    with jst.Prover(circuit) as phone, jst.Verifier(circuit) as door:

        def attempt(probe: np.ndarray) -> tuple[bytes, str]:
            challenge = secrets.token_hex(16)  # The door draws it, and takes it only once.
            made = phone.make_proof(
                {"enrolled": face, "probe": probe}, salt=salt, context=challenge
            )
            return made.proof.to_bytes(), challenge

        proof, challenge = attempt(face + embedding() / 2)
        print("Same face:", opens(door, salt.digest, proof, challenge))
        print("Replay:", opens(door, salt.digest, proof, secrets.token_hex(16)))
        print("Stranger:", opens(door, salt.digest, *attempt(embedding())))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder, "circuit"))
