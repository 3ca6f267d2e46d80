"""`saga contracts` on a user's own facts and plans."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from checkout.built_in_contracts import CONTRACTS
from saga_plan import contracts
from saga_plan.contracts import Contracts
from saga_runtime import Fact, Pivot, Plan, Secret, Step, Together, Undo
from saga_runtime.errors import UserError
from saga_runtime.values import Value
from tests.support.system import saga

ROOT = Path(__file__).parents[2]


class Asked(Fact): ...


class Held(Fact): ...


class Freed(Undo): ...


class Checked(Fact): ...


class Paid(Fact): ...


HOLD, CHECK = Step("rooms", Held, undo=Freed), Step("risk", Checked, undo=None)
PAY = Pivot("billing", Paid)
FIRST = Plan("stay", Asked, HOLD, CHECK, PAY)
SECOND = Plan("stay", Asked, HOLD, PAY, version=2, earlier=[FIRST])


def of(folder, plan):
    types = {kind.__name__: kind for version in plan.versions for kind in version.fact_types()}
    return Contracts(folder, types, plan.versions)


def changes(folder, released, plan):
    contracts.record([], of(folder, released))
    return contracts.check([], of(folder, plan))


@pytest.mark.parametrize(
    ("steps", "line"),
    [
        ((CHECK, HOLD, PAY), "+ 1. Step(risk, Checked)"),
        ((HOLD, PAY), "- 2. Step(risk, Checked)"),
        ((Together(HOLD, CHECK), PAY), "+ 1. Step(risk, Checked)"),
        ((HOLD, Step("desk", Checked, undo=None), PAY), "+ 2. Step(desk, Checked)"),
        ((HOLD, Step("risk", Checked, undo=None, when=bool), PAY), "when=..."),
        ((HOLD, Step("risk", Checked, undo=None, signal=True), PAY), "signal=True"),
    ],
    ids=["reordered", "removed", "together", "moved", "when", "signal"],
)
def test_a_step_that_changes_needs_a_new_version(tmp_path, steps, line):
    (text, breaks), *_ = changes(tmp_path, FIRST, Plan("stay", Asked, *steps))
    assert breaks
    assert text.startswith("version 1 of stay has changed")
    assert ("`version=2`" in text, line in text) == (True, True)
    versioned = Plan("stay", Asked, *steps, version=2, earlier=[FIRST])
    assert changes(tmp_path, FIRST, versioned) == [("version 2 of stay is new", False)]


def test_the_deployed_version_cannot_be_dropped(tmp_path):
    found = changes(tmp_path, FIRST, Plan("stay", Asked, HOLD, PAY, version=2))
    [text] = [text for text, breaks in found if breaks]
    assert "keep it in the plan's `earlier`" in text


def test_an_earlier_version_goes_with_its_facts_once_its_sagas_have_ended(tmp_path):
    [(text, breaks)] = changes(tmp_path, SECOND, Plan("stay", Asked, HOLD, PAY, version=2))
    assert (breaks, "every saga of version 1 has ended" in text) == (False, True)


def test_a_renamed_plan_breaks(tmp_path):
    found = changes(tmp_path, FIRST, Plan("visit", Asked, HOLD, CHECK, PAY))
    assert any(breaks and "the plan stay is removed" in text for text, breaks in found)


def test_a_nested_secret_must_stay_one(tmp_path):
    def booked(kind):
        class Guest(Value):
            name: kind

        class Booked(Fact):
            guests: tuple[Guest, ...]

        return Contracts(tmp_path, {"Booked": Booked})

    contracts.record([], booked(str))
    assert contracts.check([], booked(Secret)) == [("Booked.guests.name is now secret", False)]
    contracts.record([], booked(Secret))
    [(text, breaks)] = contracts.check([], booked(str))
    assert (breaks, text.startswith("Booked.guests.name is no longer secret")) == (True, True)


@pytest.mark.parametrize("file", ["plans.json", "schemas.json", "1.jsonl"])
def test_a_damaged_file_is_named(tmp_path, file):
    contracts.record([], of(tmp_path, FIRST))
    (tmp_path / file).write_text("<<<<<<< HEAD")
    with pytest.raises(UserError, match=file):
        contracts.check([], of(tmp_path, FIRST))


def test_the_checkout_has_changed_only_safely_since_its_first_release(tmp_path):
    show = ["git", "show", "49667d1:events/released/schemas.json"]
    (tmp_path / "schemas.json").write_bytes(released := subprocess.check_output(show, cwd=ROOT))
    assert "saga_terms" not in json.loads(released)["OrderCreated"]["schema"]["properties"]
    found = contracts.check([], CONTRACTS._replace(folder=tmp_path))
    assert ("OrderCreated.saga_terms is new and optional", False) in found
    assert [text for text, breaks in found if breaks] == []


async def test_an_extension_commits_only_its_own_and_is_not_compatible_until_it_has(tmp_path):
    async def run(verb):
        env = {"SAGA_APP": "loyalty", "PYTHONDONTWRITEBYTECODE": "1"}
        done = await saga("contracts", verb, env=env, cwd=tmp_path)
        return done.code, done.out

    folder = shutil.copytree(ROOT / "examples/loyalty", tmp_path / "loyalty")
    code, said = await run("check")
    assert (code, "Compatible" in said) == (1, False)
    assert "`saga --app loyalty contracts update`" in said

    files = [folder / "released/schemas.json", folder / "released/plans.json"]
    assert await run("update") == (0, "".join(f"Wrote {file}\n" for file in files))
    assert all(name.startswith("Points") for name in json.loads(files[0].read_text()))
    code, said = await run("check")
    assert (code, "built-in events; version 2 of order" in said) == (0, True)

    source, before = folder / "__init__.py", [file.read_text() for file in files]
    source.write_text(source.read_text().replace("after=PaymentAuthorized", "after=OrderCreated"))
    code, said = await run("update")
    assert (code, "BREAKS  version 2 of order has changed" in said) == (1, True)
    assert [file.read_text() for file in files] == before
