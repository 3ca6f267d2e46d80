"""Which provider a database belongs to, for the services in a plan's `providers` hook."""

from dataclasses import dataclass

from saga_runtime.app import load_app
from saga_runtime.engine.deployment import MismatchError
from saga_runtime.postgres.database import Connection, Database
from saga_runtime.providers.settings import choice_name, is_same_provider, own_choice
from saga_runtime.settings import Environment, setting

SANDBOX = "sandbox"


@dataclass(frozen=True)
class ProviderKind:
    real: str  # the name of the built-in one that is not the sandbox
    modes: dict[str, tuple[str, ...]]  # how each mode's API keys begin
    table: str
    ended: frozenset[str]  # the statuses in which a row needs its provider no more


_LAST_WAS_SANDBOX = """
    SELECT starts_with(reference, 'sandbox_') FROM {table}
    WHERE reference IS NOT NULL ORDER BY created_at DESC LIMIT 1
"""
_COUNT_OPEN = """
    SELECT count(*) FROM {table}
    WHERE status <> ALL($1) AND (reference IS NOT NULL OR call IS NOT NULL)
"""


def _kind_of(env: Environment, service: str) -> ProviderKind | None:
    app = load_app(env)
    hooks = (app.tool(plan, "providers") for plan in app.plans if service in plan.services)
    # An app's own `providers` module may have nothing to do with this.
    tables = (getattr(hook, "PROVIDERS", None) for hook in hooks)
    kinds = (table.get(service) for table in tables if isinstance(table, dict))
    return next((kind for kind in kinds if isinstance(kind, ProviderKind)), None)


def named_provider(env: Environment, service: str, default: str | None = None) -> str | None:
    """Such as "stripe live", just "stripe" if no key shows the mode, or an adapter's path."""
    if not (kind := _kind_of(env, service)):
        return None
    if path := own_choice(env, service):
        return path
    name = (setting(env, choice_name(service)) or "").lower()
    if name != kind.real:
        return SANDBOX if name == SANDBOX else default
    key = setting(env, f"SAGA_{name.upper()}_API_KEY") or ""
    return next((f"{name} {m}" for m, starts in kind.modes.items() if key.startswith(starts)), name)


def require_provider(service: str, bound: str | None, named: str | None) -> None:
    if bound and named and not is_same_provider(bound, named):
        choice = f"{choice_name(service)}={named.split()[0]}"
        raise MismatchError(
            f"the {service} database belongs to the provider `{bound}`, but these settings use"
            f" `{named}`: correct them or SAGA_{service.upper()}_DSN. To change provider, run"
            f" `saga migrate {service} --rebind` with them and {choice}"
        )


async def provider_so_far(env: Environment, connection: Connection, service: str) -> str | None:
    """The one on record, or else the one whose references are stored. It locks the record."""
    bound: str | None = await connection.fetchval("SELECT provider FROM saga_deployment FOR UPDATE")
    if bound or not (kind := _kind_of(env, service)):
        return bound
    was_sandbox = await connection.fetchval(_LAST_WAS_SANDBOX.format(table=kind.table))
    return None if was_sandbox is None else SANDBOX if was_sandbox else kind.real


async def record_provider(connection: Connection, before: str | None, named: str | None) -> None:
    """A name that only lacks the mode on record does not replace it."""
    is_change = bool(before and named and not is_same_provider(before, named))
    provider = named if is_change else max(before or "", named or "", key=len) or None
    await connection.execute(
        "UPDATE saga_deployment"
        " SET provider = $1, changed_at = CASE WHEN $2 THEN clock_timestamp() ELSE changed_at END"
        " WHERE provider IS DISTINCT FROM $1",
        provider,
        is_change,
    )


async def adopt_provider(env: Environment, database: Database, named: str) -> None:
    """For a service that starts. It may leave the sandbox unasked, but nothing else."""
    service = database.service
    async with database.session() as connection, connection.transaction():
        before = await provider_so_far(env, connection, service)
        if before != SANDBOX:
            require_provider(service, before, named)
        elif named != SANDBOX:
            kind = _kind_of(env, service)
            assert kind
            if running := await connection.fetchval(
                _COUNT_OPEN.format(table=kind.table), kind.ended
            ):
                raise MismatchError(
                    f"{running:,} {kind.table} that began on the sandbox are still open, and"
                    f" `{named}` knows nothing of them: let them end on the sandbox first, or run"
                    f" `saga migrate {service} --rebind` with these settings"
                )
        await record_provider(connection, before, named)
