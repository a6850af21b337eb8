"""No row of a table is dropped or invented without a word."""

import pytest

from jst.errors import DataError
from tests.data.helpers import read, spec, write

ROWS = [[[1.5, 2.5, 3.5]], [[4.5, 5.5, 6.5]], [[7.5, 8.5, 9.5]]]
PLAIN = "1.5,2.5,3.5\n4.5,5.5,6.5\n7.5,8.5,9.5\n"
NAMED = "name,x_0,x_1,x_2\nann,1.5,2.5,3.5\nbo,4.5,5.5,6.5\ncy,7.5,8.5,9.5\n"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("n,x_0,x_1,x_2,note\na,1.5,2.5,3.5,\nb,4.5,5.5,6.5,late\nc,7.5,8.5,9.5,new", "'note'"),
        (NAMED.replace("ann", "#1001"), "'name'"),
        (NAMED.replace("bo", "#bo").replace("name", "#"), "'#'"),
        (NAMED.replace("bo", "# 1002"), "line 3, starts with #, but is read as a row"),
        (NAMED.replace("bo", "Total Energies"), "line 3, is called 'Total Energies'; it is read"),
        (NAMED + "Total,13.5,16.5,19.5", "line 5, is called 'Total' and sums up"),
        (NAMED + "GRAND TOTAL:,13.5,,19.5\nMean,4.5,5.5,6.5", "line 6, is called 'Mean' and sums"),
        (NAMED.replace("cy", "Subtotal,6,8,10\ncy"), "line 4, is called 'Subtotal' and sums up"),
        (NAMED.replace("ann", ",cm,kg,s\nann"), "line 2, is a title or a second header"),
        (NAMED.replace("bo", "name,x_0,x_1,x_2\nbo"), "line 3, repeats the header"),
        (NAMED.replace("bo", ",,,\nbo"), "line 3, has only empty cells"),
        ("Sales in 2024\n" + PLAIN, "line 1, is a title"),
        ("# 0.5,0.5,0.5\n" + PLAIN, "line 1, is a comment"),
        (PLAIN.replace("\n", ",setosa\n"), "the column 4 is not an input"),
        ("# c,b,a\n" + PLAIN, "'c', 'b', 'a' in order"),
        ("2021,2022,2023\n" + PLAIN, "line 1, could be a header; it is read as column numbers"),
        ("2020,2010,1990\n" + PLAIN, "as column numbers"),
        (NAMED.replace("x_", "202"), "as column numbers"),
        ("0,1,2,target\n" + PLAIN.replace("\n", ",1\n"), "'target' is not an input"),
    ],
)
def test_only_samples_are_read(tmp_path, caplog, text, warning):
    assert read(write(tmp_path / "a.csv", text), spec(1, 3)).tolist() == ROWS
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("2001,2002,2003\n1990,1995,1999\n", "line 1, could be a header; it is read as a sample"),
        ("10,20,30\n" + PLAIN, "line 1, could be a header; it is read as a sample"),
        (PLAIN + "13.5,16.5,19.5\n", "line 4, is the total of the rows above it; it is read"),
    ],
)
def test_a_doubtful_row_is_kept_with_a_warning(tmp_path, caplog, text, warning):
    assert len(read(write(tmp_path / "a.csv", text), spec(1, 3))) == text.count("\n")
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMED + "Total,1,2,3", "line 5, is called 'Total', but is not the sum"),
        (NAMED + "Yhteensä,13.5,16.5,19.5", "line 5, is the total"),
        (NAMED + ",13.5,16.5,19.5", "line 5, is the total"),
        (NAMED.replace("1.5,2.5,3.5", ",,"), r"line 2, column 2 \('x_0'\) is empty"),
        (PLAIN.replace("4.5", "#4.5"), "line 2, column 1 has '#4.5'"),
        ("1950,2000,2020\n1500,1700,2500", "line 1, could be a header of years or a sample"),
        (PLAIN + '"1,2,3', "line 4: unexpected end"),
    ],
)
def test_an_ambiguous_row_is_named(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path / "a.csv", text), spec(1, 3))


def test_a_category_is_no_total(tmp_path):
    path = write(tmp_path / "a.csv", "rating,x\ngood,1\npoor,3\naverage,2\n")
    specs = spec(1, 1), spec(1, 1, name="rating", dtype=object)
    assert read(path, *specs).ravel().tolist() == [1, 3, 2]


def test_a_clean_table_gets_no_warning(tmp_path, caplog):
    read(write(tmp_path / "a.csv", f"x_0,x_1,x_2\n\n{PLAIN}\n,,\n"), spec(1, 3))
    assert not caplog.text
