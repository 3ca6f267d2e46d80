import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkout.bulk.files import open_text
from checkout.bulk.stock_file import Level, read_stock
from checkout.bulk.stock_import import batches
from inventory_svc.schemas import NewLevels
from saga_ops.client import encode
from saga_runtime.errors import UserError
from saga_runtime.web.bodies import MAX_BODY_BYTES


def read(text):
    table = read_stock(io.StringIO(text, newline=None).readlines())
    return {sku: level.on_hand for sku, level in table.levels.items()}, dict(table.refusals)


SAME_TABLE = {
    "clean": "sku,on_hand\n007 A,1200\n007 a,0\n",
    "windows": "sku,on_hand\r\n007 A,1200\r\n007 a,0",
    "old mac": "sku,on_hand\r007 A,1200\r007 a,0\r",
    "semicolons": "sep=;\nsku;on_hand\n007 A;1\u00a0200,00\n007 a;0,00\n",
    "tabs": "sku\ton_hand\n007 A\t1200\n007 a\t0\n",
    "title": 'Stock, "as of Friday\n\nSKU,On Hand\n007 A,1200\n007 a,0\n',
    "empty rows": "sku,on_hand,\n,,\n007 A,1200,\n  \n007 a,0,\n\n",
    "other columns": ',ON-HAND,note,Sku\n0,1200.0,"two\nlines",007 A\n1,0.0,,007 a\n',
    "padded": 'sku    , on_hand\n 007 A , 1200 \n "007 a", "0"\n',
    "two files joined": "sku,on_hand\n007 A,1200\n\ufeffsku,on_hand\n007 a,0\n007 A,1200\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert read(text) == ({"007 A": 1200, "007 a": 0}, {})


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ('B,"1,200"', "thousands or a decimal"),
        ("B,1.000", "thousands or a decimal"),
        ("B,1,200", "more cells"),
        ("B,8.10E+04", "may be rounded"),
        ("B,-1", "not a whole number"),
        ("B,2.5", "not a whole number"),
        ("B,1_0", "not a whole number"),
        ("B,1 2", "not a whole number"),
        ("B,1000000000000001", "is above"),
        pytest.param("B," + "9" * 5000, "is above", id="endless digits"),
        ("B,", "on_hand is empty"),
        ("B;5", "it has no ','"),
        (",5", "sku is empty"),
        pytest.param("B" * 256 + ",5", "at most 255", id="long sku"),
        ("B\x1b[0m,5", 'sku "B\\x1b[0m" holds a control character'),
        ("B\u00a0C,5", "no-break"),
        ("Cafe\u0301,5", "separate character"),
        ("5.01235E+12,5", "rounded number"),
        ("Total,3", "totals row"),
        ('"B"x,5', "not valid CSV"),
    ],
)
def test_a_bad_line_is_refused_alone(row, reason):
    levels, refusals = read(f"Title\nsku,on_hand\nA,1\n{row}\nC,2\n")
    assert levels == {"A": 1, "C": 2}
    assert list(refusals) == [4]
    assert reason in refusals[4]


@pytest.mark.parametrize("header", ["sku,on_hand,note", "sku,on_hand,,"])
def test_unquoted_thousands_do_not_spill_into_an_empty_column(header):
    levels, refusals = read(f"{header}\nA,1,200,\n")
    assert (levels, list(refusals)) == ({}, [2])


def test_a_sku_with_two_levels_gets_neither():
    reason = 'sku "A" is 1 on line 2 but 3 on line 4: keep one'
    assert read("sku,on_hand\nA,1\nB,2\nA,3\n") == ({"B": 2}, {2: reason, 4: reason})


def test_line_numbers_count_the_lines_inside_a_cell():
    assert list(read('sku,on_hand,note\nA,1,"x\ny"\nB,many,\n')[1]) == [4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("A,1\nB,2\n", 'sku and on_hand: it begins "A,1"'),
        ("sku,on_hand\n\n", "no rows"),
        ("sku,on_hand,On Hand\nA,1,2\n", "twice"),
        ('sku,on_hand\nA,1\n"B,2\nC,3\n', "line 3: a quote opens"),
    ],
)
def test_an_unusable_table_says_why(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_files_are_utf8_with_or_without_a_mark(tmp_path):
    path = tmp_path / "stock.csv"
    for encoding in ("utf-8", "utf-8-sig"):
        path.write_text("Café", encoding)
        with open_text(path) as file:
            assert file.read() == "Café"
    for encoding in ("cp1252", "utf-16"):
        path.write_text("Café", encoding)
        with pytest.raises(UserError, match="not UTF-8"), open_text(path) as file:
            file.read()


@settings(derandomize=True, database=None)
@given(
    levels=st.dictionaries(
        st.text("aA0é ,;|\"'#/%", min_size=1).filter(str.strip), st.integers(0, 10**15), min_size=1
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_quoted_cells_come_back_exactly(levels, separator):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows([("sku", "on_hand"), *levels.items()])
    assert read(file.getvalue()) == (levels, {})


@pytest.mark.parametrize(("prefix", "count", "requests"), [("", 20_001, 3), ("😀" * 250, 500, 2)])
def test_batches_hold_every_sku_and_fit_the_api(prefix, count, requests):
    levels = {f"{prefix}{n}": Level(n, [n]) for n in range(count)}
    sent = [[{"sku": sku, "on_hand": n} for sku, n in batch.items()] for batch in batches(levels)]
    assert len(sent) == requests
    assert [entry["on_hand"] for batch in sent for entry in batch] == list(range(count))
    for body in (encode({"levels": batch}) for batch in sent):
        assert len(body) <= MAX_BODY_BYTES
        NewLevels.model_validate_json(body)
