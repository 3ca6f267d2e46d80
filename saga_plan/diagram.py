"""The plan as a Mermaid diagram.

Signatures alone would draw every answer to a repeated verdict too. So the edges come from running
the rules: once with nothing wrong, and once for each single thing that can go wrong.
"""

from collections.abc import Iterator
from typing import NamedTuple

from events import Event, OrderCancelled, Setback, StepSkipped
from saga_plan.declared import Books, mark
from saga_plan.samples import sample_orders
from saga_runtime.decision import Call, Refusal, Role
from saga_runtime.settings import SERVICES
from saga_testing import Saga
from saga_testing.turn import Answer

_STYLES = {
    "refusal": "fill:#fde2e1,stroke:#c0392b,color:#000",
    "compensation": "fill:#fff3cd,stroke:#b7791f,color:#000",
    "pivot": "fill:#e5d9ff,stroke:#5b3cc4,stroke-width:3px,color:#000",
    "irreversible": "stroke-width:3px",
}
_SENDERS = {"Place": "POST /orders", "Cancel": "customer cancels", "DeadlinePassed": "⏱ deadline"}


class Node(NamedTuple):
    service: str
    name: str
    mark: str | None

    def __str__(self) -> str:
        return f"{self.service}_{self.name}"


def graph(books: Books) -> dict[tuple[Node, Node], bool]:
    """Each (cause, effect), and whether it is on the happy path."""
    edges: dict[tuple[Node, Node], bool] = {}
    for number, saga in enumerate(_runs(books)):
        for link in _links(saga):
            edges.setdefault(link, number == 0)
    return edges


def mermaid(books: Books) -> str:
    edges = graph(books)
    nodes = dict.fromkeys(node for link in edges for node in link)
    lines = ["flowchart TD", *map(_declaration, nodes)]
    lines += [f"{cause} {'==>' if happy else '-.->'} {to}" for (cause, to), happy in edges.items()]
    lines += [f"classDef {name} {style}" for name, style in _STYLES.items()]
    return "\n  ".join(lines)


def _runs(books: Books) -> Iterator[Saga]:
    extra = [book for book in books if book.service not in SERVICES]
    calls = [call for book in books for call in book.calls.values()]
    for order in sample_orders(books):
        for stock in (None, dict[str, int]()):
            (saga := Saga(*extra, stock=stock)).place(order)
            yield saga
        for call in calls:
            for refusal in (outcome for outcome in call.outcomes if isinstance(outcome, Refusal)):
                (saga := Saga(*extra)).answer(call, refusal)
                saga.place(order)
                yield saga
        for pivot in (call for call in calls if call.role is Role.PIVOT):
            for is_cancelled in (True, False):
                (saga := Saga(*extra)).answer(pivot, after_s=order.timeout_s + 1)
                saga.place(order)
                if is_cancelled:
                    saga.cancel()
                saga.advance(order.timeout_s + 1)
                yield saga


def _links(saga: Saga) -> Iterator[tuple[Node, Node]]:
    """An event that follows a provider's answer is drawn from what led to the call."""
    nodes: dict[object, Node] = {}  # by event
    open_calls: dict[str, tuple[Node, Call]] = {}  # by service
    for _, service, _, effect, cause in saga.log:
        if isinstance(effect, StepSkipped) or (isinstance(effect, Event) and effect.attempt):
            continue
        call = None
        if isinstance(cause, Answer):
            source, call = open_calls[service]
        elif isinstance(cause, Event):
            source = nodes[cause]
        else:
            source = Node(service, type(cause).__name__, None)
        if isinstance(effect, Event):
            nodes[effect] = node = Node(service, type(effect).__name__, _mark_of(effect, call))
            yield source, node
            continue
        if call and effect.role is Role.UNDO:  # of a result that came after the cancellation
            source = next((n for e, n in nodes.items() if isinstance(e, OrderCancelled)), source)
        open_calls[service] = source, effect
        if service not in SERVICES:  # its calls may be all that it does
            yield source, Node(service, type(effect).__name__, mark(type(effect)))


def _mark_of(event: Event, call: Call | None) -> str | None:
    if isinstance(event, Setback):
        return mark(type(event)) or "refusal"
    return mark(type(call)) if call else None


def _declaration(node: Node) -> str:
    if node.name in _SENDERS:
        return f'{node}(["{_SENDERS[node.name]}"])'
    note = f" · {node.mark}" if node.mark in ("pivot", "irreversible") else ""
    name = f"↩ {node.name}" if node.mark == "compensation" else node.name
    style = f":::{node.mark}" if node.mark else ""
    return f'{node}["{name}<br><small>{node.service}{note}</small>"]{style}'
