"""Several runs as one: medians, and ratios that are taken within each run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.results import Result
from benchmarks.sweep import Point
from benchmarks.workloads import WORKLOADS

Run = Sequence[Result]

BY_LATENCY = "alone"
# How many times as fast as the fastest peer.
TARGETS = {
    ("product", "carts"): 5,
    ("product", "one-sku"): 5,
    ("product", "slow"): 5,
    ("product", "failures"): 3,
    ("product", "retail"): 3,
    ("product", "carts-64"): 2,
    ("product", BY_LATENCY): 1,
    ("split", "carts"): 4,
    ("orchestrated", "carts"): 2,
}


@dataclass(frozen=True)
class Verdict:
    ratios: list[float | None]  # None for a run in which either side has no figure
    peers: list[str]
    target: float

    @property
    def median(self) -> float | None:
        """None unless every run counts: dropping the bad ones would flatter."""
        ratios = [ratio for ratio in self.ratios if ratio is not None]
        return median(ratios) if len(ratios) == len(self.ratios) else None

    @property
    def is_met(self) -> bool:
        return self.median is not None and self.median >= self.target


def comparisons(results: Iterable[Result]) -> list[Run]:
    """The swept runs that had both the product and a peer, oldest first."""
    runs = defaultdict(list)
    for result in results:
        if result.is_swept:
            runs[result.run].append(result)
    return [run for run in runs.values() if len({_is_peer(result) for result in run}) == 2]


def ratio(ours: Point, theirs: Point, workload: str) -> float:
    return theirs.p50_ms / ours.p50_ms if workload == BY_LATENCY else ours.per_s / theirs.per_s


def fastest_peer(run: Run, workload: str) -> tuple[str, Point] | None:
    """None if any peer failed, as it may have been the fastest."""
    peers = [result for result in run if _is_peer(result)]
    figures = [(peer.contender, point) for peer in peers if (point := peer.figure(workload))]
    if not figures or any(peer.failure for peer in peers):
        return None
    return max(figures, key=lambda figure: ratio(figure[1], figures[0][1], workload))


def judge(runs: Sequence[Run], contender: str, workload: str) -> Verdict:
    ratios, peers = [], []
    for run in runs:
        ours, peer = _figures([run], contender, workload), fastest_peer(run, workload)
        ratios.append(ratio(ours[0], peer[1], workload) if ours and peer else None)
        peers += [peer[0]] if peer else []
    return Verdict(ratios, list(dict.fromkeys(peers)), TARGETS[contender, workload])


def markdown(runs: Sequence[Run]) -> str:
    failures = [
        f"- {_title(result.contender)} has no figures for {result.run}: "
        f"{result.failure.splitlines()[0]}"
        for run in runs
        for result in run
        if result.failure
    ]
    sections = [
        f"Sagas a second with p99 under 2 s, as the median over runs ({len(runs)}):",
        _table(_figure_rows(runs)),
        "Times as fast as the fastest peer in the same run:",
        _table(_verdict_rows(runs)),
        "At each contender's peak on carts:",
        _table(_cost_rows(runs)),
        "Load on Postgres for one saga, with commits counting only transactions that wrote:",
        _table(_postgres_rows(runs)),
        "\n".join(failures),
    ]
    return "\n\n".join(filter(None, sections))


def panels(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """What `plot` draws: for each workload, each contender's value in every run."""
    return [
        {
            "title": WORKLOADS[workload].title,
            "unit": "p50 in ms, lower is better" if workload == BY_LATENCY else "sagas/s",
            "ratio": judge(runs, "product", workload).median,
            "bars": [
                {"title": _title(name), "is_peer": CONTENDERS[name].is_peer, "values": values}
                for name in _contenders(runs)
                if (values := _values(runs, name, workload))
            ],
        }
        for workload in _workloads(runs)
    ]


def _figure_rows(runs: Sequence[Run]) -> Iterator[list[str]]:
    yield ["Workload", *map(_title, _contenders(runs))]
    for workload in _workloads(runs):
        form = "p50 {:.1f} ms" if workload == BY_LATENCY else "{:,.0f}"
        columns = (_values(runs, name, workload) for name in _contenders(runs))
        yield [WORKLOADS[workload].title, *(form.format(median(v)) if v else "" for v in columns)]


def _verdict_rows(runs: Sequence[Run]) -> Iterator[list[str]]:
    yield ["Workload", "Fastest peer", "Each run", "Median", "Target", "Met"]
    for contender, workload in TARGETS:
        if contender in _contenders(runs) and workload in _workloads(runs):
            verdict = judge(runs, contender, workload)
            yield [
                WORKLOADS[workload].title + _title(contender).removeprefix(_title("product")),
                ", ".join(map(_title, verdict.peers)),
                ", ".join(map(_times, verdict.ratios)),
                _times(verdict.median),
                f"{verdict.target}×",
                "yes" if verdict.is_met else "no",
            ]


def _cost_rows(runs: Sequence[Run]) -> Iterator[list[str]]:
    yield ["Contender", "Component", "CPU a saga, ms", "Largest process, peak MB"]
    for name in _contenders(runs):
        points = _figures(runs, name, "carts")
        for number, part in enumerate(points[0].cpu_ms if points else ()):
            yield [
                "" if number else _title(name),
                part,
                f"{median(point.cpu_ms[part] for point in points):.2f}",
                f"{max(max(point.peak_mb[part]) for point in points):,.0f}",
            ]


def _postgres_rows(runs: Sequence[Run]) -> Iterator[list[str]]:
    yield ["Workload", "Contender", "CPU, ms", "WAL, kB", "Commits"]
    for workload in ("carts", BY_LATENCY):
        for name in _contenders(runs):
            if points := _figures(runs, name, workload):
                yield [
                    WORKLOADS[workload].title,
                    _title(name),
                    f"{median(point.cpu_ms.get('Postgres', 0) for point in points):.2f}",
                    f"{median(point.wal_bytes for point in points) / 1000:.1f}",
                    f"{median(point.commits for point in points):.2f}",
                ]


def _table(rows: Iterator[list[str]]) -> str:
    headings = next(rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def _times(ratio: float | None) -> str:
    return "none" if ratio is None else f"{ratio:.2f}×"


def _title(contender: str) -> str:
    return CONTENDERS[contender].title


def _is_peer(result: Result) -> bool:
    return CONTENDERS[result.contender].is_peer


def _contenders(runs: Sequence[Run]) -> list[str]:
    present = {result.contender for run in runs for result in run}
    return sorted(present, key=lambda name: (CONTENDERS[name].is_peer, _title(name)))


def _workloads(runs: Sequence[Run]) -> list[str]:
    present = {workload for run in runs for result in run for workload in result.points}
    return [w for contender, w in TARGETS if contender == "product" and w in present]


def _figures(runs: Sequence[Run], contender: str, workload: str) -> list[Point]:
    results = (result for run in runs for result in run if result.contender == contender)
    return [point for result in results if (point := result.figure(workload))]


def _values(runs: Sequence[Run], contender: str, workload: str) -> list[float]:
    points = _figures(runs, contender, workload)
    return [point.p50_ms if workload == BY_LATENCY else point.per_s for point in points]
