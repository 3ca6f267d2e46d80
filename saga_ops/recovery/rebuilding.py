"""Rebuilds a saga's row from the image that its service published. It decides nothing."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import to_json

from saga_runtime.decision import replace
from saga_runtime.engine.stored import parse_state
from saga_runtime.facts import Fact, Terms
from saga_runtime.protocol.base import Member, Turn, stored_form
from saga_runtime.protocol.rows import is_unredone

Image = Mapping[str, Any]
Find = Callable[[str], Fact | None]  # one of the saga's facts on the topic, by label
_POSTED = "posted "


def rebuilt(
    member: Member[Any], before: Any, image: Image, terms: Terms | None, find: Find, age_s: float
) -> Turn[Any]:
    """`before` is the row as the backup has it. The turn has the new row, and its deadline."""
    opening = find(member.plan.opening.__name__)
    turn = Turn(replace(before, terms=terms), member.routes.of(terms), opening or member.plan, {})
    for fact in filter(None, (find(kind.__name__) for kind in member.kept_in_columns)):
        member.remember(turn, fact)
    imaged = vars(parse_state(member.rules, to_json({**image, "order_id": before.order_id})))
    turn.change(
        **{name: imaged[name] for name in member.imaged},
        facts=dict(_facts(member, turn, before.facts or {}, image, find)) or None,
    )
    if is_unredone(before.escalation):
        turn.change(escalation=before.escalation)
    if turn.row.is_open:
        member.resume_timer(turn, age_s)
    return turn


def lost_signals(image: Image, row: Any) -> list[str]:
    """Those that were posted before their step, and so were not published yet."""
    posted = (label for label in image.get("kept", ()) if label.startswith(_POSTED))
    return [label.removeprefix(_POSTED) for label in posted if label not in (row.facts or ())]


def count_changes(member: Member[Any], before: Any, after: Any) -> dict[str, tuple[int, int]]:
    """The change in (held, total), by counter."""
    changes = dict(member.counted(after))
    for name, (held, total) in member.counted(before).items():
        now_held, now_total = changes.get(name, (0, 0))
        changes[name] = now_held - held, now_total - total
    return changes


def _facts(
    member: Member[Any], turn: Turn[Any], stored: Mapping[str, str], image: Image, find: Find
) -> Iterator[tuple[str, str]]:
    for label, note in image.get("kept", {}).items():
        if note is not None:
            yield label, note
        elif fact := find(label.removeprefix(_POSTED)):
            yield label, stored_form(fact)
        elif label in stored:
            yield label, stored[label]
        elif label in _closings(member, turn):
            yield label, ""  # known, and never published: a service that gives up says so once


def _closings(member: Member[Any], turn: Turn[Any]) -> Iterator[str]:
    for step in (leg.step for leg in turn.route.legs_of.get(member.service, ())):
        kinds = step.undone, step.skipped, member.plan.facts.abandon_requested
        yield from (step.label_of(kind) for kind in kinds if kind)
