import asyncio
from contextlib import closing, nullcontext
from typing import Annotated

import typer
from pydantic_core import to_json
from rich.live import Live

from saga_cli.console import console
from saga_ops.deployment.checking import require_own_databases
from saga_ops.diagnosis.evidence import Databases
from saga_ops.trace.story import Trace, tell
from saga_ops.trace.timeline import suggestion, timeline
from saga_runtime.settings import read_environment

app = typer.Typer()
_FOLLOW_EVERY_S = 0.5


@app.command()
def trace(
    saga_id: str,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the saga ends.")] = False,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print one JSON object; a line for each change with --follow."),
    ] = False,
    whole: Annotated[
        bool, typer.Option("--whole", help="Read every record since it was started, however many.")
    ] = False,
    plan: Annotated[
        str | None, typer.Option(help="Needed only if two plans have a saga with this id.")
    ] = None,
) -> None:
    """Show a saga's events, and if it is still running, what it waits for and why."""
    asyncio.run(_trace(saga_id, follow, as_json, whole, plan))


async def _trace(saga_id: str, follow: bool, as_json: bool, whole: bool, plan: str | None) -> None:
    env, out, shown, suggested = read_environment(), console(), None, None
    await require_own_databases(env)
    is_live = follow and out.is_terminal and not as_json
    with (
        closing(Databases(env)) as databases,
        Live(console=out) if is_live else nullcontext() as live,
    ):
        while True:
            story = await tell(env, databases, saga_id, whole=whole, plan=plan)
            if live:
                # A live display crops its lines, so each new command is printed above it.
                live.update(timeline(story, with_command=False))
                if story.waiting and suggested != (suggested := story.waiting.command):
                    out.print(suggestion(story.waiting.command), soft_wrap=True)
            elif shown != (shown := _gist(story)):
                if as_json:
                    text = to_json(story.as_json(), indent=None if follow else 2, ensure_ascii=True)
                    print(text.decode(), flush=True)
                else:
                    out.print(timeline(story), crop=False)
            if not follow or not story.waiting:
                return
            await asyncio.sleep(_FOLLOW_EVERY_S)


def _gist(story: Trace) -> object:
    return (
        len(story.events),
        story.saga,
        story.waiting and (story.waiting.event, story.waiting.cause),
    )
