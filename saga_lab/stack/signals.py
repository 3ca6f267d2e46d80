"""Turning a signal into an orderly stop."""

import asyncio
import signal
from collections.abc import Awaitable


async def run_until_signalled[T](work: Awaitable[T]) -> T | None:
    """SIGINT, SIGTERM or SIGHUP cancels `work`, which then cleans up; the result is None."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    signalled = False

    def cancel_once() -> None:  # a second cancellation would cut the clean-up short
        nonlocal signalled
        if not signalled:
            signalled = task.cancel()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks to outlive the terminal
        numbers.append(signal.SIGHUP)
    for number in numbers:
        loop.add_signal_handler(number, cancel_once)
    try:
        return await task
    except asyncio.CancelledError:
        if not signalled:
            raise
        return None
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)
