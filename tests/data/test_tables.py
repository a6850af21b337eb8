import numpy as np
import pytest

from jst import TableFile
from jst.data.samples import read_samples
from jst.errors import DataError
from tests.data.helpers import read, spec, write

EXPECTED = [[[0.5, -1, 1234.5]], [[2, 0.125, 0]]]
ROWS = "0.5,-1,1234.5\n2,0.125,0\n"


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace("\n", "\r\n"),
        ROWS.replace("\n", "\r"),
        ROWS.replace(",", "\t"),
        ROWS.replace(",", "  "),
        ROWS.replace(",", " , "),
        ROWS.replace("\n", ",,\n"),
        ROWS.replace("-", "\u2212"),
        ROWS.replace("1234.5", '"1,234.5"'),
        ROWS.replace("-1", "(1)"),
        ROWS.replace("-1", "1-"),
        ROWS.replace("2", "\uff12"),
        ROWS.replace(",", ",,"),
        "a,b,c\n" + ROWS,
        "# a comment, 1\n" + ROWS,
        "Export; café 2024\nRun,7,\n\n,,\na,b,c\n0.5,-1,1234.5\n\n,,\na,b,c\n2,0.125,0",
        "a;b;c\n0,5;-1;1.234,5\n2;0,125;0\n",
        "sep=;\n0.5;-1;1 234.5\n2;1.25E-1;FALSE\n",
        '"0,5","-1","1234,5"\n"2","0,125","0"\n',
        ",0,1,2\n0,0.5,-1,1234.5\n1,2,0.125,0\n",
        "label,a,b,c,remark\n7,0.5,-1,1234.5,fine\n3,2,0.125,0,\n",
        "x_2 , X_0, x_1\n1234.5, 0.5, -1\n0, 2, 0.125\n",
        "Report,,\n,,\n" + ROWS,
        "Sizes,,Other\na,b,c\n" + ROWS + "\n,,\n",
        'note,a,b,c\n"one,\n""two""",0.5,-1,1234.5\n5" disk,2,0.125,0\n',
        "y,x[0],x[1],x[2]\n9,0.5,-1,1234.5\n9,2,0.125,0\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tables_as_people_save_them(tmp_path, text, encoding):
    assert read(write(tmp_path / "my data.CSV", text, encoding), spec(1, 3)).tolist() == EXPECTED


@pytest.mark.parametrize("separator", [" ", ",", "\t", ";"])
@pytest.mark.parametrize("between", [" ", None])
def test_numpys_own_header_names_the_columns(tmp_path, separator, between):
    header = (between or separator).join("cab")
    np.savetxt(tmp_path / "a.csv", [[3, 1, 2]], delimiter=separator, header=header)
    assert read(tmp_path / "a.csv", spec(3)).tolist() == [[3, 1, 2]]
    assert read(tmp_path / "a.csv", spec(3, columns=("a", "b", "c"))).tolist() == [[1, 2, 3]]


def test_a_code_page_matters_only_in_what_is_read(tmp_path):
    path = write(tmp_path / "a.csv", "Café\nwho,x\nJosé,1\n", "cp1252")
    assert read(path, spec(1)).tolist() == [[1]]
    write(path, "é,è,à\n" + ROWS, "cp1252")
    with pytest.raises(DataError, match="--encoding"):
        read(path, spec(1, 3))
    assert read_samples(TableFile(path, "cp1252"), [spec(3)]).specs[0].columns == ("é", "è", "à")


@pytest.mark.parametrize("text", ["x\n1,5\n2,25\n", "amount\n1,5\n2,25", '"1,5"\n"2,25"'])
def test_one_column_with_decimal_commas(tmp_path, text):
    assert read(write(tmp_path / "a.csv", text), spec(1)).tolist() == [[1.5], [2.25]]


def test_rows_are_flat_samples_and_so_is_a_lone_column(tmp_path):
    values = np.arange(12.0).reshape(2, 6) / 4
    np.savetxt(tmp_path / "rows.tsv", values, delimiter="\t")
    np.savetxt(tmp_path / "column.csv", values[0])
    np.testing.assert_array_equal(
        read(tmp_path / "rows.tsv", spec(1, 2, 3)), values.reshape(2, 1, 2, 3)
    )
    np.testing.assert_array_equal(
        read(tmp_path / "column.csv", spec(1, 2, 3)), values[0].reshape(1, 1, 2, 3)
    )


@pytest.mark.parametrize("text", ["1,2,{n}\n", "N,x_1,x_0\n{n},2,1\n"])
def test_several_inputs(tmp_path, text):
    path = write(tmp_path / "a.csv", text.format(n=2**62 + 1))
    (sample,) = read_samples(path, [spec(1, 2), spec(1, name="n", dtype="int64")])
    assert sample["x"].tolist() == [[1, 2]] and sample["n"].tolist() == [2**62 + 1]


@pytest.mark.parametrize(
    ("text", "flag", "options", "expected"),
    [
        ("1,234;2", "--decimal", {"decimal": ","}, [1.234, 2]),
        ("1,234;2", "--decimal", {"decimal": "."}, [1234, 2]),
        ("1.234;2", "--decimal", {"decimal": ","}, [1234, 2]),
        ("(5.00), -   ", "--dash", {"dash": "zero"}, [-5, 0]),
        ('"1,200.00",-', "--dash", {"dash": "missing"}, [1200, np.nan]),
        ("f1,f0\n1,2", "--columns", {"columns": ["f0", "F1"]}, [2, 1]),
        ("a,b,churn\n1,2,0", "--columns", {"columns": ["a", "b"]}, [1, 2]),
        ("1,2,3", "--columns", {"columns": [3, "1"]}, [3, 1]),
    ],
)
def test_two_readings_need_the_flag(tmp_path, text, flag, options, expected):
    path, declared = write(tmp_path / "a.csv", text), spec(2, dtype="f8", missing=True)
    with pytest.raises(DataError, match=flag):
        read(path, declared)
    np.testing.assert_array_equal(read(TableFile(path, **options), declared), [expected])


def test_a_rare_separator_is_given(tmp_path):
    path = write(tmp_path / "a.csv", "1:2")
    assert read(TableFile(path, separator=":"), spec(2)).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,,6\n", "line 2, column 2 is empty"),
        ("1,2,3\n4,5,\n", "line 2, column 3 is empty"),
        (",2,3\n4,5,6\n", "line 1, column 1 is empty"),
        ("1,oops,3\n4,5,6\n", "line 1, column 2 has 'oops'"),
        ("oops,2,3\n4,5,6\n", "line 1, column 1 has 'oops'"),
        ("N/A,N/A,N/A\n4,5,6\n", "'N/A'"),
        ("1,2,3\n#DIV/0!,5,6\n", "#DIV/0!"),
        ("1,2,3\n1_0,5,6\n", "'1_0'"),
        ("1,2,3\n4,nan,6\n", "line 2, column 2 has 'nan', a missing value"),
        ("1,2,3\n4,5\n", "line 2, has 2 cells"),
        ("1,2,3,4,5,6\n", "6 columns.*do not fit"),
        ("1,2\n", "Give 3 values"),
        ("a,b,c\n0,5,1,2\n0,5,1,5,2\n", "decimal commas"),
        ("1,234;2;3\n", "could be 1234 or 1.234.\n.*--decimal"),
        ("1.234;2;3\n", "could be 1.234 or 1234"),
        ("0,5;0.5;3\n", "one decimal mark"),
        ("a,b,c\n", "no rows"),
        ("", "empty"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path / "a.csv", text), spec(1, 3))
