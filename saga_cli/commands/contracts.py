import typer

from saga_cli.arguments import Participants, app_with
from saga_plan import contracts
from saga_plan.compatibility import Caveat, Finding
from saga_plan.contracts import Contracts
from saga_plan.declared import Books, books_of
from saga_runtime.app import DEFAULT_APP, App

app = typer.Typer()
group = typer.Typer(
    no_args_is_help=True, help="Keep facts and plans usable by old and new code alike."
)
app.add_typer(group, name="contracts")


@group.command()
def check(participants: Participants = None) -> None:
    """Compare the facts and plans with those committed in `released/`."""
    loaded, packages = app_with(participants)
    books = books_of(loaded, [package.rules for package in packages])
    every = contracts.built_in(loaded) + contracts.of_app(loaded)
    every += contracts.of_participants(loaded, packages)
    changed = _report(books, every)
    unchecked = [(each, file) for each in every for file in each.files if not file.exists()]
    for each, file in {each.folder: (each, file) for each, file in reversed(unchecked)}.values():
        print(
            f"Not checked: {_named(loaded, each)}, as {file} does not exist. Run"
            f" `{_update_command(loaded, each)}` on the code that is deployed, and commit what it"
            " writes."
        )
    if unchecked:
        raise typer.Exit(1)
    has_caveat = any(isinstance(finding, Caveat) for _, found in changed for finding in found)
    names = "; ".join(_named(loaded, each) for each in every)
    print(f"Compatible{', if that holds' * has_caveat}: {names}.")
    for each, _ in changed:
        print(f"Commit the changes with `{_update_command(loaded, each)}`.")


@group.command()
def update(participants: Participants = None) -> None:
    """Write `released/`, if the check passes: the named participants', or else the app's."""
    loaded, packages = app_with(participants)
    books = books_of(loaded, [package.rules for package in packages])
    if participants:
        wanted = contracts.of_participants(loaded, packages)
    else:
        wanted = contracts.of_app(loaded) or contracts.built_in(loaded)
    _report(books, wanted)
    for each in wanted:
        contracts.record(books, each)
        print(*(f"Wrote {file}" for file in each.files), sep="\n")
    if not wanted:
        print("Nothing to write: these participants have no events of their own.")


def _report(books: Books, checked: list[Contracts]) -> list[tuple[Contracts, list[Finding]]]:
    """Prints what has changed, and exits if any of it breaks."""
    changed = [(each, found) for each in checked if (found := contracts.check(books, each))]
    findings = [finding for _, found in changed for finding in found]
    for finding in findings:
        label = "BREAKS" if finding.breaks else "caveat" if isinstance(finding, Caveat) else "safe"
        print(f"{label:6}  {finding.text}")
    if any(finding.breaks for finding in findings):
        raise typer.Exit(1)
    return changed


def _named(loaded: App, each: Contracts) -> str:
    if each.participant:
        return f"{', '.join(each.types)} of {each.participant}"
    if each in contracts.built_in(loaded):
        return f"the {len(each.types)} built-in events"
    plans = ", ".join(f"version {plan.version} of {plan.name}" for plan in each.plans)
    return f"{plans}, with {len(each.types)} facts"


def _update_command(loaded: App, each: Contracts) -> str:
    option = f" --app {loaded.module}" * (loaded.module != DEFAULT_APP)
    return f"saga{option} contracts update {each.participant or ''}".strip()
