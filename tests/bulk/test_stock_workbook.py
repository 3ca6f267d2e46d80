import io
import re
from datetime import date
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest

from checkout.bulk.stock_columns import Choices
from checkout.bulk.stock_file import read_stock
from saga_runtime.errors import UserError

SHEET, BOOK = "xl/worksheets/sheet1.xml", "xl/workbook.xml"
HEADER = ["SKU", "Stock"]


def workbook(hidden=(), sku_format="General", **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        if sku_format != "General":
            sheet["A2"].number_format = sku_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(data, member, pattern, replacement):
    with ZipFile(io.BytesIO(data)) as old, ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as new:
        assert re.search(pattern, old.read(member))
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, re.sub(pattern, replacement, content) if name == member else content)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def reading(data, **choices):
        (path := tmp_path / "export").write_bytes(data)
        stock = read_stock(path, Choices(**choices))
        return stock.levels, {refusal.line: refusal.reason for refusal in stock.refusals}

    return reading


def test_the_table_is_found_below_titles_and_behind_notes(read):
    rows = [["Stock count"], [], [None, *HEADER], [None, " A ", "4"], [], [None, "B", "x", "why?"]]
    levels, refusals = read(workbook(Notes=[["Counted on Friday"]], Stock=rows))
    assert (levels, list(refusals)) == ({"A": 4}, [6])


@pytest.mark.parametrize(
    ("value", "sku_format", "sku"),
    [
        (70011, "General", "70011"),
        (5012345678900.0, "0.00E+00", "5012345678900"),
        (123, "00000", "00123"),
        ("007", "@", "007"),
    ],
)
def test_a_numeric_sku_is_its_digits(read, value, sku_format, sku):
    data = workbook(sku_format=sku_format, Stock=[HEADER, [value, 4.0]])
    assert read(data) == ({sku: 4}, {})


@pytest.mark.parametrize(
    ("row", "sku_format", "reason"),
    [
        ([date(2026, 3, 1), 4], "General", "is a date"),
        (["#N/A", 4], "General", "is an error"),
        ([1234567890123450000, 4], "General", "rounded"),
        ([123456, 4], "000-000", "format"),
        ([1.1, 4], "0.00", "format"),
        (["=C2", 4], "General", "formula"),
        (["A", "=2+2"], "General", "formula"),
        (["A", True], "General", "not a whole number"),
        (["A", 2.5], "General", "not a whole number"),
    ],
)
def test_a_cell_that_may_not_be_what_was_meant_is_refused(read, row, sku_format, reason):
    levels, refusals = read(workbook(sku_format=sku_format, Stock=[HEADER, row, ["B", 1]]))
    assert levels == {"B": 1}
    assert reason in refusals[2]


def test_a_formulas_result_counts_only_if_a_spreadsheet_worked_it_out(read):
    data = workbook(Stock=[HEADER, ["A", "=2+2"]])
    assert read(edited(data, SHEET, rb"<v ?/>|<v></v>", b"<v>0</v>"))[0] == {}
    data = edited(data, SHEET, rb"<v ?/>|<v></v>", b"<v>4</v>")
    assert read(edited(data, BOOK, rb'fullCalcOnLoad="1"', b"")) == ({"A": 4}, {})


def test_of_two_sheets_of_stock_one_must_be_chosen(read):
    sheets = {"May": [HEADER, ["A", 1]], "June": [HEADER, ["A", 2]]}
    with pytest.raises(UserError, match=r'"May" and "June" .* --sheet'):
        read(workbook(**sheets))
    with pytest.raises(UserError, match='no "July", only "May", "June"'):
        read(workbook(**sheets), sheet="July")
    assert read(workbook(**sheets), sheet="June") == ({"A": 2}, {})
    assert read(workbook(hidden=["June"], **sheets)) == ({"A": 1}, {})


def test_rows_past_the_size_that_a_sheet_states_are_read(read):
    data = workbook(Stock=[HEADER, ["A", 1], ["B", 2]])
    assert read(edited(data, SHEET, b'ref="A1:B3"', b'ref="A1:B2"')) == ({"A": 1, "B": 2}, {})


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (b"</sheetData>", b" " * 11_000_000 + b"</sheetData>", "unpacks to"),
        (b'<row r="2"', b'<row r="999999999999"', "more than 1,048,576 rows"),
        (b"</sheetData>", b"", "not a readable"),
    ],
    ids=["zip bomb", "endless rows", "damaged"],
)
def test_an_unusable_workbook_says_why(read, pattern, replacement, message):
    with pytest.raises(UserError, match=message):
        read(edited(workbook(Stock=[HEADER, ["A", 1]]), SHEET, pattern, replacement))
