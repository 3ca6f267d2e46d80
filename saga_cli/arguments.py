"""Arguments that several commands take."""

from typing import Annotated

import typer

from saga_plan.participants import Package, find_all
from saga_runtime.app import App, load_app
from saga_runtime.facts import Driver
from saga_runtime.settings import DriverSettings, read_environment

Participants = Annotated[
    list[str] | None,
    typer.Argument(help="Import paths of participants with hand-written rules, beside the app's."),
]
Services = Annotated[
    list[str], typer.Argument(help="Services of the app, or participants' import paths.")
]
ChosenDriver = Annotated[Driver | None, typer.Option(help="By default, that of SAGA_DRIVER.")]


def driver_or_setting(driver: Driver | None) -> Driver:
    return driver or DriverSettings.read(read_environment()).driver


def app_with(participants: list[str] | None) -> tuple[App, list[Package]]:
    """The app, and those of `participants` that are not among its own services."""
    app = load_app(read_environment())
    return app, [each for each in find_all(participants or ()) if isinstance(each, Package)]
