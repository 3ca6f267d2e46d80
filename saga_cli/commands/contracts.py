import typer

from saga_cli.arguments import Participants
from saga_plan import contracts
from saga_plan.participants import rulebooks

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Keep the events readable by old and new code.")
app.add_typer(group, name="contracts")


@group.command()
def check(participants: Participants = None) -> None:
    """Compare the events with the committed schemas, and read the stored samples."""
    findings = contracts.check(rulebooks(participants or []))
    for finding in findings:
        print(f"{'BREAKS' if finding.breaks else 'safe  '}  {finding.text}")
    if any(finding.breaks for finding in findings):
        raise typer.Exit(1)
    print("Compatible." + (" Commit the changes with `saga contracts update`." * bool(findings)))


@group.command()
def update() -> None:
    """Commit today's schemas, if they pass the check."""
    books = rulebooks()
    if any(finding.breaks for finding in contracts.check(books)):
        check()
    contracts.record(books)
    print(f"Wrote {contracts.FOLDER / 'schemas.json'}")
