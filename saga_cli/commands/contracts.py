import typer

from saga_cli.arguments import Participants
from saga_plan import contracts
from saga_plan.contracts import BUILT_IN, Contracts, Finding
from saga_plan.declared import Books
from saga_plan.participants import find_all, rulebooks

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Keep the events readable by old and new code.")
app.add_typer(group, name="contracts")


@group.command()
def check(participants: Participants = None) -> None:
    """Compare the events with the committed schemas, and read the stored samples."""
    books, own = rulebooks(participants or []), _own_contracts(participants)
    committed = [BUILT_IN, *(each for each in own if each.file.exists())]
    changed = [each for each in committed if _report(books, each)]
    if unchecked := [each for each in own if each not in committed]:
        for each in unchecked:
            print(
                f"Not checked: {_named(each)}, as {each.file} does not exist. Run"
                f" `{_update_command(each)}` on the code that is deployed, and commit that file."
            )
        raise typer.Exit(1)
    print(f"Compatible: {'; '.join(map(_named, committed))}.")
    for each in changed:
        print(f"Commit the changes with `{_update_command(each)}`.")


@group.command()
def update(participants: Participants = None) -> None:
    """Commit today's schemas, if they pass the check: your participants', or the built-in ones."""
    books = rulebooks(participants or [])
    wanted = _own_contracts(participants) if participants else [BUILT_IN]
    for each in wanted:
        if each is BUILT_IN or each.file.exists():
            _report(books, each)
    for each in wanted:
        contracts.record(books, each.folder, each.types)
        print(f"Wrote {each.file}")
    if not wanted:
        print("Nothing to write: these participants have no events of their own.")


def _own_contracts(participants: list[str] | None) -> list[Contracts]:
    return contracts.of_participants(find_all(participants or []))


def _report(books: Books, checked: Contracts) -> list[Finding]:
    """Prints what has changed, and exits if any of it breaks a reader."""
    findings = contracts.check(books, checked.folder, checked.types)
    for finding in findings:
        print(f"{'BREAKS' if finding.breaks else 'safe  '}  {finding.text}")
    if any(finding.breaks for finding in findings):
        raise typer.Exit(1)
    return findings


def _named(events: Contracts) -> str:
    if events.owner:
        return f"{', '.join(events.types)} of {events.owner}"
    return f"the {len(events.types)} built-in events"


def _update_command(events: Contracts) -> str:
    return f"saga contracts update {events.owner or ''}".strip()
