"""What a plan can add to the console."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from fastapi import FastAPI, Response

from saga_ops.client import Client, Json
from saga_ops.console.sessions import Sessions
from saga_ops.diagnosis.status import Status
from saga_ops.parked.items import Item
from saga_ops.plans import Hooks, Record
from saga_runtime.settings import Environment


class Site(NamedTuple):
    env: Environment
    client: Client
    app: FastAPI
    sessions: Sessions  # each route must call `require`, or `form` for a POST
    page: Callable[..., Awaitable[Response]]  # (request, a template's name, **its context)


class Inputs(NamedTuple):
    """Text boxes in the form of an operator's action."""

    labels: Mapping[str, str]  # by name
    legend: str = ""


class ConsoleHooks(Hooks):
    """Subclass it as `Hooks` in `<app>.console`."""

    templates: ClassVar[str | None] = None  # a package with a `templates` folder
    columns: ClassVar[str | None] = None  # more to select for the list of sagas
    headings: ClassVar[Sequence[str]] = ()  # of its `cells`
    buttons: ClassVar[Mapping[str, str]] = {}  # its own words for an operator's verbs

    def cells(self, row: Record) -> Sequence[str]:
        return ()

    def inputs(self, item: Item, verb: str) -> Inputs | None:
        """For an escalation. With None, `done` asks for its fact's fields as JSON."""
        return None

    def read_inputs(self, form: Mapping[str, str]) -> Json:
        """The action's fields, from what was typed into `inputs`."""
        return {}

    def add_pages(self, site: Site) -> None:
        """Called once, to add routes to `site.app`."""

    def links(self, status: Status) -> Mapping[str, str]:
        """Titles for the navigation bar, by the name of the page, which is also its path."""
        return {}
