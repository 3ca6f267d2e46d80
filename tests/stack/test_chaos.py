import shutil
from pathlib import Path

import pytest

from tests.support.system import saga

ROOT = Path(__file__).parents[2]


async def test_a_short_run_breaks_nothing():
    done = await saga("chaos", "--orders", 600, "--faults", 8, env={}, timeout_s=400)
    assert done.code == 0, done.out + done.err
    assert "608 total" in done.out
    for kind in ("service killed", "relay frozen", "Kafka", "Postgres", "500s", "slow answers"):
        assert kind in done.out


@pytest.mark.slow
async def test_with_a_guard_removed_it_reports_the_breach(tmp_path):
    """Payment says that it voided, and did not. Only the gateway's ledger can tell."""
    package, file = "payment_svc", "payment_svc/gateway.py"
    guard = "if is_free else await gateway.void(payment, request)"
    shutil.copytree(ROOT / package, tmp_path / package)
    source = (tmp_path / file).read_text()
    assert source.count(guard) == 1
    (tmp_path / file).write_text(source.replace(guard, ""))

    settings = {"TMPDIR": str(tmp_path)}
    done = await saga(
        "chaos", "--orders", 400, "--faults", 1, env=settings, cwd=tmp_path, timeout_s=400
    )
    assert done.code == 1, done.out + done.err
    assert "BREACH  leaked_hold" in done.out
