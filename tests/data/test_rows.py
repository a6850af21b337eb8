"""A row is left out only if it cannot be a sample. One that could be either is refused."""

import pytest

from jst import TableFile
from jst.data.samples import read_samples
from jst.errors import DataError
from tests.data.helpers import read, spec, write

ROWS = [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5], [7.5, 8.5, 9.5]]
PLAIN = "1.5,2.5,3.5\n4.5,5.5,6.5\n7.5,8.5,9.5\n"
NAMED = "name,x_0,x_1,x_2\nann,1.5,2.5,3.5\nbo,4.5,5.5,6.5\ncy,7.5,8.5,9.5\n"


@pytest.mark.parametrize(
    "text",
    [
        "n,x_0,x_1,x_2,note\na,1.5,2.5,3.5,\nb,4.5,5.5,6.5,late\nc,7.5,8.5,9.5,new",
        NAMED.replace("ann", "#1001"),
        NAMED.replace("bo", "#bo").replace("name", "#"),
        NAMED.replace("bo", "Total Energies"),
        NAMED.replace("bo", "Max"),
        NAMED.replace("cy", "Max"),
        NAMED.replace("bo", "name,x_0,x_1,x_2\nbo"),
        NAMED.replace("bo", ",,,\nbo"),
        NAMED.replace("bo", "# checked, twice\nbo") + "# the end",
        "Sales in 2024\n" + PLAIN,
        f"```csv\n{PLAIN}```",
        NAMED.replace("ann", "mean").replace("cy", "mean"),
        "Sales, final\n\n" + PLAIN,
        "Sales in 2024\n\n" + NAMED.replace(",", " "),
        "".join(f"#7|{line}\n" for line in PLAIN.replace(",", "|").replace(".", ",").split()),
        "# 0.5,0.5,0.5\n" + PLAIN,
        PLAIN.replace("\n", ",setosa\n"),
    ],
)
def test_only_samples_are_read(tmp_path, text):
    assert read(write(tmp_path / "a.csv", text), spec(3)).tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (NAMED + "Total,13.5,16.5,19.5", 5),
        (NAMED + "GRAND TOTAL:,1,2,3", 5),
        (NAMED + "Mean,4.5,5.5,6.5", 5),
        (NAMED + "Max,7.5,8.5,9.5", 5),
        (NAMED + "Yhteensä,13.5,16.5,19.5", 5),
        (NAMED + ",13.5,16.5,19.5", 5),
        (NAMED.replace("cy", "Zwischensumme,6,8,10\ncy"), 4),
        (NAMED.replace("bo", "# di,1,1,1\nbo"), 3),
        (PLAIN + "13.5,16.5,19.5", 4),
    ],
)
def test_a_row_that_may_be_no_sample_needs_a_flag(tmp_path, text, line):
    path = write(tmp_path / "a.csv", text)
    with pytest.raises(DataError, match=f"--skip-lines {line}.*--keep-lines {line}"):
        read(path, spec(3))
    assert read(TableFile(path, skip_lines=[line]), spec(3)).tolist() == ROWS
    assert len(read(TableFile(path, keep_lines=[line]), spec(3))) == 4


@pytest.mark.parametrize(
    ("text", "size", "line"),
    [
        ("x_0,x_1\n1,2\n,\n3,5\n", 2, 3),
        ("x_0,x_1\n-,-\n1,2\n3,5\n", 2, 2),
        ("x\n1\n\n3\n", 1, 3),
        ("n,x_0,x_1\na,1,2\nb,3,5\nSource: us,,\n", 2, 4),
    ],
)
def test_so_does_a_gap_where_all_values_may_be_missing(tmp_path, text, size, line):
    path, declared = write(tmp_path / "a.csv", text), spec(size, missing=True)
    with pytest.raises(DataError, match=f"--skip-lines {line}"):
        read(path, declared)
    assert len(read(TableFile(path, skip_lines=[line]), declared)) == 2
    assert len(read(TableFile(path, keep_lines=[line]), declared)) == 3


def test_pandas_marks_a_lone_empty_cell_as_a_sample(tmp_path):
    assert len(read(write(tmp_path / "a.csv", 'x\n1\n""\n3\n""\n'), spec(1, missing=True))) == 4


@pytest.mark.parametrize("first", ["0,1,2", "2021,2022,2023", "2020,2010,1990", "10,20,30"])
def test_numbers_that_may_be_a_header_need_a_flag(tmp_path, first):
    path = write(tmp_path / "a.csv", f"{first}\n{PLAIN}")
    with pytest.raises(DataError, match=r"line 1, could be a header.*\n.*--header 1"):
        read(path, spec(3))
    assert read(TableFile(path, header=1), spec(3)).tolist() == ROWS
    assert len(read(TableFile(path, header=0), spec(3))) == 4


@pytest.mark.parametrize("text", ["2001,2002,2003\n1990,1995,1999", "1,2,3\n0.5,1.5,2.5"])
def test_other_numbers_are_a_sample(tmp_path, text):
    assert len(read(write(tmp_path / "a.csv", text), spec(3))) == 2


PATIENT = [
    spec(1, name="town", dtype=object, words=("York", "Hull")),
    spec(1, name="illness", dtype=object, words=("flu", "asthma")),
    spec(1, name="dose", missing=True),
]


@pytest.mark.parametrize("dose", ["NA", "", "unsure", "<0.5", "#DIV/0!"])
def test_a_first_record_never_gives_names_to_publish(tmp_path, dose):
    path = write(tmp_path / "a.csv", f"Hebden,hepatitis,{dose}\nYork,gout,3.5\nHull,flu,4.5")
    with pytest.raises(DataError, match="--header 0"):
        read_samples(path, PATIENT)


def test_a_header_of_other_names_stands_above_known_words(tmp_path):
    rows = "York,asthma,3.5\nHull,flu,4.5"
    samples = read_samples(write(tmp_path / "a.csv", f"a,b,c\n{rows}"), PATIENT)
    assert len(samples) == 2 and samples.specs[1].columns == ("b",)
    for first in ("Hebden,hepatitis,1", "Hull,flu,NA"):
        samples = read_samples(write(tmp_path / "a.csv", f"{first}\n{rows}"), PATIENT)
        assert len(samples) == 3 and not samples.specs[1].columns


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMED.replace("ann", ",cm,kg,s\nann"), r"line 2, .* has 'cm'.*\n.*--skip-lines"),
        (NAMED.replace("1.5,2.5,3.5", ",,"), r"line 2, column 2 \('x_0'\) is empty"),
        (PLAIN.replace("4.5", "#4.5"), "line 2, column 1 has '#4.5'"),
        ("a,b,c\nkg,m,s\n" + PLAIN, "--header"),
        ("$1,$2,$3\n" + PLAIN, "--header"),
        (PLAIN + '"1,2,3', "line 4, has a quote"),
        (NAMED.replace("ann", '"ann').replace("cy", '"cy"'), "line 2, has a quote"),
        (NAMED.replace("ann", '"a\nnn"') + "di,1,2", "line 6, has 3 cells"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path / "a.csv", text), spec(3))


def test_a_category_is_no_total(tmp_path):
    path = write(tmp_path / "a.csv", "rating,x\ngood,1\npoor,3\naverage,2\n")
    rating = spec(1, name="rating", dtype=object, words=("good", "average", "poor"))
    assert read(path, spec(1), rating).ravel().tolist() == [1, 3, 2]
