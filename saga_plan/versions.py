"""Whether the sagas that began under a committed plan can still end under the code's."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from saga_plan.compatibility import Caveat, Finding
from saga_runtime.protocol.plan import Plan
from saga_runtime.protocol.steps import Step

Described = Mapping[str, Mapping[str, Any]]  # by the plan's name, and then by version


def described(plans: Iterable[Plan]) -> Described:
    result: dict[str, dict[str, Any]] = {}
    for plan in sorted(plans, key=lambda plan: plan.version):
        stages = enumerate(plan.stages, start=1)
        result.setdefault(plan.name, {})[str(plan.version)] = {
            "shape": plan.shape,
            "steps": [f"{number}. {_step(step)}" for number, stage in stages for step in stage],
            "facts": sorted({kind.__name__ for kind in plan.fact_types()}),
        }
    return result


def changes(committed: Described, plans: Iterable[Plan]) -> Iterator[Finding]:
    current = described(plans)
    for name in {**committed, **current}:
        before, after = committed.get(name, {}), current.get(name, {})
        if not after:
            yield Finding(
                f"the plan {name} is removed or renamed, which would strand its sagas: once they"
                " have all ended, delete it and its facts from the files in `released/`",
                breaks=True,
            )
            continue
        latest = max(map(int, before), default=0)
        for number in {**before, **after}:
            version = f"version {number} of {name}"
            if number not in before:
                yield Finding(f"{version} is new", breaks=False)
            elif number in after:
                yield from _changed(version, before[number], after[number], latest + 1)
            elif int(number) == latest:
                yield Finding(
                    f"{version} is dropped, though deployed code still starts sagas under it:"
                    " keep it in the plan's `earlier` for this release",
                    breaks=True,
                )
            else:
                yield Caveat(
                    f"{version} is dropped: deploy this only when every replica runs version"
                    f" {latest}, and every saga of version {number} has ended",
                    breaks=False,
                )


def dropped_facts(committed: Described, plans: Iterable[Plan]) -> set[str]:
    """The facts of the committed versions that the code no longer has."""
    current = described(plans)
    return {
        fact
        for name, versions in committed.items()
        for number, version in versions.items()
        if number not in current.get(name, {})
        for fact in version["facts"]
    }


def _changed(version: str, was: Any, now: Any, next_number: int) -> Iterator[Finding]:
    if (was["shape"], was["steps"]) == (now["shape"], now["steps"]):
        return
    lines = [f"- {step}" for step in was["steps"] if step not in now["steps"]]
    lines += [f"+ {step}" for step in now["steps"] if step not in was["steps"]]
    text = (
        f"{version} has changed, which would strand its running sagas: keep it as it was in"
        f" `earlier`, and make the change in `version={next_number}`"
    )
    yield Finding("\n          ".join([text, *lines]), breaks=True)


def _step(step: Step) -> str:
    """A `when` counts, as it changes whose facts the step's neighbours must listen for."""
    kinds = {"undo": step.undone, "replaces": step.replaces, "refusal": step.refusal}
    options = [f"{option}={kind.__name__}" for option, kind in kinds.items() if kind]
    options += ["when=..."] * bool(step.when) + ["signal=True"] * step.signal
    return f"{type(step).__name__}({', '.join([step.service, step.name, *options])})"
