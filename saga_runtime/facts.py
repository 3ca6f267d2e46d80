"""What services tell each other. A fact's class name is its `ce_type` on the wire."""

from collections.abc import Iterator
from operator import not_
from typing import Any, ClassVar, Literal, get_args

from pydantic import Field

from saga_runtime.masking import hidden_texts, masked
from saga_runtime.values import Natural, SagaId, Text, Unwinding, Value

# The fields that the runtime fills in.
RUNTIME_FIELDS = frozenset({"saga_id", "attempt", "saga_terms", "unwinding"})

# Who says when a step runs: its neighbours, or the plan's own service.
Driver = Literal["choreography", "orchestration"]
DRIVERS: tuple[Driver, ...] = get_args(Driver)


class Terms(Value):
    """What a saga began under, and so ends under. Each of its facts carries them."""

    plan: Text
    version: Natural
    shape: Text  # a digest of the steps, which tells two plans apart even if their versions agree
    driver: Driver = "choreography"
    timeout_s: float = Field(gt=0, le=10**9)
    skipped: tuple[Text, ...] = ()  # the steps whose `when` was false
    is_child: bool = Field(default=False, exclude_if=not_)  # its plan has a parent

    def key_for(self, saga_id: str) -> str:
        """Its key on the topic: a child has its parent's."""
        return parent_id_in(saga_id, self.plan) if self.is_child else saga_id


def parent_id_in(saga_id: str, plan_name: str) -> str:
    """An id that `Plan.child_id` did not make has no parent, and stands for itself."""
    parent_id, _, own_id = saga_id.rpartition(f"/{plan_name}/")
    return parent_id if parent_id and "/" not in own_id else saga_id


class Fact(Value):
    """Something that has happened. Subclass it, and add the fields that others need to know."""

    saga_id: SagaId = ""
    # Above zero on a repeated verdict and on its answers, which the step log would otherwise drop.
    attempt: Natural = 0
    saga_terms: Terms | None = None

    # Whether a saga with no publisher of it is whole all the same.
    is_optional: ClassVar[bool] = False

    @property
    def saga_label(self) -> str:
        """What tells it from a saga's other facts. A repeat has the same one."""
        return type(self).__name__

    @property
    def saga_key(self) -> str:
        return self.saga_terms.key_for(self.saga_id) if self.saga_terms else self.saga_id

    @property
    def saga_driver(self) -> Driver:
        return self.saga_terms.driver if self.saga_terms else "choreography"

    @property
    def step(self) -> str:
        """What `saga_step_log` records, and so what makes two events duplicates."""
        return f"{self.saga_label}#{self.attempt}" if self.attempt else self.saga_label

    @property
    def wants_answer(self) -> bool:
        """Whether a participant that has already closed must say so again."""
        return False

    def to_json(self) -> str:
        return self.__pydantic_serializer__.to_json(self).decode()

    def shown(self) -> dict[str, Any]:
        """Its own fields as JSON data, with secrets masked."""
        data = self.model_dump(mode="json", exclude=set(RUNTIME_FIELDS))
        shown: dict[str, Any] = masked(type(self), data)
        return shown

    def saga_secrets(self) -> Iterator[str]:
        """The texts that `shown` masks."""
        return hidden_texts(self.model_dump(mode="json", exclude=set(RUNTIME_FIELDS)), self.shown())

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        """Keeps secrets out of logs and tracebacks."""
        data = self.model_dump(mode="json", exclude_defaults=True, exclude={"saga_terms"})
        yield from masked(type(self), data).items()


class Setback(Fact):
    """A refusal or an undo. It tells the whole story, so that arrival order does not matter."""

    unwinding: Unwinding = Unwinding(reason="")


class Undo(Setback):
    """A compensation: a step's effect has been taken back."""


class Refused(Setback):
    """A step's final no. Subclass it for a refusal with fields of its own."""

    reason: Text


class Verdict(Fact):
    """A decision of the plan's own service, repeated until every participant has closed."""

    @property
    def wants_answer(self) -> bool:
        return self.attempt > 0


class Signed(Fact):
    """A fact that several participants can publish for one saga."""

    participant: Text

    @property
    def saga_label(self) -> str:
        return f"{self.participant}.{type(self).__name__}"


class VerdictRequest(Signed):
    """A participant's hold is overdue, so it asks for the verdict to be given again."""

    gives_up: bool = False  # an operator wants the saga cancelled, unless it has been confirmed
