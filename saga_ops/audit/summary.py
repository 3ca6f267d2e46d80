"""An audit's report, for people."""

from collections.abc import Iterator

from rich.text import Text

from saga_ops.audit.report import Report, in_words
from saga_runtime.values import printable


def summary(report: Report) -> Text:
    text = Text("".join(f"{label:<7} {line}\n" for label, line in _totals(report)))
    for breach in report.breaches:
        text.append(f"BREACH  {breach.kind}: ", "red")
        text.append(printable(f"{breach.subject}: {breach.detail}") + "\n")
    if report.ok:
        return text.append("Audit clean: no breach.", "bold green")
    unlisted = report.breach_count - len(report.breaches)
    more = f" ({unlisted:,} not listed)" if unlisted else ""
    return text.append(f"Audit failed. Breaches: {report.breach_count:,}{more}.", "bold red")


def _totals(report: Report) -> Iterator[tuple[str, str]]:
    yield from report.lines
    for service, backlog in report.backlog.items():
        if waiting := {name: count for name, count in backlog.items() if count}:
            yield "waiting", f"{service}: {in_words(waiting)}"
