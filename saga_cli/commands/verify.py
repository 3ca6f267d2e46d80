import gc
import time
from collections import Counter
from typing import Annotated, Any

import typer

from saga_cli.arguments import ChosenDriver, Participants, app_with, driver_or_setting
from saga_cli.console import console
from saga_plan.verify import verdict
from saga_runtime.facts import Driver
from saga_runtime.protocol.plan import Plan
from saga_runtime.rulebook import Rulebook

app = typer.Typer()

Effort = Annotated[
    float,
    typer.Option(min=0, help="How deep to search: 0 is quickest, and 1 is up to a minute."),
]


@app.command()
def verify(
    participants: Participants = None, effort: Effort = 1, driver: ChosenDriver = None
) -> None:
    """Explore the ways that a saga can go, and check the guarantees in each state."""
    (loaded, packages), out = app_with(participants), console()
    guests = [package.rules for package in packages]
    driver = driver_or_setting(driver)
    gc.disable()  # every state is kept, so there is nothing to collect
    for plan in loaded.plans:
        started_at = time.monotonic()
        own = [book for book in guests if _listens(book, plan) or not _is_known(book, loaded.plans)]
        result = verdict.verify(plan, *own, app=loaded, effort=effort, driver=driver)
        for flaw in result.flaws:
            out.print(f"✗ {flaw}", style="bold red", soft_wrap=True)
        if result.breach:
            where = f" ({result.breached})" * bool(result.breached)
            out.print(f"✗ {result.breach.what}{where}", style="bold red", soft_wrap=True)
            out.print(result.breach.as_table())
        if not result.ok:
            raise typer.Exit(1)
        out.print(
            *_explored(result, driver, time.monotonic() - started_at), sep="\n", soft_wrap=True
        )
        names = ", ".join([*plan.services, *(book.service for book in own)])
        out.print(f"✓ The guarantees hold for {names}, within these bounds.", style="bold green")
        gc.collect()


def _listens(book: Rulebook[Any], plan: Plan) -> bool:
    return any(kind in book.rules for version in plan.versions for kind in version.fact_types())


def _is_known(book: Rulebook[Any], plans: tuple[Plan, ...]) -> bool:
    return any(_listens(book, plan) for plan in plans)


def _explored(result: verdict.Result, driver: Driver, took_s: float) -> list[str]:
    samples = f"{len(result.depths)} sample {result.noun}{'s' * (len(result.depths) > 1)}"
    contested = f", and {result.contested_states:,} of {result.contested}"
    depths = (f"{depth} ({count})" for depth, count in Counter(result.depths).items())
    lines = [
        f"{result.states:,} states of {samples}{contested * bool(result.contested_states)},"
        f" under {driver}, in {took_s:.1f} s.",
        f"Bounds: {verdict.BOUNDS}",
        f"Depth, with the number of samples: {'; '.join(depths)}."
        + " Raise --effort for more." * result.is_cut_short,
    ]
    if result.unchecked:
        rules = " and ".join(result.unchecked)
        lines.append(f"Not checked, as nobody here publishes the event: {rules}.")
    return lines
