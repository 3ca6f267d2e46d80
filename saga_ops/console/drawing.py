"""Where things go in the two diagrams. The templates draw them."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from saga_ops.diagnosis.wording import duration
from saga_ops.plans import PlanView
from saga_ops.trace.events import TracedEvent, mark_of
from saga_runtime.facts import Fact
from saga_runtime.protocol.steps import Step

_WIDTH, _HEIGHT, _ACROSS, _DOWN = 142, 62, 168, 112  # of a box in the flow, and of its grid
_FRAME = 7  # around the boxes of steps that run side by side
_STEPS, _REFUSALS, _UNDOS = range(3)  # the flow's rows


class Box(NamedTuple):
    x: float
    y: float
    name: str
    service: str
    mark: str
    facts: str = ""
    time: str = ""
    gap: str = ""
    tag: str = ""  # says that a step is optional, or waits for a signal


class Drawing(NamedTuple):
    width: float
    height: float
    box: tuple[float, float]
    boxes: list[Box]
    lines: list[tuple[str, bool]]  # an SVG path, and whether it is on the happy path
    lanes: Sequence[tuple[float, str]] = ()
    frames: Sequence[tuple[float, float, float, float]] = ()  # x, y, width and height


class _Span(NamedTuple):
    """The left and right edges of a box, or of the frame around several."""

    left: float
    right: float
    y: float
    margin: float

    @classmethod
    def of(cls, boxes: Sequence[Box]) -> _Span:
        margin = _FRAME * (len(boxes) > 1)
        return cls(boxes[0].x - margin, boxes[-1].x + _WIDTH + margin, boxes[0].y, margin)


@cache
def flow(view: PlanView) -> Drawing:
    """Three rows: the happy path, under each step its refusal, and under that its undo."""
    plan, facts = view.plan, view.plan.facts
    boxes: list[Box] = []
    lines: list[tuple[str, bool]] = []

    def put(column: int, row: int, kind: type[Fact], service: str, tag: str = "") -> Box:
        name = kind.__name__
        boxes.append(
            Box(column * _ACROSS, row * _DOWN, name, service, mark_of(view, name), tag=tag)
        )
        return boxes[-1]

    path = [[put(0, _STEPS, plan.opening, plan.owner)]]
    unwinding = [[put(0, _UNDOS, facts.cancelled, plan.owner)]]
    before = [stage for stage in plan.stages if stage[0] not in plan.steps_after_pivot]
    for stage in (*before, None, *plan.stages[len(before) :]):
        first = sum(map(len, path))
        if not stage:
            path.append([put(first, _STEPS, facts.confirmed, plan.owner)])
            continue
        placed = list(enumerate(stage, first))
        path.append([put(at, _STEPS, s.fact, s.service, _tag(s)) for at, s in placed])
        drawn = {box.name for box in boxes}
        undos = [
            put(at, _UNDOS, step.undone, step.service)
            for at, step in placed
            if step.undone and step.undone.__name__ not in drawn
        ]
        if stage not in before:  # a refusal here is escalated, and only an operator undoes it
            continue
        is_unwound = bool(undos) and stage[0] is not plan.pivot  # only a verdict undoes the pivot
        # The refusal of one step also undoes those beside it.
        undone_first = _Span.of(undos if is_unwound and len(stage) > 1 else unwinding[-1])
        for at, step in placed:
            lines += _refusing(put(at, _REFUSALS, step.refused, step.service), undone_first)
        unwinding += [undos] * is_unwound
    for earlier, later in pairwise(map(_Span.of, path)):
        lines.append((f"M{earlier.right} {earlier.y + _HEIGHT / 2}H{later.left}", True))
    for earlier, later in pairwise(map(_Span.of, unwinding)):
        lines.append((f"M{later.left} {later.y + _HEIGHT / 2}H{earlier.right}", False))
    frames = [
        (span.left, span.y - _FRAME, span.right - span.left, _HEIGHT + 2 * _FRAME)
        for span in map(_Span.of, (*path, *unwinding))
        if span.margin
    ]
    size = max(box.x for box in boxes) + _WIDTH, _UNDOS * _DOWN + _HEIGHT
    return Drawing(*size, (_WIDTH, _HEIGHT), boxes, lines, frames=frames)


def swim_lanes(view: PlanView, events: Sequence[TracedEvent]) -> Drawing:
    """A lane for each service, a row for each event, and a line from each event's cause."""
    width, height, across, down, left, top = 252, 50, 280, 72, 150, 52
    services = list(dict.fromkeys([*view.tables, *(event.service for event in events)]))
    boxes: list[Box] = []
    by_id: dict[str | None, Box] = {}
    lines = []
    for row, event in enumerate(events):
        box = Box(
            left + services.index(event.service) * across,
            top + row * down,
            event.type,
            event.service,
            "duplicate" if event.duplicate else event.mark,
            event.key_facts,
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


def _tag(step: Step) -> str:
    return ", ".join(["optional"] * bool(step.when) + ["signal"] * step.signal)


def _refusing(refusal: Box, undone_first: _Span) -> Iterator[tuple[str, bool]]:
    """From a step down to its refusal, and from there to what is undone next."""
    x, y, to_y = refusal.x + _WIDTH / 2, refusal.y + _HEIGHT, undone_first.y - undone_first.margin
    yield f"M{x} {_HEIGHT}V{refusal.y}", False
    to_x = min(max(x, undone_first.left + 40), undone_first.right - 40)
    middle = (y + to_y) / 2
    yield f"M{x} {y}C{x} {middle} {to_x} {middle} {to_x} {to_y}", False


def _elbow(cause: Box, effect: Box, width: float, height: float) -> str:
    """Along the cause's own row, which holds nothing else, then down the effect's lane."""
    to_x = effect.x + width / 2
    if cause.x == effect.x:
        return f"M{to_x} {cause.y + height}V{effect.y}"
    y, turn = cause.y + height / 2, 10 if effect.x > cause.x else -10
    start = cause.x + width * (turn > 0)
    return f"M{start} {y}H{to_x - turn}Q{to_x} {y} {to_x} {y + 10}V{effect.y}"
