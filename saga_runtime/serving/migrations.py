"""What a service of an app needs in its database. Finding that out needs none of its handlers."""

from importlib import import_module
from pathlib import Path

from saga_runtime.app import App, is_importable
from saga_runtime.errors import PlanError
from saga_runtime.postgres import tables
from saga_runtime.postgres.schema import Migrations, scripts_in


def migrations_of(app: App, service: str) -> Migrations:
    """The runtime's tables come first, so that a user's migration can fill the counters.

    Scripts are recorded under the service's name, so that its package can be moved. A package
    with a table of its own shape is the exception, as its name is in released databases.
    """
    made: dict[str, str] = {}
    owners: dict[Path, str] = {}
    name = service
    for plan in (plan for plan in app.plans if service in plan.services):
        outline, package = app.outline(plan, service), app.package_of(plan, service)
        has_own_table = bool(type(outline).table)
        if package and has_own_table:
            name = package  # for the service's later plans too
        if not has_own_table and service == plan.owner:
            made[f"{name}/{outline.table}"] = tables.SAGAS.format(table=outline.table)
        elif not has_own_table:
            made[f"{name}/saga_counters"] = tables.COUNTERS
            made[f"{name}/{outline.table}"] = tables.STEPS.format(table=outline.table)
        if package and not is_importable(package):
            raise PlanError(f"the package {package}, of {service}, cannot be imported from here")
        for folder in getattr(import_module(package), "__path__", ()) if package else ():
            owners[Path(folder, "migrations")] = name
        for module in app.homes_of(plan):
            owners[folder_of(module) / "migrations" / service] = service
    for script in sorted((folder_of(app.module) / "migrations").glob("*/*.sql")):
        if script.parent.name not in app.services:
            raise PlanError(
                f"{script.parent} is for no service, so it would never be applied:"
                f" remove it, or name it after one of {', '.join(app.services)}"
            )
    for folder, owner in owners.items():
        scripts = scripts_in(folder, owner)
        if twice := scripts.keys() & made.keys():
            raise PlanError(f"two migrations are named {min(twice)}: rename the one in {folder}")
        made |= scripts
    return Migrations(made, frozenset({service, name, *owners.values()}))


def folder_of(module: str) -> Path:
    """A package's own folder, or the one that a module's file is in."""
    found = import_module(module)
    return Path(found.__file__).parent if found.__file__ else Path(next(iter(found.__path__)))
