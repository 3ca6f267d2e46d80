"""DBOS, a library that checkpoints workflows in Postgres. Its app holds its other settings."""

from benchmarks.contenders.peer import Peer


class Dbos(Peer):
    title = "DBOS"
    app = "dbos"
    workers = 2  # its cost is mostly Python's, so one for each core
