"""mypy accepts right handlers and refuses wrong ones, in a user's file."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = """
from saga_runtime import *

class Asked(Fact):
    card: Secret
class Held(Fact):
    booking: str
class Freed(Undo): ...

plan = Plan("stay", Asked, Step("rooms", Held, undo=Freed))
Step("rooms", Held, undo=Held)  # wrong
Plan("stay", Asked, Held)  # wrong

@plan.performs
async def call(asked: Asked, call: CallContext) -> Held | Refusal | NotYet:
    return Held(booking=asked.card + call.key)

@plan.performs
async def sql(held: Held | None, why: Unwinding, db: Transaction) -> Freed:
    await db.execute("SELECT 1")
    return Freed()

@plan.performs
def plain(counters: Counters) -> Held:
    return Held(booking=str(counters.available("room")))

@plan.performs  # wrong
def takes_text(name: str) -> Held:
    return Held(booking=name)

@plan.performs  # wrong
def gives_text(asked: Asked) -> str:
    return "held"

@plan.performs  # wrong
async def gives_nothing(call: CallContext) -> None: ...

@plan.performs
async def careless(asked: Asked, held: Held | None, db: Transaction) -> Held:
    await db.exec("SELECT 1")  # wrong
    print(asked.cart)  # wrong
    print(held.booking)  # wrong
    if asked.card:
        return Refusal("undeclared")  # wrong
    return Held()  # wrong

plain(Asked(card="tok"))  # wrong
"""


def test_mypy_refuses_exactly_the_wrong_lines(tmp_path):
    (file := tmp_path / "handlers.py").write_text(PROGRAM)
    # From the root, whose cache makes this quick.
    done = subprocess.run(
        [sys.executable, "-m", "mypy", file], cwd=ROOT, capture_output=True, text=True
    )
    refused = {int(line) for line in re.findall(r"handlers\.py:(\d+): error", done.stdout)}
    lines = enumerate(PROGRAM.splitlines(), start=1)
    assert refused == {n for n, line in lines if line.endswith("# wrong")}, done.stdout
