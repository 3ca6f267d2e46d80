"""Plays scenarios on a throw-away stack, and audits the result."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from saga_lab.scenarios.files import Scenario, scenario_packages
from saga_lab.scenarios.runner import play_all
from saga_lab.scenarios.stage import Stage
from saga_lab.stack import LocalStack
from saga_ops.audit.report import run_audit
from saga_ops.audit.summary import summary
from saga_ops.client import Client
from saga_runtime.app import App
from saga_runtime.facts import Driver


async def run_demo(app: App, scenarios: Sequence[Scenario], driver: Driver, out: Console) -> bool:
    """Returns whether every outcome was right, and the audit clean."""
    with TemporaryDirectory(prefix="saga-demo-") as folder:
        settings = {"SAGA_APP": app.module, "SAGA_DRIVER": driver}
        for package in scenario_packages(app):
            if demo_settings := getattr(package, "demo_settings", None):
                settings |= demo_settings(Path(folder))
        async with LocalStack(Path(folder), settings) as stack, Client(stack.env) as client:
            await asyncio.gather(*map(stack.fleet.run, app.services))
            as_expected = await play_all(scenarios, Stage(stack.env, client, stack.fleet), out)
            report = await run_audit(stack.env)
    out.print(summary(report), soft_wrap=True)
    return as_expected and report.ok
