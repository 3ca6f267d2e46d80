"""CPU time and peak memory of families of processes, from Linux's /proc; Postgres's writes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from saga_runtime.postgres.database import Connection

LOAD_GENERATOR = "load generator"
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
# Unlike the statistics views, these are never out of date.
_WRITTEN = "SELECT pg_current_wal_insert_lsn(), pg_snapshot_xmax(pg_current_snapshot())"


class Meter:
    """Counts from when it is made. `roots` holds the process that heads each component."""

    def __init__(self, roots: Mapping[str, int]) -> None:
        self._roots = roots
        self._before = self._sample()
        for family in self._before.values():
            for pid in family:
                with suppress(FileNotFoundError, ProcessLookupError):
                    Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets its peak so far

    def read(self) -> tuple[dict[str, float], dict[str, list[float]]]:
        """For each component: seconds of CPU, and the peak MB of each of its processes."""
        now = self._sample()
        cpu_s = {name: sum(now[name].values()) - sum(self._before[name].values()) for name in now}
        return cpu_s, {name: sorted(map(_peak_mb, now[name]), reverse=True) for name in now}

    def _sample(self) -> dict[str, dict[int, float]]:
        children, cpu_s = defaultdict(list), {}
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(FileNotFoundError, ProcessLookupError):
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                children[int(fields[1])].append(pid)
                # User and system time, its own and that of its children that have ended.
                cpu_s[pid] = sum(map(int, fields[11:15])) / _TICKS_PER_S

        def family(pid: int) -> Iterator[int]:
            yield pid
            for child in children[pid]:
                yield from family(child)

        families = {name: list(family(pid)) for name, pid in self._roots.items()}
        families[LOAD_GENERATOR] = [os.getpid()]
        return {name: {p: cpu_s.get(p, 0) for p in pids} for name, pids in families.items()}


async def written_by(postgres: Connection) -> tuple[int, int]:
    """Bytes of WAL, and transactions that wrote, on the whole server so far."""
    [(wal_bytes, next_xid)] = await postgres.fetch(_WRITTEN)
    return wal_bytes, next_xid


def _peak_mb(pid: int) -> float:
    with suppress(FileNotFoundError, ProcessLookupError):
        if peak := re.search(rb"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes()):
            return round(int(peak[1]) * 1024 / 1e6, 1)
    return 0
