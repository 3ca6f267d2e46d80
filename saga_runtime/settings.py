"""Settings: the environment first, then the file that `saga up` writes."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from dotenv import dotenv_values
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator

from saga_runtime.errors import UserError
from saga_runtime.facts import Driver

if TYPE_CHECKING:
    from saga_runtime.app import App

Environment = Mapping[str, str]
Port = Annotated[int, Field(ge=1, le=65535)]

CONSOLE_PORT = 8070
SERVICE_NAME = r"[a-z][a-z0-9_]{0,39}"


def read_env_file(path: Path) -> dict[str, str]:
    return {name: value for name, value in dotenv_values(path, interpolate=False).items() if value}


def read_environment() -> dict[str, str]:
    path = Path(os.environ.get("SAGA_ENV_FILE") or ".saga/env")
    if os.environ.get("SAGA_ENV_FILE") and not path.exists():
        raise UserError(f"SAGA_ENV_FILE names {path}, which does not exist")
    overrides = {name: value for name, value in os.environ.items() if name.startswith("SAGA_")}
    overridden = {name.removesuffix("_FILE") for name in overrides}
    saved = read_env_file(path).items()
    return {k: v for k, v in saved if k.removesuffix("_FILE") not in overridden} | overrides


def setting(env: Environment, name: str) -> str | None:
    """Its value, or the content of the file that `<name>_FILE` names. Empty means unset."""
    if not (path := env.get(f"{name}_FILE")):
        return env.get(name) or None
    if env.get(name):
        raise UserError(f"{name} and {name}_FILE are both set: choose one")
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip("\r\n") or None
    except (OSError, ValueError) as error:
        # Not the path: it may be the secret itself, in the wrong variable.
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise UserError(f"{name}_FILE cannot be read: {cause}") from None


class Settings(BaseModel):
    """A group of settings. The field `timeout_s` is read from `SAGA_TIMEOUT_S`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, env: Environment, service: str | None = None) -> Self:
        """With `service`, the field `dsn` is read from `SAGA_<SERVICE>_DSN`."""
        prefix = f"SAGA_{service}_" if service else "SAGA_"
        names = {field: (prefix + field).upper() for field in cls.model_fields}
        values = {field: value for field, name in names.items() if (value := setting(env, name))}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            hint = "" if "SAGA_KAFKA_BOOTSTRAP" in env else ", or run `saga up` here"
            faults = [
                f"{names[str(fault['loc'][0])]} is not set: export it{hint}"
                if fault["type"] == "missing"
                else f"{names[str(fault['loc'][0])]}: {fault['msg'].removeprefix('Value error, ')}"
                for fault in error.errors()
            ]
            raise UserError("\n".join(faults)) from None


class DriverSettings(Settings):
    driver: Driver = "choreography"  # for new sagas: each ends under the one that it began with


class DatabaseSettings(Settings):
    dsn: SecretStr

    @field_validator("dsn")
    @classmethod
    def _is_postgres(cls, dsn: SecretStr) -> SecretStr:
        if not dsn.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("must look like postgresql://user:password@host:port/database")
        return dsn


def services_in(env: Environment) -> list[str]:
    """The app's services, and any other that has a DSN."""
    matches = (re.fullmatch(r"SAGA_(\w+)_DSN(_FILE)?", name) for name in sorted(env) if env[name])
    others = (match[1].lower() for match in matches if match)
    return list(dict.fromkeys([*_app(env).services, *others]))


def require_service(env: Environment, service: str) -> None:
    if service not in (known := services_in(env)):
        raise UserError(f"there is no service {service!r}: choose from {', '.join(known)}")


class EndpointSettings(Settings):
    """Where one service listens, and where the command line finds it."""

    port: Port | None = None
    url: str | None = Field(None, pattern=r"^https?://")


def default_ports(env: Environment) -> dict[str, int]:
    """The console's, those in a plan's `ports` hook, and the next free one for each other."""
    app, ports = _app(env), {"console": CONSOLE_PORT}
    for plan in app.plans:
        ports |= getattr(app.tool(plan, "ports"), "PORTS", {})
    for service in app.services:
        ports.setdefault(service, max(ports.values()) + 1)
    return ports


def _app(env: Environment) -> App:
    from saga_runtime.app import load_app  # not at the top, as that module reads settings

    return load_app(env)


def service_port(env: Environment, service: str) -> int:
    port = EndpointSettings.read(env, service).port or default_ports(env).get(service)
    if port is None:
        raise UserError(f"SAGA_{service.upper()}_PORT is not set")
    return port


def service_url(env: Environment, service: str) -> str:
    url = EndpointSettings.read(env, service).url
    return url.rstrip("/") if url else f"http://127.0.0.1:{service_port(env, service)}"


class ProcessSettings(Settings):
    host: str = "127.0.0.1"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
