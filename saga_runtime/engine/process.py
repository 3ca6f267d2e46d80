"""A process's life: start its loops, end when one dies, and stop in order on a signal."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol

import structlog
import uvloop

from saga_runtime.engine.telemetry import flush_traces
from saga_runtime.errors import describe_with_traceback
from saga_runtime.settings import Environment, ProcessSettings

STOP_WITHIN_S = 10
_STAGE_S = 2
_THREADS_S = 1


class Loop(Protocol):
    async def run(self) -> object:
        """Runs until cancelled, and may then finish what it has in hand."""


Stages = Sequence[Sequence[Loop]]


def run_process(env: Environment, start: Callable[[], Coroutine[Any, Any, Stages]]) -> None:
    configure_logging(ProcessSettings.read(env).log_level)
    uvloop.run(_supervise(start))


async def _supervise(start: Callable[[], Coroutine[Any, Any, Stages]]) -> None:
    stop = asyncio.create_task((stopping := asyncio.Event()).wait())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    starting = asyncio.create_task(start())
    await asyncio.wait([stop, starting], return_when=asyncio.FIRST_COMPLETED)
    if not starting.done():
        return
    stages = [[asyncio.create_task(loop.run()) for loop in stage] for stage in starting.result()]

    collect_less_garbage()
    structlog.get_logger().info("started")
    everything: list[asyncio.Task[Any]] = [stop, *(task for stage in stages for task in stage)]
    ended, _ = await asyncio.wait(everything, return_when=asyncio.FIRST_COMPLETED)
    # Every step survives kill -9, so draining only saves work, and may be cut short.
    signal.alarm(STOP_WITHIN_S)
    for stage in filter(None, stages):
        for task in stage:
            task.cancel()
        await asyncio.wait(stage, timeout=_STAGE_S)
    with suppress(TimeoutError):  # OpenTelemetry ignores a time-out of its own
        await asyncio.wait_for(asyncio.to_thread(flush_traces), _THREADS_S)
    for task in ended:
        task.result()
    # At exit Python waits for its threads, and one may hang on a provider or a collector.
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(_THREADS_S)


def collect_less_garbage() -> None:
    """Batches make much short-lived garbage and few cycles, where the defaults cost a quarter."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def configure_logging(level: str) -> None:
    stamps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.ExceptionRenderer(lambda info: describe_with_traceback(info[1])),
    ]
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[*stamps, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=stamps))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    # aiokafka logs every retry; our loops report each outage once, with its cause.
    logging.getLogger("aiokafka").setLevel(logging.INFO if level == "debug" else logging.CRITICAL)
