"""The settings file of `saga up`: what a run takes from it, and what it leaves there."""

import re
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from saga_lab.stack.files import write_private
from saga_lab.stack.fleet import port_setting
from saga_lab.stack.local import fresh_settings
from saga_lab.stack.ports import free_port, is_free
from saga_runtime.errors import UserError
from saga_runtime.settings import EndpointSettings, Environment, default_ports


def choose_access(saved: Environment, caller: Environment, *, will_bind: bool) -> dict[str, str]:
    """What is saved: the caller's app, topic, tokens and ports, or the last run's, or new ones."""
    access = {
        name: caller.get(name) or saved.get(name) or fresh
        for name, fresh in fresh_settings({**saved, **caller}).items()
    }
    if "SAGA_APPROVERS" in caller:  # forgotten at a restart, it would charge refused orders
        access["SAGA_APPROVERS"] = caller["SAGA_APPROVERS"]
    for name, value in access.items():
        _assignment(name, value)  # refuse now what could not be saved later
    ports = _choose_ports(default_ports(access), saved, caller, will_bind=will_bind)
    return access | {port_setting(service): str(port) for service, port in ports.items()}


def update_env_file(path: Path, settings: Mapping[str, str]) -> None:
    """Replaces these settings, and keeps every other line as the user wrote it."""
    before = path.read_text(encoding="utf-8") if path.exists() else ""
    theirs = [b.original.string for b in parse_stream(StringIO(before)) if b.key not in settings]
    ours = [_assignment(name, value) for name, value in settings.items()]
    text = "".join(ours + theirs)
    write_private(path, text if text.endswith("\n") else f"{text}\n")


def _choose_ports(
    defaults: Mapping[str, int], saved: Environment, caller: Environment, *, will_bind: bool
) -> dict[str, int]:
    ports: dict[str, int] = {}

    def is_usable(port: int, *, may_be_bound: bool) -> bool:
        return port not in ports.values() and (may_be_bound or is_free(port))

    # When the user runs the services, a port of theirs that is in use is where one is running.
    for service in defaults:
        if port := EndpointSettings.read(caller, service).port:
            if not is_usable(port, may_be_bound=not will_bind):
                raise UserError(f"{port_setting(service)}: port {port} is in use")
            ports[service] = port
    # Saved ports come before any default, which shifts when a service is inserted in a plan.
    for service in defaults:
        last = EndpointSettings.read(saved, service).port
        if service not in ports and last and is_usable(last, may_be_bound=not will_bind):
            ports[service] = last
    for service, default in defaults.items():
        if service not in ports:
            ports[service] = default if is_usable(default, may_be_bound=False) else free_port()
    return ports


def _assignment(name: str, value: str) -> str:
    """One line that a shell and dotenv read alike."""
    if re.fullmatch(r"[\w@%+=:,./?-]+", value, re.ASCII):
        return f"{name}={value}\n"
    if not value.isprintable() or "'" in value or "\\" in value:
        raise UserError(f"{name} cannot hold a single quote, a backslash or a control character")
    return f"{name}='{value}'\n"
