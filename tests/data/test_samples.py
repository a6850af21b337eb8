import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from jst.data.samples import pick_sample, random_samples, read_samples
from jst.errors import DataError
from tests.data.helpers import read, spec, write

VALUES = np.arange(24, dtype=np.float32).reshape(4, 1, 2, 3)


@pytest.mark.parametrize(
    ("stored", "declared", "expected"),
    [
        ((1, 2, 3), (1, 2, 3), (1, 1, 2, 3)),
        ((4, 2, 3), (1, 2, 3), (4, 1, 2, 3)),
        ((4, 1, 2, 3), (1, 2, 3), (4, 1, 2, 3)),
        ((4, 2, 3), (2, 2, 3), (2, 2, 2, 3)),
        ((4, 2, 3), (None, 2, 3), (4, 1, 2, 3)),
        ((2, 4, 3), (None, 3), (2, 4, 3)),
        ((1, 3, 48, 64), (None, 3, None, None), (1, 1, 3, 48, 64)),
        ((3, 5, 6), (None, 3, None, None), (1, 1, 3, 5, 6)),
        ((5, 2, 3), (1, 1, 2, 3), (5, 1, 1, 2, 3)),
        ((2, 3), (1, 1, 2, 3), (1, 1, 1, 2, 3)),
        ((), (), (1,)),
        ((3,), (), (3,)),
        ((0, 2), (0, 2), (1, 0, 2)),
    ],
)
def test_samples_lie_along_axis_0(stored, declared, expected):
    array = np.arange(np.prod(stored, dtype=int)).reshape(stored)
    np.testing.assert_array_equal(
        read(array, spec(*declared)), np.float32(array.reshape(expected)), strict=True
    )


@pytest.mark.parametrize(
    ("data", "specs", "message"),
    [
        ({"y": VALUES}, [spec(1, 2, 3)], "lacks the input 'x' and has 'y'"),
        ({"x": VALUES, "y": 1}, [spec(1, 2, 3)], "has 'y'"),
        (VALUES, [spec(1, 2, 3), spec(name="y")], "1 input.*has 2"),
        (VALUES, [spec(1, 3, 2)], r"\[4,1,2,3\].*\[1,3,2\]"),
        (np.zeros((1, 6)), [spec(1, 2, 3)], "has shape"),
        (np.zeros((5, 3)), [spec(2, 3)], "5 rows"),
        (np.zeros((0, 3)), [spec(1, 3)], "no samples"),
        ([], [spec(1, 3)], "no samples"),
        (
            {"x": np.zeros((2, 3)), "y": np.zeros((3, 3))},
            [spec(1, 3), spec(None, 3, name="y")],
            "unequal",
        ),
        ({"x": np.zeros((2, 3)), "y": 1.0}, [spec(1, 3), spec(name="y")], "a scalar"),
        ([{"x": [[1]]}, {"x": [[1, 2]]}], [spec(1, 1)], "Item 1"),
        (np.zeros((2, 8, 9, 3)), [spec(1, 3, 8, 9)], "looks like NHWC"),
        (np.zeros((2, 3, 8, 9)), [spec(None, 8, 9, 3)], "looks like NCHW"),
        (np.array([[0, 1], [2, np.nan]]), [spec(1, 2)], r"'x', sample 1, has nan at \[0, 1\]"),
        (np.float32([-np.inf]), [spec(1, dtype="int64")], "infinite"),
        (np.array([1.5]), [spec(1, dtype="int32")], "no integer"),
        (np.array([1e39]), [spec(1)], "does not fit float32"),
        (np.array([70000]), [spec(1, dtype="float16")], "does not fit float16"),
        (np.array([256]), [spec(1, dtype="uint8")], "does not fit uint8"),
        (np.int8([-1]), [spec(1, dtype="uint64")], "does not fit uint64"),
        (np.array([2.0**63]), [spec(1, dtype="int64")], "does not fit int64"),
        (np.uint64([2**63]), [spec(1, dtype="int64")], "does not fit int64"),
        (np.array([2]), [spec(1, dtype="bool")], "does not fit bool"),
        (np.array([1j]), [spec(1)], "complex128"),
        (np.array(["1"]), [spec(1)], "holds str"),
    ],
)
def test_bad_data_is_named(data, specs, message):
    with pytest.raises(DataError, match=message):
        read_samples(data, specs)


@pytest.mark.parametrize("stored", ["bool", "uint8", ">i8", "float16", ">f4", "float64"])
@pytest.mark.parametrize("wanted", ["bool", "int8", "int64", "float32", ml_dtypes.bfloat16])
def test_1_and_1_point_0_are_the_same(stored, wanted):
    got = read(np.array([1, 0], stored), spec(2, dtype=wanted))
    assert got.dtype == wanted and got.tolist() == [[1, 0]]


def test_numpy_files_and_folders(tmp_path):
    np.savez(tmp_path / "a.npz", x=VALUES[0])
    np.save(tmp_path / "b.npy", np.asfortranarray(VALUES[1:2].astype(np.float64)))
    np.savez_compressed(tmp_path / "c é.npz", VALUES[2:].astype(np.uint8))
    (tmp_path / "c é.npz").rename(tmp_path / "c é.NPZ")
    write(tmp_path / "README.md", "notes")
    write(tmp_path / "._a.npz", "left by macOS")
    np.testing.assert_array_equal(read(tmp_path, spec(1, 2, 3)), VALUES)


def test_bfloat16_survives_an_npz(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([1.5, -2], ml_dtypes.bfloat16))
    assert read(tmp_path / "a.npz", spec(2, dtype=ml_dtypes.bfloat16)).tolist() == [[1.5, -2]]


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "no data files"), ("a.npz", "No such file"), ("a.docx", "ending in .npz")],
)
def test_paths_without_data(tmp_path, name, message):
    write(tmp_path / "a.docx", "PK")
    with pytest.raises(DataError, match=message):
        read(tmp_path / name, spec(1))


FLAT = VALUES.reshape(4, 6).tolist()


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"x": VALUES.tolist()}),
        json.dumps({"x": FLAT, "note": "ignored"}),
        json.dumps([{"x": row} for row in FLAT]),
        json.dumps([{"x": [str(value) for value in row]} for row in FLAT]),
        json.dumps([{"input": row} for row in FLAT]),
        json.dumps([{"input_data": [row], "output_data": [[1]]} for row in FLAT]),
        json.dumps([{"input_data": row} for row in FLAT]),
        json.dumps(FLAT),
        "\r\n\r\n".join(json.dumps({"x": row}) for row in FLAT),
        "\n".join(map(json.dumps, FLAT)),
    ],
    ids=range(10),
)
@pytest.mark.parametrize(
    ("name", "encoding"), [("a.json", "utf-8-sig"), ("a.JSONL", "utf-16"), ("a.json", "utf-16-be")]
)
def test_json(tmp_path, text, name, encoding):
    np.testing.assert_array_equal(
        read(write(tmp_path / name, text, encoding), spec(1, 2, 3)), VALUES
    )


def test_json_with_several_inputs(tmp_path):
    path = write(tmp_path / "a.json", f'{{"input_data": [[1, 2, 3, 4], [{2**62 + 1}]]}}')
    (sample,) = read_samples(path, [spec(1, None, 2), spec(name="n", dtype="int64")])
    assert sample["x"].tolist() == [[[1, 2], [3, 4]]] and sample["n"].tolist() == 2**62 + 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"x": [1, NaN]}', "NaN"),
        ('{"x": [1, 1e999]}', "infinite"),
        ('{"x": [1, null]}', "value 1 is empty"),
        ('{"x": [1, "1,234"]}', "could be 1234 or 1.234"),
        ('{"x": [1, 2, 3, 4]}', "Give 2 values"),
        ('{"x": [[1], [2, 3]]}', "unequal lengths"),
        ('{"x": [1, 2], "x": [3, 4]}', "twice"),
        ('{"x": [1, 2,]}', "line 1, column"),
        ('{"y": [1, 2]}', "lacks the input 'x'"),
        ('{"input_data": [[1, 2], [3, 4]]}', "2 input"),
        ("[]", r"shape \[0\]"),
        (" ", "empty"),
    ],
)
def test_bad_json(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path / "a.json", text), spec(1, 2))


def test_memory_stays_near_the_data(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((1_000_000, 4), np.float32))
    tracemalloc.start()
    samples = read_samples(tmp_path / "a.npz", [spec(1, 4)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(samples) == 1_000_000 and peak < 1.25 * 16e6


def test_picking_a_sample():
    samples = read_samples(VALUES, [spec(1, 2, 3)])
    assert (
        pick_sample(samples, 3)["x"][0, 0, 0] == pick_sample(samples[-1:], None)["x"][0, 0, 0] == 18
    )
    for index in (None, -1, 4):
        with pytest.raises(DataError, match="--sample"):
            pick_sample(samples, index)


def test_random_samples_are_seeded_and_typed():
    specs = [spec(None, 99), spec(99, name="i", dtype="uint8"), spec(name="b", dtype="bool")]
    first, second = random_samples(specs, 2)
    assert (
        first["x"].shape == (1, 99) and -1 <= first["x"].min() < -0.5 < 0.5 < first["x"].max() <= 1
    )
    assert set(first["i"]) == {0, 1} and first["b"].dtype == bool
    assert (first["x"] == random_samples(specs, 1)[0]["x"]).all() and (
        first["x"] != second["x"]
    ).any()
    assert random_samples(specs, 1, low=-5, high=999)[0]["i"].max() > 200
