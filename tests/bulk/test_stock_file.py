import csv
import io
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkout.bulk import stock_file
from checkout.bulk.stock_columns import Choices
from checkout.bulk.stock_import import Outcome, Shortfall, batches, digest
from checkout.bulk.stock_report import account
from checkout.bulk.stock_table import read_levels
from checkout.bulk.stock_text import read_text
from inventory_svc.schemas import ImportedLevels
from saga_ops.client import encode
from saga_runtime.errors import UserError
from saga_runtime.web.bodies import MAX_BODY_BYTES


def stock_in(text, encoding="utf-8", **choices):
    return read_levels(read_text(text.encode(encoding), Choices(**choices)))


def read(text, encoding="utf-8", **choices):
    stock = stock_in(text, encoding, **choices)
    return stock.levels, {refusal.line: refusal.reason for refusal in stock.refusals}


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
    "units and a total": "sku,on_hand\n,pcs\n007 A,1200\n007 a,0\nTotal,1200\n",
    "code fence": "```csv\nsku,on_hand\n007 A,1200\n007 a,0\n```\n",
    "two decimals": 'sku,on_hand\n007 A,"1,200.00"\n007 a,0.00\n',
    "a NUL": "sku,on_hand,note\n007 A,1200,x\0\n007 a,0,\n",
    "a long cell": f'sku,on_hand,note\n007 A,1200,"{"x" * 200_000}"\n007 a,0,\n',
    "tabs with a quoted break": 'note\tsku\tqty\n"two\nlines"\t007 A\t1200\n"a\tb"\t007 a\t0\n',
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
        ('B,"1,200,00"', "not a whole number"),
        ("B,=1+2", "formula"),
        ("70011.0,5", "formatted number"),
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
        ("#N/A,5", "missing value"),
        ("\uff17\uff10,5", "full-width"),
        ('"70,011",5', "formatted number"),
        ("B,1.25E+01", "exponent"),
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
    reason += ", or name a --location-column to add them up"
    assert read("sku,on_hand\nA,1\nB,2\nA,3\n") == ({"B": 2}, {2: reason, 4: reason})


def test_line_numbers_count_the_lines_inside_a_cell():
    assert list(read('sku,on_hand,note\nA,1,"x\ny"\nB,many,\n')[1]) == [4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("A,1\nB,2\n", 'sku and on_hand: it begins "A,1"'),
        ("sku,on_hand\n\n", "no rows"),
        ("sku,on_hand,on_hand\nA,1,2\n", "twice"),
        ("sku,Stock,Available\nA,1,2\n", '"Stock" and "Available": choose one with --quantity'),
        ("Item Code,Part No.,qty\nA,B,2\n", "choose one with --sku-column"),
        ('sku,qty,title\nA,1,"Classic\nB,2,Lamp\nC,3,Mirror 12"\n', "line 2: a quote opens"),
        ('sku,on_hand\nA,1\n"B,2\nC,3\n', "line 3: a quote opens"),
    ],
)
def test_an_unusable_table_says_why(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_each_encoding_gives_the_same_skus(encoding, rows_before):
    text = "sku,qty\r\n" + "      \r\n" * rows_before + "CAFÉ-€,4\r\nGröße,2\r\n"
    assert read(text, encoding) == ({"CAFÉ-€": 4, "Größe": 2}, {})


def test_a_barcode_with_an_exponent_is_read_if_no_digit_is_lost():
    assert read("sku,qty\n5.012345678900E+12,4\n") == ({"5012345678900": 4}, {})


def test_an_accent_saved_as_a_separate_character_is_joined():
    assert read("sku,qty\nCafe\u0301,4\n") == ({"Caf\u00e9": 4}, {})


@pytest.mark.parametrize(("sku", "encoding"), [("КРУЖКА", "cp1251"), ("CAFÃ‰", "cp1252")])
def test_a_sku_in_another_code_page_is_not_created(sku, encoding):
    levels, refusals = read(f"sku,qty,title\n{sku},4,\nA,1,§\n", encoding)
    assert levels == {"A": 1}
    assert "garbled" in refusals[2]


def test_a_file_that_is_not_text_or_too_large_is_refused(tmp_path, monkeypatch):
    (path := tmp_path / "stock.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500))
    with pytest.raises(UserError, match=r"save it as \.xlsx"):
        stock_file.read_stock(path, Choices())
    monkeypatch.setattr(stock_file, "MAX_FILE_BYTES", 500)
    with pytest.raises(UserError, match="larger than 500 bytes"):
        stock_file.read_stock(path, Choices())


@pytest.mark.parametrize(
    ("cell", "sku"),
    [("'70011", "70011"), ("'007", "007"), ('="007"', "007"), ("'-A", "-A"), ("'90s", "'90s")],
)
def test_a_mark_for_text_is_not_part_of_the_sku(cell, sku):
    assert read(f"sku,on_hand\n{cell},4\n") == ({sku: 4}, {})


@pytest.mark.parametrize(
    ("cell", "level"),
    [
        ("-1", -1),
        ("'-2", -2),
        ("1.234.567", 1234567),
        ("1.200,00", 1200),
        ("100.0000", 100),
        ("1.200E+03", 1200),
        ("0E+00", 0),
    ],
)
def test_a_level_with_one_meaning_is_read(cell, level):
    assert read(f"sku;on_hand\nA;{cell}\n") == ({"A": level}, {})


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Handle,Variant SKU,Variant Inventory Qty,Variant Price", "mug,A,4,9"),
        ("ID,SKU,In stock?,Stock,Low stock amount", "7,A,1,4,2"),
        ("item-name\tseller-sku\tquantity\tpending-quantity", "Mug\tA\t4\t1"),
        ("sku,qty,out_of_stock_qty,is_in_stock", "A,4.0000,0,1"),
        ("Item number,Custom label (SKU),Available quantity,Sold quantity", "1,A,4,2"),
        ("SKU,Current Quantity Main St,New Quantity Main St", "A,9,4"),
        ("sku,Variant SKU,Stock,on_hand", "A,B,9,4"),
    ],
)
def test_headers_are_read_as_shop_systems_write_them(header, row):
    assert read(f"{header}\n{row}\n") == ({"A": 4}, {})


SHOPIFY = """\
Title,SKU,Location,Available (not editable),On hand (current),On hand (new)
Mug,'70011,Shop,48,50,
Mug,'70011,Shed,50,50,
Mug,'70011,Shed,50,50,
Lamp,L,Shop,not stocked,not stocked,
Lamp,L,Shed,3,3,8
Poster,,,,,
"""


def test_locations_add_up_and_a_new_count_wins():
    stock = stock_in(SHOPIFY)
    assert (stock.levels, stock.refusals, stock.passed_over) == ({"70011": 100, "L": 8}, [], [7])
    assert stock.how_read == (
        'Read SKUs from "SKU", levels from "On hand (current)" or, where it is filled in, '
        '"On hand (new)", summed over "Location".'
    )


def test_options_name_the_columns():
    assert read(SHOPIFY, quantity_column="on hand (current)")[0] == {"70011": 100, "L": 3}
    chosen = {"sku_column": "Réf", "quantity_column": "Qté", "location_column": "Lieu"}
    assert read("Réf;Qté;Lieu;sku\nA;5;X;B\nA;5;Y;B\n", **chosen) == ({"A": 10}, {})
    with pytest.raises(UserError, match='columns "Code" and on_hand'):
        read(SHOPIFY, sku_column="Code")
    with pytest.raises(UserError, match='there is no "Lieu"'):
        read(SHOPIFY, location_column="Lieu")


@pytest.mark.parametrize(
    ("column", "second_row", "reason"),
    [
        ("Lieu", "50,Y", 'differ in "Lieu"'),
        ("Location", "7,X", "is 50 on line 2 but 7"),
        ("Location", "many,Y", "sum is unknown"),
        ("Location", "50,", "may be a total"),
        ("Location", "50,All locations", "may be a total"),
    ],
)
def test_a_sku_whose_sum_is_in_doubt_is_not_set(column, second_row, reason):
    levels, refusals = read(f"sku,qty,{column}\nA,50,X\nA,{second_row}\n")
    assert (levels, list(refusals)) == ({}, [2, 3])
    assert reason in refusals[2]


@given(
    titles=st.lists(
        st.sampled_from(['"Classic clock', 'Mirror 12"', '"Big" lamp', '"', '"Mug"', "Desk", ""]),
        min_size=1,
    ),
    columns=st.permutations(["title", "sku", "qty"]),
)
def test_quotes_in_unquoted_tab_separated_titles_lose_no_row(titles, columns):
    rows = [{"title": title, "sku": f"S{n}", "qty": str(n)} for n, title in enumerate(titles)]
    lines = [columns, *([row[column] for column in columns] for row in rows)]
    text = "".join("\t".join(cells) + "\n" for cells in lines)
    assert read(text) == ({f"S{n}": n for n in range(len(titles))}, {})


def test_like_refusals_and_shortfalls_are_summed_up():
    stock = stock_in("sku,qty\n" + "".join(f"S{n},\n" for n in range(500)) + "A,1\nB,x\nC,\n")
    short = [Shortfall(f"S{n}", 2, 3) for n in range(300)]
    outcome = Outcome(datetime.now(UTC), updated=1, shortfalls=short)
    empty, odd, shortfalls, _, summary = account(stock, outcome, is_verbose=False)
    assert empty.startswith("line 2: on_hand is empty")
    assert "501 lines like it: 2-501, 504" in empty
    assert odd.startswith('line 503: on_hand "x"')
    assert "300 SKUs are short, by 600 units" in shortfalls
    assert summary == "1 SKU set, 502 lines refused, 300 short."
    assert len(list(account(stock, outcome, is_verbose=True))) == 502 + 300 + 2


def test_a_file_is_known_by_its_levels():
    assert digest({"A": 1, "B": 2}) == digest({"B": 2, "A": 1})
    assert len({*map(digest, [{"A": 11}, {"A1": 1}, {"A": 1}, {"A": 1, "B": 0}])}) == 4


@settings(derandomize=True, database=None)
@given(
    levels=st.dictionaries(
        st.text("aA0é ,;|\"'#/%", min_size=1).filter(lambda sku: sku.strip() and sku[0] != "'"),
        st.integers(-(10**15), 10**15),
        min_size=1,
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
    levels = {f"{prefix}{n}": n for n in range(count)}
    sent = list(batches(levels))
    assert len(sent) == requests
    assert [entry["on_hand"] for batch in sent for entry in batch] == list(range(count))
    for body in (encode({"levels": batch}) for batch in sent):
        assert len(body) <= MAX_BODY_BYTES
        ImportedLevels.model_validate_json(body)
