import shutil
from pathlib import Path

import pytest

from tests.support.system import saga

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
async def test_a_short_run_breaks_nothing():
    done = await saga("chaos", "--orders", 600, "--faults", 9, env={}, timeout_s=400)
    assert done.code == 0, done.out + done.err
    assert "609 total" in done.out
    for kind in (
        "service killed",
        "relay frozen",
        "Kafka",
        "Postgres",
        "500s",
        "slow answers",
        "restored",
    ):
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


CARELESS = '''
from examples.travel import travel
from saga_runtime.protocol.part import Part


class Careless(Part):
    def undo(self, turn, leg, why):
        """It says that the step is undone, and runs no handler."""
        self.undone(turn, leg)


def reached(*_, **__):
    raise SystemExit("a provider was called")


for handler in travel.handlers.values():
    if handler.kind.name == "CALL":
        object.__setattr__(handler, "function", reached)
for service in ("flights", "hotels"):
    travel.serves(service)(Careless)
'''
OWN_BOOKS = """
from saga_lab.chaos.hooks import ChaosHooks


class Hooks(ChaosHooks):
    async def check(self, env, report):
        report.record("rooms", [("own_books", f"{len(self.clients.heard)} were heard of")])
"""


async def test_for_any_plan_it_reports_a_call_and_sql_that_were_not_undone(tmp_path):
    (tmp_path / "careless").mkdir()
    (tmp_path / "careless/__init__.py").write_text(CARELESS)
    (tmp_path / "careless/chaos.py").write_text(OWN_BOOKS)
    arguments = "--app", "careless", "chaos", "--sagas", 100, "--faults", 0
    done = await saga(*arguments, env={"TMPDIR": str(tmp_path)}, cwd=tmp_path, timeout_s=400)
    assert done.code == 1, done.out + done.err
    breaches = [line for line in done.out.splitlines() if line.startswith("BREACH")]
    assert breaches.pop() == "BREACH  own_books: rooms: 100 were heard of"
    assert {line.partition("it is ")[2] for line in breaches} == {
        f"FAILED, and {undo} took effect 0 times, not 1" for undo in ("SeatFreed", "RoomFreed")
    }


@pytest.mark.slow
@pytest.mark.parametrize("example", ["travel", "payout", "loyalty"])
async def test_each_example_survives_a_short_run(example):
    arguments = "--app", f"examples.{example}", "chaos", "--sagas", 1000, "--faults", 8
    done = await saga(*arguments, env={}, timeout_s=600)
    assert done.code == 0, done.out + done.err
    assert "1,008 total" in done.out
