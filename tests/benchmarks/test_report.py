from benchmarks.report import comparisons, judge, markdown
from benchmarks.results import Result, append_result, read_results
from benchmarks.sweep import Point


def run(name, workload="carts", **figures):
    """Each figure serves as both a throughput and a p50."""
    return [
        Result(name, contender, points={workload: [Point(64, figure, figure, p99_ms=1500)]})
        for contender, figure in figures.items()
    ]


def test_ratios_are_taken_within_each_run_against_its_fastest_peer():
    runs = [
        run("1", product=1000, restate=250, dbos=70),
        run("2", product=1100, restate=100, dbos=200),
        run("3", product=1800, restate=300, dbos=70),
    ]

    verdict = judge(runs, "product", "carts")

    assert (verdict.ratios, verdict.median, verdict.is_met) == ([4, 5.5, 6], 5.5, True)
    assert "| Carts of 1 to 3 lines | 1,100 | 70 | 250 |" in markdown(runs)
    assert "| Restate, DBOS | 4.00×, 5.50×, 6.00× | 5.50× | 5× | yes |" in markdown(runs)


def test_one_order_at_a_time_is_judged_by_latency():
    verdict = judge([run("1", "alone", product=20, restate=15, dbos=30)], "product", "alone")

    assert (verdict.ratios, verdict.peers, verdict.is_met) == ([0.75], ["restate"], False)


def test_a_failed_peer_does_not_hand_the_product_an_easier_rival():
    runs = [run(name, product=1000, restate=250, dbos=70) for name in "12"]
    runs[1][1].failure = "the audit failed"

    verdict = judge(runs, "product", "carts")

    assert (verdict.ratios, verdict.is_met) == ([4, None], False)
    assert "Restate has no figures for 2: the audit failed" in markdown(runs)


def test_only_swept_runs_beside_a_peer_are_read_back_as_comparisons(tmp_path):
    whole, fixed = run("1", product=9, dbos=1), run("2", product=9, dbos=1)
    for result in fixed:
        result.is_swept = False
    for result in [*whole, *fixed, *run("3", product=9, split=8)]:
        append_result(tmp_path / "results.jsonl", result)

    assert comparisons(read_results(tmp_path / "results.jsonl")) == [whole]


def test_load_on_postgres_is_the_median_at_each_runs_peak():
    def cdc(name, cpu_ms, wal_bytes, commits):
        slower = Point(8, 100, 1, 1, 1, {"Postgres": 9}, {"Postgres": [1]}, 90_000, 9)
        best = Point(64, 900, 1, 1, 1, {"Postgres": cpu_ms}, {"Postgres": [1]}, wal_bytes, commits)
        return [Result(name, "cdc", points={"carts": [slower, best]})]

    runs = [cdc("1", 0.5, 20_000, 0.3), cdc("2", 0.7, 21_500, 0.1), cdc("3", 0.4, 30_000, 0.2)]

    assert "with Debezium | 0.50 | 21.5 | 0.20 |" in markdown(runs)
