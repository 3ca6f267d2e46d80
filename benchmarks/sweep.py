"""Chooses the client counts at which to look for a contender's peak."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.workloads import Workload

P99_LIMIT_MS = 2000
P99_AIM_MS = 1800
MOST_CLIENTS = 8000
MOST_POINTS = 8
GROWTH = 4
SHRINKAGE = 2
SMALLEST_STEP = 1.08
PROVIDER_CALLS = 4


@dataclass(frozen=True)
class Point:
    """One window at one client count."""

    clients: int
    per_s: float
    p50_ms: float
    p99_ms: float
    window_s: float = 0
    cpu_ms: dict[str, float] = field(default_factory=dict)  # for one saga, by component
    peak_mb: dict[str, list[float]] = field(default_factory=dict)  # of each process
    wal_bytes: float = 0  # that Postgres wrote for one saga
    commits: float = 0  # likewise, of transactions that wrote


def peak(points: Sequence[Point]) -> Point | None:
    held = [point for point in points if point.p99_ms < P99_LIMIT_MS]
    return max(held, key=lambda point: point.per_s, default=None)


def first_clients(known: Point, workload: Workload) -> int:
    """From a point on small carts, by Little's law: clients = throughput × latency."""
    waiting_ms = PROVIDER_CALLS * workload.provider_latency_ms
    latency_ms = waiting_ms + 500 if waiting_ms else min(known.p50_ms, 1200)
    return min(MOST_CLIENTS, max(1, round(known.per_s * latency_ms / 1000 / workload.weight)))


def next_clients(points: Sequence[Point]) -> int | None:
    """None once the peak lies between two counts, or against the limit on p99."""
    if len(points) >= MOST_POINTS:
        return None
    ladder = sorted(points, key=lambda point: point.clients)
    if not (best := peak(points)):
        return int(_at_aim(ladder[0])) or None
    rung = ladder.index(best)
    above = ladder[rung + 1] if best is not ladder[-1] else None
    is_held_back = above is not None and above.per_s > best.per_s  # faster, but over the limit
    if above:
        higher = _in_line(best, above) if is_held_back else 0
    else:
        higher = max(_at_aim(best), _in_line(ladder[rung - 1], best) if rung else 0)
        higher = min(higher, GROWTH * best.clients, MOST_CLIENTS)
    if round(higher) >= SMALLEST_STEP * best.clients:
        return round(higher)
    if rung == 0 and not is_held_back:
        return best.clients // SHRINKAGE or None
    return None


def is_enough(points: Sequence[Point], patience_used: float) -> bool:
    """A sweep gets half as long again while a point over the limit shows that more is there."""
    if len(points) < 2 or not (best := peak(points)):
        return False
    is_short = max(point.per_s for point in points) > SMALLEST_STEP * best.per_s
    return patience_used > (1.5 if is_short else 1)


def _at_aim(point: Point) -> float:
    """Once a system is saturated, its latency is in proportion to its clients."""
    return point.clients * P99_AIM_MS / point.p99_ms


def _in_line(fewer: Point, more: Point) -> float:
    """Where the line through both meets the aim. This allows for a provider's fixed delay."""
    share = (P99_AIM_MS - fewer.p99_ms) / max(1, more.p99_ms - fewer.p99_ms)
    return fewer.clients + share * (more.clients - fewer.clients)
