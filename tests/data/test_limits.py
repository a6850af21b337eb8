import io
import json
import os
import struct
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import onnx
import openpyxl
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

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
    (tmp_path / "hollow.npy").write_bytes(header(10**12, 0))
    Image.new("1", (8000, 8000)).save(tmp_path / "blank.png")
    write(tmp_path / "keys.json", json.dumps([{f"k{i}": 1} for i in range(5000)]))
    write(tmp_path / "twice.json", json.dumps({f"k{i}": {f"r{i}": 1} for i in range(5000)}))
    write(tmp_path / "text.json", json.dumps({"x": ["a" * 50_000, *["1"] * 50_000]}))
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
        "hollow.npy": "the limit is",
        "blank.png": "the limit is 64 MiB",
        "keys.json": "5,000 × 5,000 cells",
        "twice.json": "5,000 × 5,000 cells",
        "text.json": "not a number",
    }
    command = [sys.executable, "-c", CAPPED_READER, *causes]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=True
    )
    for line, (name, cause) in zip(done.stdout.splitlines(), causes.items(), strict=True):
        assert name in line and cause in line


def peak_bytes(job):
    """The most memory that Python and Arrow hold while `job` runs."""
    usual = pyarrow.default_memory_pool()
    POOLS.append(pyarrow.proxy_memory_pool(usual))
    pyarrow.set_memory_pool(POOLS[-1])
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] + POOLS[-1].max_memory()
    finally:
        tracemalloc.stop()
        pyarrow.set_memory_pool(usual)


POOLS = []  # A pool must outlive its buffers.


@pytest.mark.parametrize("names", ["a b", "x_0 x_1"])
def test_a_repeated_text_in_parquet_is_held_once(tmp_path, names):
    note = pyarrow.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["n" * 40_000])
    table = pyarrow.table(dict.fromkeys(names.split(), np.ones(5000)) | {"note": note})
    parquet.write_table(table, tmp_path / "a.parquet", store_schema=False)
    assert peak_bytes(lambda: read(tmp_path / "a.parquet", spec(2))) < 20e6


def test_parquet_runs_and_prefixes_count_as_they_unpack(tmp_path):
    path, run = (
        tmp_path / "a.parquet",
        pyarrow.array([[0] * 1000] * 1000, pyarrow.list_(pyarrow.int8())),
    )
    parquet.write_table(pyarrow.table({"x": pyarrow.chunked_array([run] * 10)}), path)
    with pytest.raises(DataError, match="the limit is 64 MiB"):
        read(path, spec(1000))
    texts = pyarrow.table({"x": pyarrow.chunked_array([["n" * 100_000] * 10] * 80)})
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    parquet.write_table(texts, path, compression="zstd", **options)
    with pytest.raises(DataError, match="the limit is 64 MiB"):
        read(path, spec(1, dtype=object))


def test_only_the_keys_that_the_model_names_are_gathered(tmp_path):
    path = write(tmp_path / "a.json", json.dumps([{"x": i, f"k{i}": 1} for i in range(5000)]))
    assert read(path, spec(1)).ravel().tolist() == [*range(5000)]


def test_a_workbook_costs_only_its_values(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for line in range(1, 1000):
        book.active.cell(line, 1, 0.5)
        book.active.cell(line, 16_384).number_format = "0.0"
    book.active.cell(2**20, 16_384).number_format = "0.0"
    book.save(path)
    assert peak_bytes(lambda: read(path, spec(1))) < 10e6
    book.active.cell(5, 16_384, "stray")
    book.save(path)
    with pytest.raises(DataError, match="999 × 16,384 cells"):
        read(path, spec(1))


def test_a_wide_row_takes_little_for_each_column(tmp_path):
    path = write(tmp_path / "a.csv", ",".join(["0.5"] * 10_000))
    assert peak_bytes(lambda: read(path, spec(10_000))) < 10e6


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
