"""What a run shows on the terminal."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.report import fastest_peer, ratio
from benchmarks.results import Result
from benchmarks.sweep import Point
from benchmarks.workloads import WORKLOADS


def show_point(contender: str, workload: str, point: Point) -> None:
    """Progress: it is no figure until the audit has passed."""
    print(
        f"{contender:<17}{workload:<9}{point.clients:>6,} clients {point.per_s:>7,.0f}/s"
        f"  p50 {point.p50_ms:>5,.0f} ms  p99 {point.p99_ms:>5,.0f} ms"
        f"  CPU {sum(point.cpu_ms.values()):.2f} ms",
        file=sys.stderr,
    )


def show_run(results: Sequence[Result]) -> None:
    table = Table("Workload", "Contender", box=box.SIMPLE_HEAD)
    for heading in ("Clients", "Sagas/s", "p50 ms", "p99 ms", "× peer", "WAL kB", "Commits"):
        table.add_column(heading, justify="right")
    table.add_column("CPU ms a saga (peak MB of the largest process)")
    for workload in WORKLOADS:
        for result in (result for result in results if workload in result.points):
            best = result.figure(workload)
            if not best and result.is_swept:
                table.add_row(workload, result.contender, *[""] * 7, "p99 was never under 2 s")
            for point in filter(None, [best] if result.is_swept else result.points[workload]):
                peer = fastest_peer(results, workload) if point is best else None
                numbers = (point.clients, point.per_s, point.p50_ms, point.p99_ms)
                table.add_row(
                    workload,
                    result.contender,
                    *(f"{number:,.0f}" for number in numbers),
                    f"{ratio(point, peer[1], workload):.2f}" if peer else "",
                    f"{point.wal_bytes / 1000:.1f}",
                    f"{point.commits:.2f}",
                    ", ".join(
                        f"{name} {cpu_ms:.2f} ({max(point.peak_mb[name]):.0f})"
                        for name, cpu_ms in point.cpu_ms.items()
                    ),
                )
        table.add_section()
    Console(markup=False, width=None if sys.stdout.isatty() else 240).print(table)
