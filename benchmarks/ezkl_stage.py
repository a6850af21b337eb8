"""One stage of EZKL, run by EZKL's own Python: ezkl_stage.py STAGE FOLDER [NUMBER...]."""

import json
import os
import sys
from pathlib import Path

import ezkl


def calibrate(scale: int, max_logrows: int) -> None:
    """Settings for a private input, fixed weights and a public output, at one scale."""
    arguments = ezkl.PyRunArgs()
    arguments.input_visibility = "private"
    arguments.param_visibility = "fixed"
    arguments.output_visibility = "public"
    ezkl.gen_settings("model.onnx", "settings.json", arguments)
    ezkl.calibrate_settings(
        "calibration.json",
        "model.onnx",
        "settings.json",
        "resources",
        scales=[scale],
        max_logrows=max_logrows,
    )


def outputs() -> None:
    """Print the real outputs for each test sample."""
    results = []
    for path in sorted(Path().glob("test-*.json")):
        ezkl.gen_witness(str(path), "circuit", "witness.json")
        witness = json.loads(Path("witness.json").read_text())
        results.append([float(x) for x in witness["pretty_elements"]["rescaled_outputs"][0]])
    print(json.dumps(results))


STAGES = {
    "calibrate": calibrate,
    "compile": lambda: ezkl.compile_circuit("model.onnx", "circuit", "settings.json"),
    "outputs": outputs,
    "srs": lambda logrows: ezkl.gen_srs("srs", logrows),
    "setup": lambda: ezkl.setup("circuit", "vk", "pk", "srs"),
    "witness": lambda: ezkl.gen_witness("test-000.json", "circuit", "witness.json"),
    "prove": lambda: ezkl.prove("witness.json", "circuit", "pk", "proof.json", "srs"),
    "verify": lambda: ezkl.verify("proof.json", "settings.json", "vk", "srs"),
}

if __name__ == "__main__":
    stage, folder, *numbers = sys.argv[1:]
    os.chdir(folder)
    sys.exit(STAGES[stage](*map(int, numbers)) is False)
