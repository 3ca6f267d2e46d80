"""The stretch of the topic that a recovery needs, on disk, so that it can be read by saga."""

import marshal
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from saga_runtime import envelope
from saga_runtime.kafka.fetching import Chunk
from saga_runtime.kafka.records import Record, flaw_in

_SCHEMA = """
    PRAGMA journal_mode = off; PRAGMA synchronous = off; PRAGMA cache_size = -20000;
    CREATE TABLE records (key, partition, offset, type, source, seq, image, timestamp, content);
"""
_COLUMNS = "key, partition, offset, type, source, seq, image, timestamp, content"


class Spooled(NamedTuple):
    key: bytes  # its saga's id, which for a child is longer than the record's own key
    partition: int
    offset: int
    type: bytes | None
    source: bytes | None
    seq: int | None  # set with `image`
    image: bytes | None
    timestamp: int
    content: bytes

    @property
    def event_id(self) -> bytes | None:
        return envelope.header(self.record().headers, envelope.ID)

    def record(self) -> Record:
        return Record(self.offset, self.timestamp, *marshal.loads(self.content))


class Spool:
    def __init__(self, deployment: str) -> None:
        self._deployment = deployment.encode()
        # With no name, SQLite spills to a file that is gone when it is closed.
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def add(self, partition: int, chunk: Chunk, end: int) -> None:
        rows = self._rows(partition, chunk, end)
        self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def add_waiting(self, key: str, record: Record) -> None:
        """A record that the database holds parked or deferred. It can only supply a fact."""
        self.add(-1, Chunk([record._replace(key=key.encode())], [], 0, 0), record.offset + 1)

    def seal(self) -> None:
        self._db.execute("CREATE INDEX by_key ON records (key)")

    def count_sagas(self) -> int:
        return int(self._db.execute("SELECT count(DISTINCT key) FROM records").fetchone()[0])

    def highest_seq(self, source: bytes) -> int:
        sql = "SELECT max(seq) FROM records WHERE source = ?"
        return self._db.execute(sql, [source]).fetchone()[0] or 0

    def by_saga(self, source: bytes, unread: Collection[bytes]) -> Iterator[list[Spooled]]:
        """Each saga's records in the topic's order, but for others' of the `unread` types."""
        marks = ", ".join("?" * len(unread))
        wanted = f"source = ? OR type IS NULL OR type NOT IN ({marks})"
        records = self._select(f"WHERE {wanted} ORDER BY key, rowid", source, *unread)
        return (list(each) for _, each in groupby(records, attrgetter("key")))

    def of_saga(self, key: bytes) -> list[Spooled]:
        return list(self._select("WHERE key = ? ORDER BY rowid", key))

    def images_in_commit_order(self, source: bytes) -> Iterator[Spooled]:
        return self._select("WHERE source = ? AND image IS NOT NULL ORDER BY seq", source)

    def _select(self, clauses: str, *args: object) -> Iterator[Spooled]:
        rows = self._db.execute(f"SELECT {_COLUMNS} FROM records {clauses}", args)
        return map(Spooled._make, rows)

    def _rows(self, partition: int, chunk: Chunk, end: int) -> Iterable[tuple[object, ...]]:
        ours = (self._deployment, None, b"")
        for record in chunk.records:
            headers: Mapping[str, bytes | None] = dict(reversed(record.headers))  # the first counts
            if record.offset < end and headers.get(envelope.DEPLOYMENT) in ours:
                image = headers.get(envelope.ROW) or None
                yield (
                    *(
                        envelope.saga_in(record.key or b"", record.headers),
                        partition,
                        record.offset,
                    ),
                    *(headers.get(envelope.TYPE), headers.get(envelope.SOURCE)),
                    *(image and int(headers.get(envelope.SEQUENCE) or 0), image, record.timestamp),
                    marshal.dumps(
                        (record.key, record.value, list(record.headers), flaw_in(record))
                    ),
                )
