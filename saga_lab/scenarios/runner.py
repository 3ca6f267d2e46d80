"""Plays scenarios, and shows what happened to their orders."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from saga_lab.scenarios.files import Scenario
from saga_lab.scenarios.stage import Stage, WrongOutcomeError
from saga_ops.client import Client, Problem
from saga_ops.trace.story import trace_order
from saga_ops.trace.timeline import timeline
from saga_runtime.errors import UserError
from saga_runtime.values import printable


async def require_sandbox(client: Client) -> None:
    for service in ("payment", "shipping"):
        if (provider := (await client.health(service)).get("provider")) != "sandbox":
            raise UserError(
                f"this places orders, and the {service} service's provider is {provider},"
                " not the sandbox"
            )


async def play(scenario: Scenario, stage: Stage) -> str | None:
    """Returns what went wrong, if anything did."""
    stage.placed.clear()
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


async def play_all(scenarios: Sequence[Scenario], stage: Stage, out: Console) -> bool:
    """Returns whether every outcome was right."""
    failed = 0
    for scenario in scenarios:
        out.print(Text(printable(f"{scenario.name}: {scenario.title}"), "bold cyan"))
        wrong = await play(scenario, stage)
        for order_id, *copies in stage.placed.values():
            if not copies:
                trace = await trace_order(stage.env, order_id)
                out.print(Padding.indent(timeline(trace), 2))
        out.print(
            Text(f"  ✗ {wrong}\n", "bold red") if wrong else Text("  ✓ as expected\n", "green")
        )
        failed += bool(wrong)
    out.print(f"Scenarios: {len(scenarios) - failed} passed, {failed} failed")
    return not failed
