import io
import json
import os
import struct
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from PIL import Image

from jst.errors import DataError
from tests.data.helpers import png_chunk, read, spec, write

CAPPED_READER = """
import resource, sys
import numpy as np, onnx, PIL.Image
from jst.data.samples import read_samples
from jst.errors import DataError
from jst.tensors import TensorSpec
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**26, used + 2**26))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        read_samples(path, [TensorSpec("x", np.dtype("f4"), (1, 4))])
    except DataError as error:
        print(error.message)
"""


def header(*shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc and rlimits")
def test_files_past_the_limits_are_refused_in_little_memory_and_time(tmp_path):
    with zipfile.ZipFile(tmp_path / "inflates.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header(9 << 20, 4) + bytes(144 << 20))
    with zipfile.ZipFile(tmp_path / "declares.npz", "w") as archive:
        archive.writestr("x.npy", header(10**12, 4))
    (tmp_path / "declares.npy").write_bytes(header(10**12, 4))
    onnx.save_tensor(onnx.TensorProto(dims=[10**12, 4], data_type=1), tmp_path / "declares.pb")
    size = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0))
    (tmp_path / "declares.png").write_bytes(b"\x89PNG\r\n\x1a\n" + size + png_chunk(b"IDAT", b"x"))
    write(tmp_path / "deep.json", "[" * 200_000)
    for name, length in (("long.csv", 1 << 29), ("long.npy", 9 << 30)):
        os.truncate(write(tmp_path / name, ""), length)
    os.mkfifo(tmp_path / "pipe.json")
    causes = {
        "inflates.npz": "unpacked, takes 144 MiB",
        "declares.npz": "declares 16,000,000,000,000 bytes",
        "declares.npy": "declares 16,000,000,000,000 bytes",
        "declares.pb": "damaged",
        "declares.png": "more than 67,108,864 pixels",
        "deep.json": "nested too deeply",
        "long.csv": "limit is 256 MiB",
        "long.npy": "limit is 8,192 MiB",
        "pipe.json": "not a regular file",
    }
    command = [sys.executable, "-c", CAPPED_READER, *causes]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=True
    )
    for line, (name, cause) in zip(done.stdout.splitlines(), causes.items(), strict=True):
        assert name in line and cause in line


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_nothing_is_unpickled(tmp_path, name, save):
    save(tmp_path / name, np.array([Trap(tmp_path / "sprung")]))
    with pytest.raises(DataError, match="pickled"):
        read(tmp_path / name, spec(1))
    assert not (tmp_path / "sprung").exists()


def test_a_tensor_may_not_point_at_another_file(tmp_path):
    tensor = onnx.TensorProto(dims=[1], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="other")
    onnx.save_tensor(tensor, tmp_path / "a.pb")
    with pytest.raises(DataError, match="another file"):
        read(tmp_path / "a.pb", spec(1))


PIXELS = np.arange(16, dtype=np.uint8).reshape(4, 4) * 15
SAVERS = {
    "a.npz": lambda path: np.savez_compressed(path, x=PIXELS),
    "b.npz": lambda path: np.savez(path, x=PIXELS),
    "a.png": lambda path: Image.fromarray(PIXELS).save(path),
    "a.jpg": lambda path: Image.fromarray(PIXELS).save(path),
    "a.npy": lambda path: np.save(path, PIXELS),
    "a.pb": lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(PIXELS), path),
    "a.json": lambda path: write(path, json.dumps({"x": PIXELS.tolist()})),
    "a.csv": lambda path: np.savetxt(path, PIXELS, "%d", ","),
}
WITH_CHECKSUMS = ("a.npz", "b.npz", "a.png")


@pytest.mark.parametrize("name", SAVERS)
def test_damage_gives_a_clear_error_or_a_well_formed_sample(tmp_path, name):
    path, rng, refused = tmp_path / name, np.random.default_rng(0), 0
    SAVERS[name](path)
    content, clean = path.read_bytes(), read(path, spec(4, 4))
    for trial in range(200):
        damaged, at = bytearray(content), rng.integers(len(content))
        damaged[at:] = b"" if trial % 4 == 0 else rng.bytes(1) + damaged[at + trial % 2 :]
        path.write_bytes(damaged)
        try:
            got = read(path, spec(4, 4))
        except DataError as error:
            refused += 1
            assert name in error.message and error.remedy
        else:
            assert got.shape == clean.shape and np.isfinite(got).all()
            assert name not in WITH_CHECKSUMS or (got == clean).all()
    assert refused > 50
