"""Slow work on files, off the event loop, which an embedded cluster's services share."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class Halted(Exception):
    pass


class Halt(threading.Event):
    def check(self, *_: object) -> None:
        if self.is_set():
            raise Halted


async def in_thread(work: Callable[[Halt], T], linger: bool = False) -> T:
    """A cancel halts `work` at its next check, and waits for that unless it may `linger`.

    Each gets a thread of its own, which a silent gateway cannot make the agent's exit wait for.
    """
    loop, halt, done = asyncio.get_running_loop(), Halt(), asyncio.Event()
    values: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            values.append(work(halt))
        except Exception as error:
            errors.append(error)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    threading.Thread(target=run, daemon=True).start()
    try:
        await done.wait()
    except asyncio.CancelledError:
        halt.set()
        if not linger:
            await done.wait()
        raise
    if errors:
        raise errors.pop()
    return values[0]


async def race(*rivals: Coroutine[Any, Any, object]) -> list[asyncio.Task[object]]:
    """Run them until one ends, and then end the others. Return their tasks."""
    tasks = [asyncio.create_task(each) for each in rivals]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await end(*tasks)
    return tasks


async def end(*tasks: "asyncio.Task[object] | None") -> None:
    """Cancel tasks, and wait until they have cleared up."""
    if running := [task for task in tasks if task and not task.done()]:
        for task in running:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(running)
