"""Reads the record batches that a broker accepts and aiokafka's parser raises on.

One such batch would otherwise stop its partition for good, and hide the records around it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from aiokafka import ConsumerRecord
from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint

from events.envelope import Headers
from saga_runtime.errors import describe

_LENGTH_AT, _LENGTH_ENDS_AT = 8, 12  # in a batch, after its base offset


def install() -> None:
    """aiokafka has no hook for this, which is why its minor version is pinned."""
    fetcher.MemoryRecords = _Fetched


def flaw_in(record: ConsumerRecord) -> str | None:
    return record.checksum if isinstance(record.checksum, str) else None


class _Salvaged(NamedTuple):
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    checksum: str | None  # Kafka no longer has one for each record, so it can carry the flaw


class _Fetched:
    """One partition's bytes from one fetch."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._end = 0
        self._parser = MemoryRecords(data)
        self.has_next, self.size_in_bytes = self._parser.has_next, self._parser.size_in_bytes

    def next_batch(self) -> "_Batch":
        data, start = self._data, self._end
        length = int.from_bytes(data[start + _LENGTH_AT : start + _LENGTH_ENDS_AT])
        self._end = start + _LENGTH_ENDS_AT + length
        return _Batch(self._parser.next_batch(), memoryview(data)[start : self._end])


class _Batch:
    """The C parser's batch, read again in Python only if that parser fails."""

    def __init__(self, parsed: Any, raw: memoryview) -> None:
        self._parsed = parsed
        self._raw = raw

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parsed, name)

    def __iter__(self) -> Iterator[Any]:
        try:
            return iter(list(self._parsed))
        except Exception:  # each codec raises its own
            return iter(_salvage(bytes(self._raw)))


def _salvage(raw: bytes) -> list[_Salvaged]:
    batch = _DefaultRecordBatchPy(raw)
    try:
        batch._maybe_uncompress()
        fields = _Fields(batch._buffer, batch._pos)
        return [_read_record(fields, batch) for _ in range(batch._num_records)]
    except Exception as error:
        last = batch.next_offset - 1
        flaw = f"the batch at offsets {batch.base_offset} to {last} is unreadable"
        when = batch.max_timestamp, batch.timestamp_type
        return [_Salvaged(last, *when, None, raw, (), f"{flaw} ({describe(error)})")]


def _read_record(fields: "_Fields", batch: Any) -> _Salvaged:
    _length, _attributes, time_delta, offset_delta = (fields.number() for _ in range(4))
    key, value = fields.blob(), fields.blob()
    pairs = [(fields.blob() or b"", fields.blob()) for _ in range(fields.number())]
    is_text = all(name.decode(errors="ignore").encode() == name for name, _ in pairs)
    return _Salvaged(
        batch.base_offset + offset_delta,
        batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + time_delta,
        batch.timestamp_type,
        key,
        value,
        [(name.decode(errors="surrogateescape"), content) for name, content in pairs],
        None if is_text else "a header's name is not UTF-8",
    )


class _Fields:
    def __init__(self, data: bytearray, position: int) -> None:
        self._data = data
        self._position = position

    def number(self) -> int:
        number, self._position = decode_varint(self._data, self._position)
        return int(number)

    def blob(self) -> bytes | None:
        if (length := self.number()) < 0:
            return None
        self._position += length
        return bytes(self._data[self._position - length : self._position])
