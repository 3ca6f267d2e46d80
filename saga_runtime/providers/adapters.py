"""Loads a user's adapter for a provider, and holds it to its protocol."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import MISSING, dataclass, fields
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, get_args, get_protocol_members, get_type_hints

from saga_runtime.app import import_from_here, is_importable
from saga_runtime.errors import UserError, describe
from saga_runtime.providers.settings import choice_name, own_choice
from saga_runtime.settings import Environment

_hints_of: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


@dataclass(frozen=True)
class Adapter[P]:
    name: str  # as the database and /health have it
    methods: P
    close: Callable[[], Awaitable[None]] | None = None


class WrongAnswerError(TypeError):
    """An adapter's answer is not one that its method may give, so the outcome is unknown."""


def own_adapter(env: Environment, service: str, protocol: type) -> Adapter[Any] | None:
    """The one that the settings name as `module:factory`, if they do."""
    if not (path := own_choice(env, service)):
        return None
    try:
        made = _factory_at(path)(env)
        _require_methods(made, protocol)
    except Exception as error:
        raise UserError(f"{choice_name(service)}={path}: {describe(error)}") from error
    checked = {
        name: _checked(getattr(made, name), getattr(protocol, name))
        for name in get_protocol_members(protocol)
    }
    return Adapter(path, SimpleNamespace(**checked), getattr(made, "aclose", None))


def _factory_at(path: str) -> Callable[[Environment], object]:
    module, _, name = path.partition(":")
    import_from_here()
    if not is_importable(module):
        raise UserError(f"there is no module {module!r} to import from this folder")
    factory: Callable[[Environment], object] | None = getattr(import_module(module), name, None)
    if not callable(factory):
        raise UserError(f"{module} has no function or class named {name}")
    if inspect.iscoroutinefunction(factory):
        raise UserError(f"{name} must be a plain function or a class, not `async def`")
    return factory


def _require_methods(made: object, protocol: type) -> None:
    kind, names = type(made).__name__, sorted(get_protocol_members(protocol))
    # A subclass of the protocol inherits its empty methods.
    empty = [None, *(getattr(protocol, name) for name in names)]
    methods = {name: getattr(made, name, None) for name in names}
    if missing := [name for name, m in methods.items() if getattr(m, "__func__", m) in empty]:
        raise UserError(f"{kind} is no {protocol.__name__}: it lacks {', '.join(missing)}")
    for name, method in methods.items():
        if not inspect.iscoroutinefunction(method):
            raise UserError(f"{kind}.{name} must be `async def`")
        _, *wanted = inspect.signature(getattr(protocol, name)).parameters
        try:
            inspect.signature(method).bind(*wanted)
        except TypeError:
            raise UserError(f"{kind}.{name} must take ({', '.join(wanted)})") from None
    if hasattr(made, "aclose") and not inspect.iscoroutinefunction(made.aclose):
        raise UserError(f"{kind}.aclose must be `async def`")


def _checked(
    method: Callable[..., Awaitable[object]], declared: Callable[..., object]
) -> Callable[..., Awaitable[object]]:
    """The rules would take another call's answer, such as a capture's to a refund, for success."""
    returned = _hints_of(declared)["return"]
    allowed = get_args(returned) or (returned,)

    async def call(*arguments: object) -> object:
        answer = await method(*arguments)
        # Only types are named, as a value may hold a secret.
        given = f"{declared.__name__} returned {type(answer).__name__}"
        if type(answer) not in allowed:
            raise WrongAnswerError(f"{given}, not {' or '.join(k.__name__ for k in allowed)}")
        if field := _wrong_field(answer):
            held = type(getattr(answer, field)).__name__
            raise WrongAnswerError(f"{given}, whose {field} cannot be {held}")
        return answer

    return call


def _wrong_field(answer: Any) -> str | None:
    for field in fields(answer):
        value, hint = getattr(answer, field.name), _hints_of(type(answer))[field.name]
        is_left_out = value is None and field.default is MISSING
        if is_left_out or not isinstance(value, int | float if hint is float else hint):
            return field.name
    return None
