"""What providers and counters have really done for a service, whatever its own state says."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from saga_plan.verify.deeds import reason_of
from saga_runtime.decision import Call, Refusal, Role

Units = tuple[tuple[str, int], ...]  # by counter, sorted, with no zeros

# The final answer to each idempotency key. A provider gives it again, and does nothing.
Keys = Mapping[str, object]


class Ledger(NamedTuple):
    standing: frozenset[type[Call]] = frozenset()  # done, or perhaps done, and not ended since
    # Each call that has succeeded, with what its provider was told the last time that it did.
    terms: frozenset[tuple[type[Call], Hashable]] = frozenset()
    owed: type[Call] | None = None  # the refused call that an operator may do by hand
    corrections: frozenset[object] = frozenset()
    held: Units = ()
    used: Units = ()

    @property
    def done(self) -> dict[type[Call], Hashable]:
        return dict(self.terms)

    def answered(self, call: Call, terms: Hashable, outcome: object) -> Ledger:
        kind = type(call)
        if outcome == call.outcomes[0]:
            return self._succeeded(kind, terms)
        if isinstance(outcome, Refusal):
            if kind in self.done:  # the earlier success stands
                return self
            return self._replace(standing=self.standing - {kind}, owed=kind)
        if call.role is Role.HOLD:  # not final, so the provider may be holding it
            return self._replace(standing=self.standing | {kind})
        return self

    def done_by_hand(self) -> Ledger:
        return self._succeeded(self.owed, None) if self.owed else self

    def adjusted(self, counters: Mapping[str, tuple[int, int]]) -> Ledger:
        if not counters:
            return self
        return self._replace(
            held=units([*self.held, *((key, held) for key, (held, _) in counters.items())]),
            used=units([*self.used, *((key, -total) for key, (_, total) in counters.items())]),
        )

    def _succeeded(self, kind: type[Call], terms: Hashable) -> Ledger:
        return self._replace(
            standing=(self.standing | {kind}) - {kind.ends},
            terms=frozenset((self.done | {kind: terms}).items()),
            owed=None,
        )


def keys_after(keys: Keys, call: Call, outcome: object) -> Keys:
    is_final = outcome == call.outcomes[0] or reason_of(outcome) is not None
    return {**keys, str(call): outcome} if is_final else keys


def units(counts: Iterable[tuple[str, int]]) -> Units:
    total = Counter[str]()
    for counter, count in counts:
        total[counter] += count
    return tuple(sorted(item for item in total.items() if item[1]))


def in_words(counts: Iterable[tuple[str, int]]) -> str:
    return " and ".join(f"{count:,} of {counter}" for counter, count in counts) or "nothing"
