import io
import os
from pathlib import Path

import pytest

from checkout.bulk.files import open_text
from checkout.bulk.order_file import OrderLine, count_orders, read_orders
from saga_runtime.errors import UserError
from saga_runtime.web.bodies import MAX_BODY_BYTES


def test_lines_keep_their_bytes_and_their_numbers(tmp_path):
    path = tmp_path / "orders.jsonl"
    path.write_bytes('\ufeff{"a": 1.0}\r\n\r\n  \n{"b": "é\u2028"}\njunk'.encode())
    with open_text(path) as file:
        assert count_orders(file) == 3
        assert list(read_orders(file)) == [
            (1, b'{"a": 1.0}'),
            (4, '{"b": "é\u2028"}'.encode()),
            (5, b"junk"),
        ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_orders_that_are_not_utf8_are_refused_whole(tmp_path, encoding):
    (path := tmp_path / "orders.jsonl").write_text('{"name": "Zoë"}', encoding)
    with pytest.raises(UserError, match="not UTF-8"), open_text(path) as file:
        count_orders(file)


def test_a_code_fence_is_not_an_order():
    assert list(read_orders(io.StringIO("```jsonl\n{}\n```"))) == [(2, b"{}")]


def test_a_line_past_the_limit_is_skipped_whole():
    fits = "x" * MAX_BODY_BYTES
    file = io.StringIO(f"{fits}\n{fits}x\n{fits * 3}\n{'é' * MAX_BODY_BYTES}\n{{}}\n")
    assert list(read_orders(file)) == [
        (1, fits.encode()),
        (2, None),
        (3, None),
        (4, None),
        (5, b"{}"),
    ]


def test_a_pipe_is_not_used_up_by_counting():
    reading, writing = os.pipe()
    os.write(writing, b"{}\n")
    os.close(writing)
    with open_text(Path(f"/dev/fd/{reading}")) as file:
        assert count_orders(file) is None
        assert list(read_orders(file)) == [(1, b"{}")]
    os.close(reading)


@pytest.mark.parametrize("text", ["[{}, {}]", "\n[\n{},\n{}\n]\n"])
def test_an_array_is_refused_whole(text):
    with pytest.raises(UserError, match="JSON array"):
        count_orders(io.StringIO(text))


@pytest.mark.parametrize(
    ("body", "order_id"),
    [(rb'{"order_id": "\u0041/1"}', "A/1"), (b'{"order_id": 7}', None), (b"[" * 9999, None)],
    ids=["escaped", "a number", "nested"],
)
def test_the_id_is_read_as_the_server_reads_it(body, order_id):
    assert OrderLine(1, body).order_id() == order_id
