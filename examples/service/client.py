"""Asks server.py, and believes only a proof about this question, this request and that model.

Usage: python examples/service/client.py VERIFIER_FOLDER WEIGHT_DIGEST PORT INPUT.npy
"""

import json
import secrets
import sys
from contextlib import closing
from http.client import HTTPConnection

import numpy as np

import jst


def ask(verifier: jst.Verifier, digest: str, port: int, question: np.ndarray) -> jst.Statement:
    """The proved answer. Raises a JstError if the proof is wrong, or about anything else."""
    context = secrets.token_hex(16)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(
            "POST", "/", json.dumps({"input": question.tolist(), "context": context})
        )
        reply = connection.getresponse()
        if reply.status != 200:
            raise ConnectionError(reply.reason)
        proof = reply.read()
    return verifier.verify(proof, data=question, context=context, digests={"weights": digest})


if __name__ == "__main__":
    folder, published, number, path = sys.argv[1:]
    try:
        with jst.Verifier(folder) as loaded:
            print(ask(loaded, published, int(number), np.load(path)).sentence)
    except (jst.JstError, OSError) as error:
        sys.exit(str(error))
