"""A user's slip is caught, and leaks nothing."""

import pytest

from saga_runtime import CallContext, Fact, Plan, Refusal, Secret, Step
from saga_runtime.app import app_in, member_of
from saga_runtime.errors import UserError, describe_with_traceback
from saga_runtime.postgres.database import Database
from saga_runtime.postgres.schema import Migrations, migrate
from saga_runtime.serving.migrations import migrations_of
from tests.support.system import saga


class Hired(Fact):
    name: str
    ssn: Secret


class Enrolled(Fact): ...


hiring = Plan("hiring", Hired, Step("payroll", Enrolled, undo=None))


@hiring.performs
async def enrol(hire: Hired, call: CallContext) -> Enrolled | Refusal:
    if hire.name == "raises":
        raise ConnectionError(f"no answer for {hire.ssn}")
    return Refusal(f"{hire.name} has a bad number, {hire.ssn}")


async def enrolling(name):
    rules, hire = member_of(hiring, "payroll").rules, Hired(name=name, ssn="000-12-3456")
    opening = hire.model_copy(update={"saga_id": "A", "saga_terms": hiring.terms_for(hire)})
    decision = rules.decide(opening, rules.blank("A"), {})
    return await rules.perform(*decision.effects, decision.state, CallContext("key", False))


async def test_a_secret_in_a_refusals_reason_is_masked():
    assert await enrolling("Recruit") == Refusal("Recruit has a bad number, ***")


async def test_a_secret_in_a_handlers_error_is_masked():
    with pytest.raises(Exception, match=r"ConnectionError: no answer for \*\*\*") as raised:
        await enrolling("raises")
    assert "3456" not in describe_with_traceback(raised.value)


async def test_a_migration_that_is_edited_after_it_was_applied_is_refused(system):
    async def apply(sql):
        scripts = Migrations({"order_svc/0099_notes.sql": sql}, frozenset({"order_svc"}))
        return await migrate(Database(system.env, "order"), scripts)

    assert await apply("CREATE TABLE notes (a text)\n") == ["order_svc/0099_notes.sql"]
    assert await apply("CREATE TABLE notes (a text)\r\n") == []
    with pytest.raises(UserError, match=r"0099_notes\.sql was changed after it was applied"):
        await apply("CREATE TABLE notes (a text, b text)")


async def test_migrations_for_a_misspelt_service_are_refused(tmp_path, monkeypatch):
    assert (await saga("new", "misspelling", env={}, cwd=tmp_path)).code == 0
    [folder] = (tmp_path / "misspelling/migrations").iterdir()
    folder.rename(folder.with_name("misspelt"))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="misspelt is for no service"):
        migrations_of(app_in("misspelling"), "misspelling")
