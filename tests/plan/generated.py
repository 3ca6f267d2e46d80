"""Plans made up from a seed, or from a few words, with every construct that a plan can have."""

import random
from inspect import Parameter, Signature
from typing import NamedTuple

from pydantic import create_model

from checkout import checkout
from events import ShipmentDispatched
from saga_runtime import (
    CallContext,
    Counters,
    Fact,
    NotYet,
    Pivot,
    Plan,
    Refusal,
    Refused,
    Step,
    Together,
    Transaction,
    Undo,
    Unwinding,
)

CONTEXTS = {"call": CallContext, "sql": Transaction, "plain": Counters}
# Small plans that hold every construct between them, the cheapest first. See `plan_of`.
EVERY_CONSTRUCT = [
    "a plain undo when",
    "a sql undo > a call pivot own notyet takes",
    "a signal undo timeout > b signal pivot own",
    "a plain undo + b call undo notyet",
    "a plain pivot undo > b signal undo timeout takes",
    "a plain undo > a plain undo replaced > a sql pivot undo replaces > a plain + b sql",
    "a plain > b plain undo replaced > b sql undo replaces > a plain own",
    "a plain undo when > b plain pivot undo > a plain undo > b call takes",
    "a call undo > a plain undo + b signal",
    "a plain undo > b plain undo when > c plain takes",
]
WIDEST = (
    "a call undo notyet + b call undo own + c signal undo timeout"
    " > d call undo when takes > e call pivot undo > f call takes"
)


class Spec(NamedTuple):
    """A step, as in "a call undo when": its service, its kind of handler, and any options."""

    service: str
    kind: str  # call, sql, plain or signal
    options: frozenset[str]  # pivot, undo, replaces, when, own (refusal), notyet, timeout, takes

    @classmethod
    def of(cls, words):
        service, kind, *options = words.split()
        return cls(service, kind, frozenset(options))


class Begun(Fact):
    units: int


def plan_of(text):
    """Stages are separated by ">", and steps that run together by "+"."""
    stages, earlier, latest, handlers = [], [], {}, []
    for words in text.split(">"):
        steps = []
        for spec in map(Spec.of, words.split("+")):
            step = _step(spec, f"S{len(earlier) + len(steps) + 1}", latest.get(spec.service))
            handlers += _handlers(spec, step, earlier if "takes" in spec.options else [])
            steps.append(step)
            latest[spec.service] = step
        stages.append(Together(*steps) if steps[1:] else steps[0])
        earlier = earlier + steps
    plan = Plan("made", Begun, *stages, examples=[Begun(units=2)])
    for handler in handlers:
        plan.performs(handler)
    return plan


def upgraded(plan):
    """Its next version, with a new service's step after the first, and a new last handler."""
    spec = Spec.of("z plain undo takes")
    step = _step(spec, "Added", None)
    plan = plan.inserting(step, after=plan.steps[0].fact)
    last = _handlers(Spec.of("any plain"), plan.steps[-1], [])
    for handler in (*_handlers(spec, step, plan.steps[:1]), *last):
        plan.performs(handler)
    return plan


def checkout_with_a_last_step():
    """An operator can then abandon an order whose label has been bought."""
    spec = Spec.of("receipts call")
    step = _step(spec, "ReceiptSent", None)
    plan = checkout.inserting(step, after=ShipmentDispatched)

    @plan.performs
    async def send(call: CallContext) -> step.fact | Refusal:
        raise AssertionError("a provider was called")

    return plan


def _step(spec, name, before):
    has = spec.options.__contains__
    code = (int, 0 if has("timeout") else ...)
    return (Pivot if has("pivot") else Step)(
        spec.service,
        create_model(name, __base__=Fact, code=str),
        undo=create_model(f"{name}Undone", __base__=Undo) if has("undo") else None,
        replaces=before.undone if has("replaces") else None,
        refusal=create_model(f"{name}Denied", __base__=Refused, code=code) if has("own") else None,
        when=(lambda begun: begun.units > 1) if has("when") else None,
        signal=spec.kind == "signal",
        timeout_s=7200 if has("timeout") else None,
    )


def _handlers(spec, step, earlier):
    taken = {"begun": Begun} | {
        s.name.lower(): s.fact | None if s.when else s.fact for s in earlier
    }
    # An undo that replaces another would have to give back that one's units too.
    units = {} if not step.undone or "replaced" in spec.options else {step.name: 2}

    def do(context, **_):
        if context.available(step.name) < 2:
            return step.refusal(reason="short", code=1) if step.refusal else Refusal("short")
        context.take(units)
        return step.fact(code=step.name)

    def undo(context, **_):
        context.give_back(units)
        return step.undone()

    kind = "call" if spec.kind == "signal" else spec.kind
    others = Refusal | NotYet if kind == "call" and "notyet" in spec.options else Refusal
    if not step.signal:
        outcomes = (
            step.fact | (step.refusal or Refusal) | (NotYet if others != Refusal else step.fact)
        )
        yield _annotated(do, f"do_{step.name}", kind, taken, outcomes)
    if step.undone:
        taken = taken | {"own": step.fact, "why": Unwinding}
        yield _annotated(undo, f"undo_{step.name}", kind, taken, step.undone | others)


def _annotated(plain, name, kind, taken, outcomes):
    async def never_run(**_):
        raise AssertionError("a provider was called, or SQL was run")

    function, given = plain if kind == "plain" else never_run, taken | {"context": CONTEXTS[kind]}
    function.__name__ = name
    function.__signature__ = Signature([Parameter(n, Parameter.KEYWORD_ONLY) for n in given])
    function.__annotations__ = given | {"return": outcomes}
    return function


def random_text(seed, most_steps):
    rng = random.Random(seed)
    left = rng.randint(max(1, most_steps - 1), most_steps)
    services = "abcdef"[: rng.randint(max(1, left // 2), left)]
    sizes = []
    while left:
        sizes.append(min(left, len(services), rng.choice([1, 1, 1, 2, 3])))
        left -= sizes[-1]
    pivot = rng.choice([None, *[n for n, size in enumerate(sizes) if size == 1] * 2])
    stages, latest = [], {}
    for number, size in enumerate(sizes):
        stages.append([])
        for service in rng.sample(services, size):
            kind = rng.choice(["call", "call", "sql", "plain", "signal"])
            is_hold = pivot is None or number < pivot
            chances = {
                "pivot": number == pivot,
                "undo": 0.8 if is_hold else 0.5,
                "when": 0.25 * (number != pivot),
                "own": 0.25,
                "notyet": 0.3 * (kind == "call"),
                "timeout": 0.6 * (kind == "signal"),
                "takes": 0.4,
            }
            words = [service, kind, *(o for o, chance in chances.items() if rng.random() < chance)]
            if "undo" in words and "undo" in latest.get(service, ()) and rng.random() < 0.4:
                words.append("replaces")
                latest[service].append("replaced")
            stages[-1].append(words)
            latest[service] = words
    return " > ".join(" + ".join(map(" ".join, stage)) for stage in stages)
