"""Where things go in the two diagrams. The templates draw them."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from events.plan import checkout
from events.registry import EVENT_TYPES
from saga_ops.diagnosis.wording import duration
from saga_ops.trace.story import TracedEvent
from saga_ops.trace.timeline import key_facts
from saga_plan.diagram import Node, graph
from saga_runtime.settings import SERVICES


class Box(NamedTuple):
    x: float
    y: float
    name: str
    service: str
    mark: str
    facts: str = ""
    time: str = ""
    gap: str = ""


class Drawing(NamedTuple):
    width: float
    height: float
    box: tuple[float, float]
    boxes: list[Box]
    lines: list[tuple[str, bool]]  # an SVG path, and whether it is on the happy path
    lanes: Sequence[tuple[float, str]] = ()


@cache
def flow() -> Drawing:
    """Three rows: the happy path, under each step its refusal, and under that its undo."""
    width, height, across, down = 142, 62, 160, 112
    edges = {pair: happy for pair, happy in _plan().items() if pair[0].name in EVENT_TYPES}
    path = list(dict.fromkeys(node for pair, happy in edges.items() if happy for node in pair))
    cells = {node: (column, 0) for column, node in enumerate(path)}
    for cause, node in edges:
        if node.mark == "refusal":
            cells.setdefault(node, (path.index(cause) + 1, 1))
        elif node.mark == "compensation":
            own = (n for n, step in enumerate(path) if step.service == node.service)
            cells.setdefault(node, (next(n for n in own if (n, 2) not in cells.values()), 2))

    def line(cause: Node, effect: Node) -> str | None:
        (column, row), (to_column, to_row) = cells[cause], cells[effect]
        x, y, to_x, to_y = column * across, row * down, to_column * across, to_row * down
        if row != to_row:
            return _curve(x + width / 2, y + height, to_x + width / 2, to_y)
        if to_column == column + 1:
            return f"M{x + width} {y + height / 2}H{to_x}"
        if to_column == column - 1:
            return f"M{x} {y + height / 2}H{to_x + width}"
        # Under the boxes between. A cancellation's undos would cross the whole chain.
        start, end, low = x + width / 2, to_x + width / 2, y + height
        return None if row else f"M{start} {low}C{start} {low + 40} {end} {low + 40} {end} {low}"

    drawn = {pair: happy for pair, happy in edges.items() if pair[0].name != "OrderCancelled"}
    lines = [(d, happy) for pair, happy in drawn.items() if (d := line(*pair))]
    boxes = [
        Box(c * across, r * down, n.name, n.service, n.mark or "") for n, (c, r) in cells.items()
    ]
    return Drawing(
        (len(path) - 1) * across + width, 2 * down + height, (width, height), boxes, lines
    )


def swim_lanes(events: Sequence[TracedEvent]) -> Drawing:
    """A lane for each service, a row for each event, and a line from each event's cause."""
    width, height, across, down, left, top = 252, 50, 280, 72, 150, 52
    services = list(dict.fromkeys([*SERVICES, *(event.service for event in events)]))
    marks = {node.name: node.mark or "" for pair in _plan() for node in pair}
    boxes: list[Box] = []
    by_id: dict[str | None, Box] = {}
    lines = []
    for row, event in enumerate(events):
        mark = "compensation" if event.compensation else marks.get(event.type, "")
        box = Box(
            left + services.index(event.service) * across,
            top + row * down,
            event.type,
            event.service,
            "duplicate" if event.duplicate else mark,
            "duplicate" if event.duplicate else ", ".join(key_facts(event)),
            f"{event.time:%H:%M:%S.%f}"[:-3],
            f"+{duration((event.time - events[row - 1].time).total_seconds())}"
            if row and not event.duplicate
            else "",
        )
        if not event.duplicate and (cause := by_id.get(event.causation_id)):
            lines.append((_elbow(cause, box, width, height), not event.compensation))
        by_id.setdefault(event.id, box)
        boxes.append(box)
    lanes = [(left + number * across, service) for number, service in enumerate(services)]
    size = left + len(services) * across - (across - width) / 2, top + len(boxes) * down
    return Drawing(*size, (width, height), boxes, lines, lanes)


@cache
def _plan() -> dict[tuple[Node, Node], bool]:
    return graph(checkout)


def _curve(x: float, y: float, to_x: float, to_y: float) -> str:
    middle = (y + to_y) / 2
    return f"M{x} {y}C{x} {middle} {to_x} {middle} {to_x} {to_y}"


def _elbow(cause: Box, effect: Box, width: float, height: float) -> str:
    """Along the cause's own row, which holds nothing else, then down the effect's lane."""
    to_x = effect.x + width / 2
    if cause.x == effect.x:
        return f"M{to_x} {cause.y + height}V{effect.y}"
    y, turn = cause.y + height / 2, 10 if effect.x > cause.x else -10
    start = cause.x + width * (turn > 0)
    return f"M{start} {y}H{to_x - turn}Q{to_x} {y} {to_x} {y + 10}V{effect.y}"
