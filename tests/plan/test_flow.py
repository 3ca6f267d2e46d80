import json
import subprocess
from pathlib import Path

import pytest

from checkout import checkout
from saga_plan.asyncapi import asyncapi
from saga_plan.diagram import mermaid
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
