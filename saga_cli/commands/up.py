"""`saga up`: a lasting local stack."""

import asyncio
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from saga_lab.stack import (
    LocalStack,
    Process,
    ServiceProcess,
    free_port,
    provision,
    run_until_signalled,
)
from saga_lab.stack.env_file import choose_access, update_env_file
from saga_lab.stack.files import make_private_folder, open_private, try_lock
from saga_lab.stack.fleet import port_setting
from saga_plan.participants import find_all
from saga_runtime.errors import UserError
from saga_runtime.settings import SERVICES, read_env_file, setting

DEFAULT_DIRECTORY = Path(".saga")
OWN_ENTRIES = {"env", "lock", "postgres", "kafka", "logs"}
WATCH_EVERY_S = 0.25
_PROVIDERS = ("SAGA_PAYMENT_PROVIDER", "SAGA_SHIPPING_PROVIDER")

app = typer.Typer()


@app.command()
def up(
    directory: Annotated[
        Path, typer.Option("--dir", file_okay=False, help="Where data, logs and settings are kept.")
    ] = DEFAULT_DIRECTORY,
    infra_only: Annotated[
        bool, typer.Option("--infra-only", help="Start Postgres and Kafka, but no service.")
    ] = False,
    participants: Annotated[
        list[str] | None,
        typer.Option(
            "--with", help="The import path of a participant to give a database and a port."
        ),
    ] = None,
    rebind: Annotated[
        bool,
        typer.Option("--rebind", help="As for `saga migrate`: change the topic or a provider."),
    ] = False,
) -> None:
    """Run Postgres, Kafka and the four services on this machine, until Ctrl-C."""
    guests = [package.name for package in find_all(participants or [])]
    with _claim(directory):
        asyncio.run(run_until_signalled(_serve(directory, infra_only, guests, rebind)))


@contextmanager
def _claim(directory: Path) -> Iterator[None]:
    try:
        make_private_folder(directory)
        # A folder that holds other things, such as /tmp, is not ours to close to other users.
        if {entry.name for entry in directory.iterdir()} <= OWN_ENTRIES:
            directory.chmod(0o700)
        if (directory / "env").is_dir():
            raise UserError(f"{directory / 'env'} is a folder: choose another --dir")
        lock = open_private(directory / "lock", "a")
    except OSError as error:
        raise UserError(f"cannot keep data in {directory}: {error.strerror}") from None
    with lock:
        if not try_lock(lock):
            raise UserError(
                f"`saga up` is already running in {directory}: stop it, or choose another --dir"
            )
        yield


async def _serve(directory: Path, infra_only: bool, guests: list[str], rebind: bool) -> None:
    env_file = directory / "env"
    saved = read_env_file(env_file)
    caller = {k: v for k, v in os.environ.items() if k.startswith("SAGA_") or k in saved}
    access = choose_access(saved, caller, will_bind=not infra_only)
    print(f"Starting in {directory.absolute()}", flush=True)
    settings = saved | caller | access
    if rebind:  # to `saga migrate`, no provider would mean no change
        settings |= {name: "sandbox" for name in _PROVIDERS if not setting(settings, name)}
    async with LocalStack(directory, settings, rebind=rebind) as stack:
        access |= await provision(stack.postgres.admin_dsn, guests)
        access |= {name: saved.get(name) or str(free_port()) for name in map(port_setting, guests)}
        stack.env |= access
        services = None if infra_only else await stack.fleet.run(*SERVICES)
        if services:
            await stack.fleet.console()
        update_env_file(env_file, stack.addresses | access)
        print(*_summary(stack, services, env_file), "ready", sep="\n", flush=True)
        await _watch([stack.postgres, stack.kafka, *filter(None, [services])])  # not the console


def _summary(stack: LocalStack, services: ServiceProcess | None, env_file: Path) -> Iterator[str]:
    places = {
        "Postgres": f"127.0.0.1:{stack.postgres.port}",
        "Kafka": stack.kafka.bootstrap,
        "settings": f"{env_file} (holds the tokens)",
    }
    if approvers := stack.env.get("SAGA_APPROVERS"):
        places["approvers"] = approvers
    if services:
        places |= {service: f"{services.url(service)}/docs" for service in SERVICES}
        for console in stack.fleet.running("console"):
            places["console"] = console.url("console")
        places["log"] = str(services.log_path)
    yield from (f"  {name:<10} {place}" for name, place in places.items())
    if services:  # only a service knows which provider it has
        yield from re.findall(r'"(using the sandbox [^"]*)"', services.output())
    if env_file.absolute() != DEFAULT_DIRECTORY.absolute() / "env":
        export = f"export SAGA_ENV_FILE={shlex.quote(str(env_file.absolute()))}"
        yield f"For other `saga` commands: {export}"


async def _watch(processes: list[Process]) -> None:
    while True:
        for process in processes:
            if not process.is_running:
                raise process.failure()
        await asyncio.sleep(WATCH_EVERY_S)
