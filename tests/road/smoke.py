"""Checks the jst that is installed beside this Python: both backends and their web exports.

Usage: python -I smoke.py. jst runs with an empty PATH, so it finds no Go, cargo or Node.js.
Only this script needs Node.js, to run the exported verifiers.
"""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

JST = Path(sysconfig.get_path("scripts"), "jst")
VERIFY = """
import { readFileSync } from "node:fs";
const { verify } = await import(process.argv[1]);
console.log(JSON.stringify(await verify(readFileSync(process.argv[2]))));
"""


def jst(*words, status=0):
    environment = os.environ | {"PATH": "", "PYTHONPATH": ""}
    done = subprocess.run([JST, *words, "--json"], env=environment, stdout=subprocess.PIPE)
    assert done.returncode == status, done
    return json.loads(done.stdout)


def check_backend(backend, circuit, proof, other_proof):
    web = circuit.with_name(f"{backend}-web")
    jst("export", "-c", circuit, "--format", "web", "-o", web, "--with-weights")
    native = jst("verify", "-c", circuit, "-p", proof)
    jst("verify", "-c", circuit, "-p", other_proof, status=1)
    node = [shutil.which("node"), "--input-type=module", "-e", VERIFY]
    in_node = json.loads(subprocess.check_output([*node, (web / "verify.mjs").as_uri(), proof]))
    assert native["backend"] == in_node["backend"] == backend
    assert native["valid"] and native["rescaled_output"] == in_node["rescaled_output"]
    print(f"{backend}: proved, and verified by jst and by its web export")


def main(folder):
    assert jst("demo", "-o", folder)["digit"] == 7
    transparent, groth16 = folder / "proof.json", folder / "groth16-proof.json"
    check_backend("transparent", folder / "circuit", transparent, groth16)
    check_backend("groth16", folder / "groth16-circuit", groth16, transparent)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary, "é demo"))
