from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.sweep import MOST_POINTS, Point, first_clients, is_enough, next_clients, peak
from benchmarks.workloads import WORKLOADS, failing_carts


def sweep(per_s_at, first):
    """Sweeps a closed system, whose p99 is a fifth above its mean latency."""
    points, clients = [], first
    while clients:
        latency_ms = 1000 * clients / per_s_at(clients)
        points.append(Point(clients, per_s_at(clients), latency_ms, 1.2 * latency_ms))
        clients = next_clients(points)
    return points


@settings(derandomize=True, deadline=None)
@given(
    most_per_s=st.integers(50, 3500),
    least_latency_s=st.floats(0.01, 1),
    first=st.integers(8, 4000),
)
def test_it_reaches_a_peak_that_lies_against_the_limit(most_per_s, least_latency_s, first):
    points = sweep(lambda clients: clients / (least_latency_s + clients / most_per_s), first)

    mean_at_limit_s = 2 / 1.2
    assert peak(points).per_s > 0.8 * most_per_s * (1 - least_latency_s / mean_at_limit_s)


@pytest.mark.parametrize("first", [4, 32, 250, 2000])
def test_it_reaches_a_peak_beyond_which_more_clients_do_harm(first):
    points = sweep(lambda clients: min(10 * clients, 320 * (32 / clients) ** 0.1), first)

    assert peak(points).per_s > 0.9 * 320


def test_a_faster_point_over_the_limit_does_not_count():
    held = Point(100, per_s=500, p50_ms=200, p99_ms=1999)

    assert peak([held, Point(900, per_s=900, p50_ms=1000, p99_ms=2000)]) is held


def test_time_does_not_cut_short_a_sweep_that_has_just_overshot():
    low, over, between = Point(200, 440, 0, 700), Point(900, 600, 0, 2400), Point(650, 590, 0, 1800)

    assert not is_enough([low, over], patience_used=1.2)
    assert next_clients([low, over]) == 653
    assert is_enough([low, over, between], patience_used=1.2)


def test_it_gives_up_on_a_system_that_never_holds_the_limit():
    points = sweep(lambda clients: clients / 1.7, first=1000)

    assert (len(points), peak(points)) == (MOST_POINTS, None)


def test_slow_providers_start_with_clients_enough_to_cover_their_wait():
    carts = Point(100, per_s=2000, p50_ms=50, p99_ms=90)

    assert first_clients(carts, WORKLOADS["one-sku"]) == 100
    assert first_clients(carts, WORKLOADS["slow"]) == 2600


def test_three_orders_in_ten_fail_over_any_short_stretch():
    endings = Counter(cart.failed_step for cart in failing_carts()[80:120])

    assert endings == {None: 28, "inventory": 3, "payment": 6, "shipping": 3}
