"""docs/how-to/participants.md, followed from an empty folder."""

import re
import secrets
from pathlib import Path

import pytest

from checkout.client import CheckoutClient
from saga_lab.stack import Fleet, free_port, provision
from saga_runtime.settings import read_env_file
from tests.support.orders import body
from tests.support.system import saga
from tests.support.up import Up

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/how-to/participants.md").read_text()
CODE, SQL, *_ = re.findall(r"```(?:python|sql)\n(.*?)```", PAGE, re.DOTALL)


def test_its_code_is_the_example_and_is_under_50_lines():
    example = ROOT / "examples/fraud_check"
    assert (example / "__init__.py").read_text() == CODE
    assert (example / "migrations/0001_checks.sql").read_text() == SQL
    assert len((CODE + SQL).splitlines()) < 50


def test_the_test_kits_page_runs():
    page = (ROOT / "docs/how-to/testing.md").read_text().partition("## One service")[2]
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), tests := {})
    assert len([test() for name, test in list(tests.items()) if name.startswith("test_")]) == 2


def write_package(folder, code=CODE, sql=SQL):
    (folder / "fraud").mkdir()
    (folder / "fraud/__init__.py").write_text(code)
    if sql:
        (folder / "fraud/migrations").mkdir()
        (folder / "fraud/migrations/0001_checks.sql").write_text(sql)


@pytest.mark.parametrize(
    ("code", "sql", "command", "complaint"),
    [
        (CODE, SQL.replace("boolean", "bolean"), "migrate", "fraud/0001_checks.sql failed"),
        (CODE, None, "migrate", "fraud has no `migrations` folder"),
        (CODE, SQL.replace("passed", "pased"), "run", 'column "passed"'),
        (CODE.replace('"checks"', '"cheques"'), SQL, "run", '"cheques" does not exist'),
    ],
    ids=["bad SQL", "no migrations", "no column", "no table"],
)
async def test_a_slip_is_named(infra, shop, tmp_path, code, sql, command, complaint):
    write_package(tmp_path, code, sql)
    env = shop.env | await provision(infra.admin_dsn, ["fraud"], f"t{secrets.token_hex(4)}_")
    env["SAGA_FRAUD_PORT"] = str(free_port())
    if command == "run":
        assert (await saga("migrate", "fraud", env=env, cwd=tmp_path)).code == 0
    done = await saga(command, "fraud", env=env, cwd=tmp_path, timeout_s=30)
    assert (done.code, complaint in done.err) == (2, True), done.err


@pytest.mark.slow
async def test_it_leads_to_a_verified_running_approver(tmp_path, monkeypatch):
    write_package(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    verified = await saga("verify", "fraud", env={}, cwd=tmp_path)
    assert (verified.code, "Not checked" in verified.out) == (0, False)

    async with Up(tmp_path, "--with", "fraud", SAGA_APPROVERS="fraud") as up:
        env = read_env_file(up.env_file)
        assert env["SAGA_APPROVERS"] == "fraud"  # so a restart keeps it
        assert (await saga("migrate", "fraud", env=env)).code == 0
        async with Fleet(env, tmp_path / "logs") as fleet, CheckoutClient(env) as client:
            await fleet.run("fraud")
            await client.set_stock("SKU-77", 100)
            small, large = [await client.place(body(quantity=n), wait_s=30) for n in (1, 10)]
        assert small["saga"] == "COMPLETED"
        assert (large["saga"], large["failed_step"]) == ("FAILED", "fraud")
        assert (await saga("audit", env=env)).code == 0
