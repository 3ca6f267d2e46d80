import json
import subprocess
from pathlib import Path

import pytest

from checkout import checkout
from examples.payout import payout
from examples.travel import travel
from saga_plan.asyncapi import asyncapi
from saga_plan.diagram import graph, mermaid
from saga_plan.participants import find
from saga_runtime.app import app_in
from saga_runtime.errors import UserError
from tests.support.system import saga

ROOT = Path(__file__).parents[2]
EXAMPLES = ["examples.fraud_check", "examples.notification_svc"]
BOOKS = [find(path).rules for path in EXAMPLES]
PARSE = """
const {Parser} = require("@asyncapi/parser");
new Parser().parse(require("fs").readFileSync(0, "utf8")).then(({document, diagnostics}) =>
  console.log(JSON.stringify({
    operations: document ? document.operations().length : 0,
    errors: diagnostics.filter(d => d.severity === 0).map(d => d.message)})));
"""


def test_the_readmes_diagram_is_current():
    diagram = f"```mermaid\n{mermaid([checkout])}\n```"
    assert diagram in (ROOT / "docs/explanation/checkout.md").read_text(), (
        "paste in `saga flow --format mermaid`"
    )


def test_the_diagram_shows_a_users_participants():
    diagram = mermaid([checkout], BOOKS)
    assert "fraud_OrderRefused -.-> order_OrderCancelled" in diagram
    assert "order_OrderConfirmed -.-> notification_SendEmail" in diagram


async def test_the_table_marks_compensations_deadlines_and_the_pivot():
    text = (await saga("flow", env={})).out.replace("\N{NO-BREAK SPACE}", " ")
    for marked in ("◆ Capture()", "■ BuyLabel()", "↩ PaymentVoided", "⏱ DeadlinePassed"):
        assert marked in text


def test_the_official_parser_accepts_the_asyncapi_document(pytestconfig):
    folder = pytestconfig.cache.mkdir("asyncapi")
    if not (folder / "node_modules/@asyncapi/parser").exists():
        install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-save"]
        subprocess.run(
            [*install, "--prefix", folder, "@asyncapi/parser@3"], check=True, timeout=300
        )

    def parse(document):
        command, text = ["node", "-e", PARSE], json.dumps(document)
        return json.loads(subprocess.check_output(command, cwd=folder, input=text, text=True))

    document = asyncapi(app_in("checkout"), BOOKS)
    assert parse(document) == {"operations": len(document["operations"]), "errors": []}
    assert parse(asyncapi(app_in("examples.travel")))["errors"] == []
    del document["components"]["messages"]["OrderCreated"]
    assert parse(document)["errors"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("ordre", "nor a package that can be imported"),
        ("a/b.py", "nor a"),
        ("events", "has no `rules`"),
    ],
)
def test_a_wrong_participant_is_named(path, message):
    with pytest.raises(UserError, match=message):
        find(path)


def edges(plan):
    return {(cause.name, effect.name): happy for (cause, effect), happy in graph(plan).items()}


def test_steps_side_by_side_start_together_and_undo_each_other():
    drawn = edges(travel)
    assert {cause for (cause, to), happy in drawn.items() if happy and to == "Charged"} == {
        "SeatHeld",
        "RoomHeld",
    }
    assert drawn["RoomHeldRefused", "SeatFreed"] is False


def test_a_pivot_with_no_undo_is_asked_before_anything_is_cancelled():
    drawn = edges(payout)
    assert {to for cause, to in drawn if cause in ("Cancel", "DeadlinePassed")} == {
        "PayoutCancelRequested"
    }
    assert ("TransferSentSkipped", "PayoutCancelled") in drawn


async def test_the_table_reads_like_the_plan_and_keeps_hand_written_rules():
    text = (await saga("flow", env={"SAGA_APP": "examples.payout"})).out
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in text.splitlines()]
    assert [row[:2] + row[3:] for row in rows if row and row[0]] == [
        ["1", "ledger", "FundsReserved", "↩\N{NO-BREAK SPACE}FundsReleased", "SQL"],
        ["2", "review", "PayoutApproved", "", "signal, within 3 days"],
        ["3", "bank", "TransferSent", "", "provider call; never undone"],
        ["4", "ledger", "PayoutBooked", "", "SQL"],
    ]
    assert "note_verdict" in (await saga("flow", *EXAMPLES, env={})).out


def test_the_asyncapi_document_says_who_sends_each_fact_of_any_plan():
    document = asyncapi(app_in("examples.travel"))
    sent = document["operations"]["hotels.travel.send"]["messages"]
    assert {"RoomHeld", "RoomFreed"} <= {each["$ref"].rpartition("/")[2] for each in sent}
    assert document["components"]["messages"].keys() == {k.__name__ for k in travel.fact_types()}
    assert "order" not in json.dumps(document["channels"])
