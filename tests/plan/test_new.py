import subprocess
import sys

import pytest

from saga_plan.scaffold import write_saga
from saga_runtime.errors import UserError
from tests.support.system import deployed, saga


async def test_what_it_writes_passes_its_own_tests_and_the_verifier(tmp_path):
    done = await saga("new", "box_office", env={}, cwd=tmp_path)
    assert (done.code, "saga --app box_office verify" in done.out) == (0, True), done.err
    command = [sys.executable, "-P", "-m", "pytest", "-q", "test_box_office.py"]
    tested = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in tested.stdout, tested.stdout
    verified = await saga("--app", "box_office", "verify", "--effort=0", env={}, cwd=tmp_path)
    assert (verified.code, "box_office" in verified.out) == (0, True), verified


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        *((bad, "cannot name a saga") for bad in ("", "My", "a-b", "1a", "../a", "a.b", "class")),
        ("a" * 41, "up to 40"),
        ("json", "already has a module named json"),
        ("billing", "one of its services"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_written(tmp_path, monkeypatch, name, complaint):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=complaint):
        write_saga(name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("taken", ["gala", "gala.py", "test_gala.py"])
def test_it_never_overwrites(tmp_path, monkeypatch, taken):
    monkeypatch.chdir(tmp_path)
    (tmp_path / taken).write_text("mine")
    with pytest.raises(UserError, match=f"{taken} already exists"):
        write_saga("gala")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {taken: "mine"}


@pytest.mark.slow
async def test_what_it_writes_runs_on_kafka_and_postgres(infra, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_saga("matinee")
    monkeypatch.syspath_prepend(tmp_path)
    async with deployed(infra, tmp_path, {"SAGA_APP": "matinee"}) as system:
        await system.run_all()
        for card, ending in ("tok", "COMPLETED"), ("declined", "FAILED"):
            body = {"saga_id": card, "show": "matinee", "card": card, "price_minor": 900}
            waiting = {"Prefer": "wait=30"}
            reply = await system.client.request("matinee", "POST", "/sagas/matinee", body, waiting)
            assert reply.json["saga"] == ending
        [(free,)] = await system.sql("seats", "SELECT free FROM shows")
        assert free == 1_000_000 - 1
