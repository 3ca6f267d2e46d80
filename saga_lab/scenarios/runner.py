"""Plays scenarios, and shows what happened to their sagas."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from saga_lab.scenarios.files import Scenario
from saga_lab.scenarios.stage import Stage, WrongOutcomeError
from saga_lab.stack.ports import LOOPBACK
from saga_ops.client import Problem
from saga_ops.trace.story import trace_order
from saga_ops.trace.timeline import suggestion, timeline
from saga_runtime.errors import UserError
from saga_runtime.settings import service_url, setting
from saga_runtime.values import printable


async def require_sandbox(stage: Stage) -> None:
    """Scenarios run real handlers. A plan's hook may say where that is safe; or else it is here."""
    for plan in stage.app.plans:
        if check := getattr(stage.app.tool(plan, "scenarios"), "require_sandbox", None):
            await check(stage.client)
            continue
        brokers = (setting(stage.env, "SAGA_KAFKA_BOOTSTRAP") or "").split(",")
        urls = [service_url(stage.env, plan.owner), *(f"//{broker}" for broker in brokers)]
        if any(urlsplit(url).hostname != LOOPBACK for url in urls):
            raise UserError(
                f"this starts real {plan.name} sagas, so it needs the services and Kafka to be on"
                f" {LOOPBACK}, as under `saga up`. To allow others, define `require_sandbox` in"
                f" {plan.tools or stage.app.module}.scenarios"
            )


async def play(scenario: Scenario, stage: Stage) -> str | None:
    """Returns what went wrong, if anything did."""
    stage.placed.clear()
    stage.plans.clear()
    try:
        for number, step in enumerate(scenario.step, start=1):
            try:
                await step.play(stage)
            except (WrongOutcomeError, Problem) as wrong:
                return f"step {number} ({step.do}): {wrong}"
        return None
    finally:
        for service in list(stage.stopped):
            await stage.restart(service)
        await stage.switch_driver(None)


async def play_all(scenarios: Sequence[Scenario], stage: Stage, out: Console) -> bool:
    """Returns whether every outcome was right."""
    failed = 0
    for scenario in scenarios:
        out.print(Text(printable(f"{scenario.name}: {scenario.title}"), "bold cyan"))
        wrong = await play(scenario, stage)
        for saga_id, *copies in stage.placed.values():
            if not copies:
                trace = await trace_order(stage.env, saga_id)
                out.print(Padding.indent(timeline(trace, with_command=False), 2))
                if trace.waiting:
                    out.print(" ", suggestion(trace.waiting.command), soft_wrap=True)
        out.print(
            Text(f"  ✗ {wrong}\n", "bold red") if wrong else Text("  ✓ as expected\n", "green")
        )
        failed += bool(wrong)
    out.print(f"Scenarios: {len(scenarios) - failed} passed, {failed} failed")
    return not failed
