"""A workbook's cell is read as the value that people see there, or is refused."""

import datetime
import zipfile

import openpyxl
import pytest

from jst import TableFile
from jst.errors import DataError
from tests.data.helpers import read, spec


def save(path, edit=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(path)
    return path


def patch(path, replacements):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            for old, new in {"<v />": "<v/>", "<v></v>": "<v/>", **replacements}.items():
                text = text.replace(old, new)
            archive.writestr(name, text)
    return path


def test_the_one_sheet_with_a_table_is_read(tmp_path):
    first, second = [["a", "b"], [1, 2]], [["a", "b"], [3, 4]]
    path = save(tmp_path / "a.xlsx", notes=[["Made in", 2024]], train=first)
    assert read(path, spec(2)).tolist() == [[1, 2]]
    save(path, notes=[["Read me"]], train=first, test=second)
    with pytest.raises(DataError, match="--sheet from 'train', 'test'"):
        read(path, spec(2))
    assert read(TableFile(path, sheet="test"), spec(2)).tolist() == [[3, 4]]


COMPUTED = {'fullCalcOnLoad="1"': ""}


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ({}, None),
        (COMPUTED, None),
        ({"<v/>": "<v>0</v>"}, None),  # as XlsxWriter leaves it
        ({"<v/>": "<v>0</v>", **COMPUTED}, "0.0"),
        ({'r="B2"': 'r="B2" t="str"', **COMPUTED}, "nan"),
    ],
)
def test_a_formula_needs_its_result(tmp_path, replacements, expected):
    path = save(tmp_path / "a.xlsx", data=[["x_0", "x_1"], [3, '=IF(A2="","",A2-3)']])
    patch(path, replacements)
    assert read(TableFile(path, columns=["x_0"]), spec(1)).tolist() == [[3]]
    if expected is None:
        with pytest.raises(DataError, match=r"line 2, column 2 .* has a formula"):
            read(path, spec(2, missing=True))
    else:
        assert str(read(path, spec(2, missing=True))[0, 1]) == expected


def test_a_merged_cell_is_not_empty(tmp_path):
    rows = [["Title"], ["x_0", "x_1"], [1, 2], [None, 4]]
    path = save(tmp_path / "a.xlsx", lambda book: book["data"].merge_cells("A1:B1"), data=rows)
    assert len(read(path, spec(2, missing=True))) == 2
    save(path, lambda book: book["data"].merge_cells("A3:A4"), data=rows)
    with pytest.raises(DataError, match=r"line 4, column 1 .* is merged"):
        read(path, spec(2, missing=True))


@pytest.mark.parametrize("first", [7, "unknown"])
@pytest.mark.parametrize("area", ["A2:C2", "A2:B3"])
def test_nor_is_any_other_cell_that_a_merge_covers(tmp_path, area, first):
    rows = [["n", "x_0", "m", "x_1"], [first, None, None, 2], [None, None, None, 4]]
    path = save(tmp_path / "a.xlsx", lambda book: book["data"].merge_cells(area), data=rows)
    with pytest.raises(DataError, match=r"column 2 .* is merged"):
        read(path, spec(2, missing=True))


def test_codes_that_excel_took_for_numbers_or_dates(tmp_path):
    codes = spec(1, dtype=object, words=("01234", "90210", "1-2"))
    path = save(tmp_path / "a.xlsx", data=[["x"], [1234], [90210], [7]])
    assert read(path, codes).ravel().tolist() == ["01234", "90210", "7"]
    with pytest.raises(DataError, match="saving may have changed"):
        read(save(path, data=[["x"], [datetime.date(2024, 1, 2)]]), codes)
