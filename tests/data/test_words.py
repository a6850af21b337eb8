"""Words are checked against the model, and an empty cell is what its exporter made of one."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

import jst
from jst.errors import DataError
from tests.data.helpers import read, spec, write

WORDS = spec(1, dtype=object, words=("rent", "New York", "Łódź", "Zürich", "007", "Київ", "NA"))


def words(source, declared=WORDS):
    return read(source, declared).ravel().tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\nNew York\n007\nNA\n", ["New York", "007", "NA"]),
        ("x\nboat\nЯлти\n8\nNone", ["boat", "Ялти", "8", "None"]),
        ("n, x\n1, rent \n2, New\u00a0York\n3,Zu\u0308rich", ["rent", "New York", "Zürich"]),
        ('n, x\n1, "a, b"\n2, "c"', ["a, b", "c"]),
        ("rent\n007\n", ["rent", "007"]),
        ("rent\nboat\nrent\n", ["rent", "boat", "rent"]),
        ("x\n#ff0000\nrent\n", ["#ff0000", "rent"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_word_is_the_models_or_plainly_another(tmp_path, text, expected, encoding):
    assert words(write(tmp_path / "a.csv", text, encoding)) == expected


@pytest.mark.parametrize(
    ("cell", "known"),
    [
        ("Rent", "rent"),
        ("NewYork", "New York"),
        ("Lodz", "Łódź"),
        ("ZÃ¼rich", "Zürich"),
        ("7", "007"),
    ],
)
def test_a_word_much_like_the_models_needs_a_flag(tmp_path, cell, known):
    path = write(tmp_path / "a.csv", f"x\n{cell}\n")
    for source in (path, np.array([cell]), {"x": [cell]}, pd.DataFrame({"x": [cell]})):
        with pytest.raises(DataError, match=f"has '{cell}', but the model knows '{known}'"):
            words(source)
    assert words(jst.TableFile(path, similar_words="known")) == [known]
    assert words(jst.TableFile(path, similar_words="unknown")) == [cell]


@pytest.mark.parametrize(
    ("cell", "known"), [("O\u2019Neil", "O'Neil"), ("18–25", "18-25"), ("re\xadnt", "rent")]
)
def test_typography_makes_no_word_unknown(cell, known):
    with pytest.raises(DataError, match="but the model knows"):
        words(np.array([cell]), spec(1, dtype=object, words=(known,)))


def test_no_word_becomes_unknown_by_a_code_page(tmp_path):
    path = write(tmp_path / "a.csv", "x\nŁódź\n", "cp1250")
    assert words(jst.TableFile(path, "cp1250")) == ["Łódź"]
    with pytest.raises(DataError, match=r"line 2.*\n.*--encoding"):
        words(path)
    with pytest.raises(DataError, match="saving may have changed"):
        words(jst.TableFile(path, "cp1252"))
    for damaged in ("?ód?", "#REF!", "1.23457E+15", "2-Jan", "Mar-10"):
        with pytest.raises(DataError, match="saving may have changed"):
            words(write(path, f"x\n{damaged}\n"))


def test_an_empty_cell_that_fits_two_words_needs_a_flag(tmp_path):
    path, both = write(tmp_path / "a.csv", "n,x\n1,\n"), spec(1, dtype=object, words=("", "nan"))
    with pytest.raises(DataError, match="--empty-word"):
        words(path, both)
    assert words(jst.TableFile(path, empty_word=""), both) == [""]


def homes(*cells):
    column = pd.Series(cells, dtype=object)
    return pd.DataFrame({"home": column, "size": np.float32(np.arange(len(cells)) % 5)})


def hot():
    return OneHotEncoder(handle_unknown="ignore")


@pytest.mark.parametrize(
    ("encoder", "missing"),
    [
        *((hot(), missing) for missing in (np.nan, None, "")),
        (
            OrdinalEncoder(
                handle_unknown="use_encoded_value", unknown_value=7, encoded_missing_value=3
            ),
            np.nan,
        ),
        (make_pipeline(SimpleImputer(strategy="most_frequent", missing_values=""), hot()), ""),
    ],
)
def test_missing_words_as_in_scikit_learn_and_onnx_runtime(tmp_path, encoder, missing):
    train = homes(*["own", "rent", missing, "own"] * 5)
    columns = make_column_transformer((encoder, ["home"]), remainder="passthrough")
    pipeline = make_pipeline(columns, Ridge(0.01)).fit(train, [1, 2, 9, 1] * 5 + train["size"])
    onnx.save(to_onnx(pipeline, train[:1]), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    train.to_csv(tmp_path / "a.csv")
    train.to_json(tmp_path / "a.json", orient="records")
    train.to_parquet(tmp_path / "a.parquet")
    model = jst.quantize_model(tmp_path / "m.onnx", data=tmp_path / "a.csv").path

    def check(data, frame):
        (runtime,) = session.run(None, {name: frame[[name]].to_numpy() for name in frame})
        (ours,) = jst.run_model(model, data).reals.values()
        np.testing.assert_allclose(ours.ravel(), runtime.ravel(), atol=0.05)
        return ours.ravel()

    for data in (train, *(tmp_path / name for name in ("a.csv", "a.json", "a.parquet"))):
        np.testing.assert_allclose(check(data, train), pipeline.predict(train), atol=0.05)
    every_kind = homes("rent", np.nan, None, "", "boat")
    check(every_kind, every_kind)
    check({name: column.to_numpy() for name, column in every_kind.items()}, every_kind)


def test_what_pandas_reads_as_nan_is_that_category(tmp_path):
    path = write(tmp_path / "a.csv", "n,x\n1,NA\n2,null\n3,N/A\n4,")
    declared = spec(1, dtype=object, words=("N/A", "nan"))
    assert words(path, declared) == ["nan", "nan", "N/A", "nan"]
    with pytest.raises(DataError, match="knows 'N/A'"):
        words(write(path, "x\nn/a"), declared)
