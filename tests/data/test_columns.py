"""Tables with named columns of mixed types, in every form that people keep them."""

import json

import numpy as np
import pandas as pd
import pyarrow
import pytest

from jst.data.samples import read_labels, read_samples
from jst.errors import DataError
from tests.data.helpers import read, spec, write

BIG = 2**53 + 1
CREDIT = pd.DataFrame(
    {
        "Annual Income ($)": [52000.5, np.nan, 81000.0],
        "2nd-home": ["own", "rent, shared", np.nan],
        "age": [31, 45, 27],
        "target": [0, 1, 0],
    }
)
BY_COLUMN = [
    spec(None, 1, name="age", dtype="int64"),
    spec(None, 1, name="_2nd_home", dtype=object, words=("own", "rent, shared", "nan")),
    spec(None, 1, name="Annual_Income____", missing=True),
]


def arrays(frame):
    return {
        name: cells.to_numpy() if cells.dtype.kind in "if" else cells.fillna("nan").to_numpy(str)
        for name, cells in frame.items()
    }


def to_json(**options):
    return lambda frame, path: frame.to_json(path, **options)


FILES = {
    "a.csv": lambda frame, path: frame.to_csv(path),
    "b.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "a.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1),
    "a.parquet": lambda frame, path: frame.set_axis([5, 3, 9]).to_parquet(path),
    "a.npz": lambda frame, path: np.savez(path, **arrays(frame)),
    "a.jsonl": to_json(orient="records", lines=True),
    "lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"))),
    **{f"{o}.json": to_json(orient=o) for o in ("records", "columns", "index", "split", "table")},
}
IN_MEMORY = {
    "frame": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "categories": lambda frame: frame.astype("category"),
    "arrow": pyarrow.table,
    "series": lambda frame: dict(frame.items()),
    "lists": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
    "rows": lambda frame: [row for _, row in frame.iterrows()],
    "structured": lambda frame: frame.to_records(index=False),
}


@pytest.fixture(params=[*FILES, *IN_MEMORY])
def saved(request, tmp_path):
    def save(frame):
        if request.param in IN_MEMORY:
            return IN_MEMORY[request.param](frame)
        FILES[request.param](frame, tmp_path / request.param)
        return tmp_path / request.param

    return save


def test_each_column_feeds_its_own_input(saved):
    samples = read_samples(saved(CREDIT), BY_COLUMN)
    age, home, income = ([each[s.name].item() for each in samples] for s in BY_COLUMN)
    assert age == [31, 45, 27] and home == ["own", "rent, shared", "nan"]
    np.testing.assert_array_equal(income, [52000.5, np.nan, 81000])


def test_one_matrix_learns_its_columns_and_finds_them_again(saved):
    first = read_samples(saved(CREDIT), [spec(None, 2, missing=True)])
    assert first.specs[0].columns == ("Annual Income ($)", "age")
    later = CREDIT.iloc[:, ::-1].rename(columns={"age": " AGE"}).assign(weight=[7, 8, 9])
    expected = [[[52000.5, 31]], [[np.nan, 45]], [[81000, 27]]]
    np.testing.assert_array_equal(read(saved(later), *first.specs), expected)


def test_a_missing_value_is_named_where_the_model_needs_one(saved):
    with pytest.raises(DataError, match=r"Annual Income.*needs a number"):
        read(saved(CREDIT), spec(1, 2, columns=("age", "Annual Income ($)")))


def test_a_lacking_column_is_named(saved):
    with pytest.raises(DataError, match="lacks the column 'height'"):
        read(saved(CREDIT), spec(1, 2, columns=("age", "height")))
    with pytest.raises(DataError, match="lacks the column 'age'"):
        read(saved(CREDIT.drop(columns="age")), *BY_COLUMN)


STORED = spec(1, 3, columns=("lag3", "lag2", "lag1"))


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        ("lag3,lag2,lag1\n1.5,2,3", spec(1, 3)),
        ("lag2,lag1,lag0\n1.5,2,3", spec(1, 3)),
        ("id,a,b,c,label\n7,1.5,2,3,0", spec(1, 3)),
        ("lag1,lag2,lag3\n3,2,1.5", STORED),
        ("1.5,2,3", STORED),
        ("# lag1,lag2,lag3\n3 2 1.5", STORED),
        ("# lag1, lag2, lag3\n3 2 1.5", STORED),
        ("# lag1 and lag2 are prices\n# lag1 lag2 lag3\n3 2 1.5", STORED),
        (",0,1,2\n0,1.5,2,3", STORED),
        ("x_2,x_1,x_0\n3,2,1.5", STORED),
        ("30,10,20\n3,1.5,2", spec(1, 3, columns=("10", "20", "30"))),
        ("a,b,c\n1.5,2,3", spec(1, 3, columns=("x_0", "x_1", "x_2"))),
    ],
)
def test_the_order_of_columns(tmp_path, text, declared):
    assert read(write(tmp_path / "a.csv", text), declared).tolist() == [[[1.5, 2, 3]]]


@pytest.mark.parametrize(
    ("text", "declared", "message"),
    [
        ("a,b,c\n1,2,3", STORED, "lacks the column 'lag3', 'lag2', 'lag1'"),
        ("lag2\n1\n2\n3", STORED, "lacks the column 'lag3', 'lag1'"),
        ("# columns: lag1, lag2, lag3\n1 2 3", STORED, "--skip-lines|--columns"),
        ("# a b c\n1 2 3\n# c b a\n3 2 1", spec(3), "line 3, reorders the columns"),
        ("lag1,lag2,lag3,lag1\n1,2,3,4", STORED, "'lag1' twice"),
        *(
            (f"{names}\n1,2,3", spec(3), "--columns")
            for names in ("f2,f0,f1", "f2,f1,f0", "q3,q1,q2")
        ),
        ("x,y,z,kind\n1,2,3,4", spec(1, 3, name="in"), "4 columns.*'kind'"),
    ],
)
def test_columns_are_not_guessed(tmp_path, text, declared, message):
    with pytest.raises(DataError, match=message):
        read_samples(write(tmp_path / "a.csv", text), [declared])


def test_an_index_with_an_inputs_name_is_a_column(tmp_path):
    frame = pd.DataFrame({"lag1": [3], "lag2": [2], "lag3": [1.5]}).set_index("lag3")
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        assert read(source, STORED).tolist() == [[[1.5, 2, 3]]]


def test_a_key_in_another_case_is_no_missing_value():
    with pytest.raises(DataError, match="both 'AGE' and 'age'"):
        read([{"age": 1}, {"AGE": 2}], spec(1, 1, columns=("age",), missing=True))


def test_the_files_of_a_folder_follow_the_first(tmp_path):
    write(tmp_path / "a.csv", "age,height\n1,2")
    write(tmp_path / "b.csv", "height,age\n4,3")
    assert read(tmp_path, spec(2)).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "1,\nNA,4\nnull,nan"),
        ("a.json", '[[1, null], ["NA", 4], [null, NaN]]'),
    ],
)
def test_missing_values_are_nan(tmp_path, name, text):
    got = read(write(tmp_path / name, text), spec(2, missing=True))
    np.testing.assert_array_equal(got, [[1, np.nan], [np.nan, 4], [np.nan, np.nan]])
    with pytest.raises(DataError, match="infinite"):
        read(np.array([np.nan, np.inf]), spec(2, missing=True))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", f"{BIG},2.0"),
        ("a.csv", f"{BIG}.0,2"),
        ("a.json", f"[{BIG}, 2.0]"),
        ("a.json", f'{{"x": ["{BIG}", 2e0]}}'),
        ("a.json", '{"a": 9.007199254740993e15, "b": 2.0}'),
        ("", [{"x": [BIG, 2.0]}]),
        ("", pd.DataFrame({"a": [BIG], "b": [2.0]})),
    ],
)
def test_a_large_integer_stays_exact_beside_a_real(tmp_path, name, text):
    data = write(tmp_path / name, text) if name else text
    assert read(data, spec(2, dtype="int64")).tolist() == [[BIG, 2]]


def test_records_may_hold_arrays_of_no_axes():
    assert read([{"x": np.array(5.0)}, {"x": np.float32(6)}], spec()).tolist() == [5, 6]


def test_the_ends_of_the_integers(tmp_path):
    path = write(tmp_path / "a.csv", f"{2**64 - 1},1.0")
    assert read(path, spec(2, dtype="uint64")).tolist() == [[2**64 - 1, 1]]
    with pytest.raises(DataError, match="does not fit int64"):
        read(write(path, f"{-(2**63) - 1},1.0"), spec(2, dtype="int64"))


def test_a_parquet_column_of_lists_is_a_whole_input_in_its_own_shape(tmp_path):
    path, values = tmp_path / "a.parquet", np.arange(24.0).reshape(2, 2, 2, 3)
    for lists in (values, values.reshape(2, 12)):
        pd.DataFrame({"id": ["a", "b"], "x": lists.tolist()}).to_parquet(path)
        np.testing.assert_array_equal(read(path, spec(2, 2, 3)), values)
    tensors = pyarrow.table({"x": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(values)})
    np.testing.assert_array_equal(read(tensors, spec(2, 2, 3)), values)
    for table in (tensors, pyarrow.table({"x": values.tolist()})):
        with pytest.raises(DataError, match="looks like NHWC"):
            read(table, spec(1, 3, 2, 2))
    with pytest.raises(DataError, match="unequal lengths"):
        read(pyarrow.table({"x": [[[1], [2, 3, 4]]]}), spec(2, 2))


MASKED = np.ma.masked_equal([[1, -99], [3, 4]], -99)


@pytest.mark.parametrize(
    "data",
    [
        MASKED,
        {"x": MASKED},
        {"x": list(MASKED)},
        [{"x": list(row)} for row in MASKED],
        {"a": MASKED[:, 0], "b": MASKED[:, 1]},
        np.ma.array([(1, -99), (3, 4)], "i4,i4", mask=[(0, 1), (0, 0)]),
    ],
)
def test_a_masked_value_is_missing(data):
    np.testing.assert_array_equal(read(data, spec(2, missing=True)), [[1, np.nan], [3, 4]])
    with pytest.raises(DataError, match="needs a number"):
        read(data, spec(2))


@pytest.mark.parametrize(
    "text",
    ["2\n0\n1", "2,0,1", "label\n2\n0\n1", ",digit\n0,2\n1,0\n2,1", "a,Class\n5,2\n5,0\n5,1"],
)
def test_labels(tmp_path, text):
    assert read_labels(write(tmp_path / "a.csv", text), 3).tolist() == [2, 0, 1]
    with pytest.raises(DataError, match="3 labels for 4 samples"):
        read_labels(tmp_path / "a.csv", 4)


def test_the_count_of_samples_settles_whether_labels_have_a_header(tmp_path):
    path = write(tmp_path / "a.csv", "animal\ncat\ndog")
    assert read_labels(path, 2, ["dog", "cat"]).tolist() == [1, 0]
    assert read_labels(write(path, "0,1,2"), 3).tolist() == [0, 1, 2]


def test_labels_come_from_a_table_of_samples_or_as_words():
    assert read_labels(pd.Series([1, 2], index=["a", "b"]), 2).tolist() == [1, 2]
    assert read_labels(CREDIT, 3).tolist() == [0, 1, 0]
    assert read_labels(np.array(["no", "yes"]), 2, ["yes", "no"]).tolist() == [1, 0]
    with pytest.raises(DataError, match="'No', but the model knows 'no'"):
        read_labels(np.array(["No", "yes"]), 2, ["yes", "no"])
