"""An audit's report, for people."""

from collections.abc import Iterator

from rich.text import Text

from checkout.audit.report import Report
from checkout.money import money
from saga_runtime.values import printable


def summary(report: Report) -> Text:
    text = Text("".join(f"{label:<8}{line}\n" for label, line in _totals(report)))
    for breach in report.breaches:
        text.append(f"BREACH  {breach.kind}: ", "red")
        text.append(printable(f"{breach.subject}: {breach.detail}") + "\n")
    if report.ok:
        return text.append("Audit clean: no breach.", "bold green")
    unlisted = report.breach_count - len(report.breaches)
    more = f" ({unlisted:,} not listed)" if unlisted else ""
    return text.append(f"Audit failed. Breaches: {report.breach_count:,}{more}.", "bold red")


def _totals(report: Report) -> Iterator[tuple[str, str]]:
    yield "orders", _counts(report.orders)
    for currency, totals in sorted(report.money.items()):
        amounts = (
            f"{money(minor, currency)} {name.removesuffix('_minor').replace('_', ' ')}"
            for name, minor in vars(totals).items()
            if minor or name == "charged_minor"
        )
        yield "money", ", ".join(amounts)
    yield "stock", _counts(report.stock).replace("skus", "SKUs")
    for service, backlog in report.backlog.items():
        if waiting := {name: count for name, count in backlog.items() if count}:
            yield "waiting", f"{service}: {_counts(waiting)}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
