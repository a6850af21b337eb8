"""What is published, and what an error says, holds no weights, inputs or salts."""

import json
import pickle
import re
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import jst
from jst.artifacts.salts import SALT
from jst.artifacts.witness import WITNESS
from tests.commands import call, ok, refused
from tests.web.helpers import need_export

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("format", ["verifier", "web"])
def test_fixed_weights_are_exported_only_when_asked(format):
    if format == "web":
        need_export("transparent")
    ok("compile", "m.onnx", "-c", "fixed")
    ok("compile", "m.onnx", "-c", "hashed", "--weight-visibility", "hashed")
    export = ["export", "--format", format, "-c"]
    message = refused(*export, "fixed", "-o", "out")
    assert "--with-weights" in message and "hashed" in message and not Path("out").exists()
    ok(*export, "fixed", "-o", "out", "--with-weights")
    assert "--with-weights" in refused(*export, "out", "-o", "again")
    for without_weights in ("hashed", "c"):
        ok(*export, without_weights, "-o", f"{without_weights}-out")
        ok(*export, without_weights, "-o", f"{without_weights}-out", "--with-weights")


def test_only_the_details_of_a_range_error_hold_numbers():
    data = np.float32([[0, 0, 0, 0], [0, 0, 98765, 0]])
    np.save("far.npy", data)
    with pytest.raises(jst.OutOfRangeError) as caught:
        jst.run_model("m.onnx", data)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        for text in (str(error), repr(error), error.message + error.remedy):
            assert "'x'" in text and re.findall(r"\d+", text) == ["1"]  # the sample's number
        assert error.details.startswith("Sample 1: Tensor 'x' holds 98765")
    assert "holds 98765" in refused("run", "m.onnx", "-i", "far.npy")


def told(action):
    """All the text of the error that `action` raises, with those that led to it."""
    with pytest.raises(jst.JstError) as caught:
        action()
    return "".join(traceback.format_exception(caught.value)) + repr(caught.value)


def test_no_error_quotes_a_salt():
    ok("compile", "m.onnx", "-c", "h", "--input-visibility", "hashed")
    ok("commit", "-c", "h", "-i", "x.npy", "--salt", "s")
    ok("witness", "-c", "h", "-i", "x.npy", "--salt", "s", "-w", "w.json")
    ok("prove", "-c", "h", "-w", "w.json", "-p", "p.json")
    salt, witness = Path("s").read_text(), Path("w.json").read_text()
    secret = re.search('"salt": "0x(.*?)"', salt)[1]
    said = [repr(jst.Salt.read("s")), call("inspect", "s").output, call("inspect", "w.json").output]
    with jst.Prover("h") as prover:
        for text in (salt, salt.replace("\n", ""), f"0x{secret}", secret):
            said += [
                told(partial(prover.prove, "x.npy", "q.json", salt=text)),
                told(partial(prover.prove_witness, text, "q.json")),
                told(partial(jst.make_witness, "h", "x.npy", "w2", salt=text)),
                told(partial(jst.verify, "h", "p.json", data="x.npy", salt=text)),
                told(partial(jst.commit_input, "h", "x.npy", text)),
                told(partial(jst.open_input, "h", "x.npy", "s", digest=text)),
                told(partial(jst.Salt.read, text)),
            ]
        for damaged in (secret.upper(), secret[:-1], f"{secret}0", f"{secret}\xff"):
            for name, kind, text in (("s2", SALT, salt), ("w2", WITNESS, witness)):
                record = json.loads(text.replace(secret, damaged))
                kind.write(name, {key: x for key, x in record.items() if key != "checksum"})
            said.append(told(partial(prover.make_proof, "x.npy", salt="s2")))
            said.append(told(partial(prover.prove_witness, "w2", "q.json")))
    Path("s.json").write_text(salt)
    for flag in ("-i", "-o"):
        for file in ("s.json", "w.json"):
            said.append(refused("verify", "-c", "h", "-p", "p.json", "--salt", "s", flag, file))
    assert not [text for text in said if secret[8:24] in text.lower()]
