"""XGBoost with 100 trees of depth 6 on 30 raw columns: agreement, constraints and proving time."""

import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnxmltools
import onnxruntime
import xgboost
from measured import jst
from onnxmltools.convert.common.data_types import FloatTensorType

from jst.tensors import Array

COLUMNS, TRAINING, UNSEEN, CALIBRATION = 30, 20_000, 10_000, 24


def table() -> tuple[Array, Array]:
    """Rows whose columns have sizes from 1e-6 to 1e9 and a few holes, and a noisy class."""
    random = np.random.default_rng(0)
    z = random.normal(size=(TRAINING + UNSEEN, COLUMNS))
    score = z @ random.normal(size=COLUMNS) / 3 + z[:, 0] * z[:, 1] + np.sin(2 * z[:, 2])
    rows = (z * np.logspace(-6, 9, COLUMNS)).astype(np.float32)
    rows[random.random(rows.shape) < 0.03] = np.nan
    return rows, (score + random.normal(size=len(z)) > 0).astype(np.int64)


def prepare(folder: Path) -> Array:
    """Write the model and its data, and return float ONNX Runtime's labels of the unseen rows."""
    rows, classes = table()
    trained = xgboost.XGBClassifier(n_estimators=100, max_depth=6, n_jobs=1)
    trained.fit(rows[:TRAINING], classes[:TRAINING])
    types = [("x", FloatTensorType([None, COLUMNS]))]
    model = onnxmltools.convert_xgboost(trained, initial_types=types).SerializeToString()
    (folder / "trees.onnx").write_bytes(model)
    np.save(folder / "calibration.npy", rows[:CALIBRATION])
    np.save(folder / "unseen.npy", rows[TRAINING:])
    return np.asarray(onnxruntime.InferenceSession(model).run(["label"], {"x": rows[TRAINING:]})[0])


def main() -> None:
    """Print a table with a column for each backend."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wanted, model = prepare(folder), folder / "trees.int64.onnx"
        unseen, proof = folder / "unseen.npy", folder / "proof.json"
        jst("quantize", folder / "trees.onnx", "-d", folder / "calibration.npy")
        jst("run", model, "-i", unseen, "-o", folder / "out.npz")
        same = int((np.load(folder / "out.npz")["label"].ravel() == wanted).sum())
        print(f"Labels that match: {same:,} of {UNSEEN:,}\n")
        print("| Backend | Constraints | `setup` | `prove` | `verify` |\n|---|--:|--:|--:|--:|")
        for backend in ("groth16", "transparent"):
            circuit = ("-c", folder / backend)
            compiled = json.loads(jst("compile", model, *circuit, "--backend", backend).output)
            setup = jst("setup", *circuit).seconds
            proving = ("prove", *circuit, "-i", unseen, "--sample", 0, "-p", proof)
            prove = statistics.median(jst(*proving).seconds for _ in range(3))
            verify = jst("verify", *circuit, "-p", proof).seconds
            times = " | ".join(f"{seconds:.2f} s" for seconds in (setup, prove, verify))
            print(f"| {backend} | {compiled['constraints']:,} | {times} |")


if __name__ == "__main__":
    main()
