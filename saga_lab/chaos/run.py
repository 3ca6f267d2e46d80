"""One run: it starts the stack, lets the load and the faults loose, and checks the books."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from saga_lab.chaos.books import check_plan, facts_by, prepare_books, read_effects
from saga_lab.chaos.clients import Balancer
from saga_lab.chaos.faults import plan_faults
from saga_lab.chaos.hooks import ChaosHooks
from saga_lab.chaos.pacing import STUCK_AFTER_S, Options, Pacer, Tally
from saga_lab.chaos.provider import PlayedProvider
from saga_lab.stack import LocalStack
from saga_ops.audit.report import Report, run_audit
from saga_ops.client import Client
from saga_runtime import Plan
from saga_runtime.app import App
from saga_runtime.engine.tasks import together
from saga_runtime.errors import UserError
from saga_runtime.protocol.handlers import Kind

_REPLICAS = 2


async def run_chaos(app: App, directory: Path, options: Options, tally: Tally) -> Report:
    balancer = Balancer()
    loads = [
        _hooks_of(app, plan)(plan, balancer, options.sagas, options.seed) for plan in app.main_plans
    ]  # a child's sagas are started by its parent's hooks
    async with AsyncExitStack() as scope:
        played = await scope.enter_async_context(PlayedProvider(_callers(app), options.seed))
        settings = {"SAGA_APP": app.module, "SAGA_PARTITIONS": "4"}  # so that both replicas consume
        settings |= {"SAGA_DRIVER": options.driver} if options.driver else {}
        for load in loads:
            settings |= await load.stand_in(scope)
        stack = await scope.enter_async_context(LocalStack(directory, settings, cdc=options.cdc))
        await prepare_books(stack.env, app)
        await _start_replicas(stack, played)
        for service in app.services:
            clients = [Client(replica.env, retry_s=0) for replica in stack.fleet.running(service)]
            balancer.replicas[service] = [await scope.enter_async_context(c) for c in clients]
        for load in loads:
            await load.prepare(stack.env)

        providers = [each for load in loads for each in load.providers]
        providers += [played] if played.callers else []
        pacer = Pacer(options, tally, stack, loads)
        scope.callback(pacer.close)
        faults = plan_faults(stack, providers, options.faults, options.seed)
        await together(pacer.work(faults), pacer.watch(), pacer.operate(played, balancer))
        tally.provider_faults = sum(each.failed_requests for each in providers)
        report = await _check_books(stack, loads, played)
        for service, answer in balancer.wrong_answers:
            report.record(service, [("server_error", answer)])
        if not pacer.is_done:
            report.record("the run", [("stuck", f"nothing moved for {STUCK_AFTER_S} s")])
        return report


def _hooks_of(app: App, plan: Plan) -> type[ChaosHooks]:
    module = app.tool(plan, "chaos")
    hooks = getattr(module, "Hooks", None) if module else ChaosHooks
    if not (isinstance(hooks, type) and issubclass(hooks, ChaosHooks)):
        raise UserError(f"{plan.tools or app.module}.chaos needs a class `Hooks(ChaosHooks)`")
    for service in plan.services:
        member = app.member(plan, service)
        # A service with a table of its own shape may bring a provider, in place of handlers.
        has_provider = getattr(member, "own_calls", None) or type(member).table
        makes_calls = not all(call.in_transaction for call in member.rules.calls.values())
        if has_provider and makes_calls and service not in hooks.stands_in_for:
            raise UserError(
                f"the {service} service makes calls of its own, which would reach a provider:"
                " give the plan's chaos hooks a `stand_in`, and name it in `stands_in_for`"
            )
    return hooks


def _callers(app: App) -> list[str]:
    """The services with a handler that calls a provider."""
    pairs = ((plan, service) for plan in app.plans for service in plan.services)
    return sorted({service for plan, service in pairs if facts_by(Kind.CALL, app, plan, service)})


async def _start_replicas(stack: LocalStack, played: PlayedProvider) -> None:
    services = stack.app.services
    stack.fleet.entry_point = ("saga_lab.chaos.launcher", played.url)
    for _ in range(_REPLICAS):
        if not stack.connect:
            await stack.fleet.relay(*services)
        await asyncio.gather(*(stack.fleet.run(service, relay=False) for service in services))


async def _check_books(
    stack: LocalStack, loads: Sequence[ChaosHooks], played: PlayedProvider
) -> Report:
    env, app = stack.env, stack.app
    report = await run_audit(env)
    effects = await read_effects(env, app, played.effects)
    for load in loads:
        has_own_clients = type(load).run_one is not ChaosHooks.run_one
        heard = None if has_own_clients else load.clients.heard
        await check_plan(env, app, load.plan, heard, effects, report)
        await load.check(env, report)
    for service, backlog in report.backlog.items():
        report.record(service, [("stuck", f"{n:,} {name}") for name, n in backlog.items() if n])
    return report
