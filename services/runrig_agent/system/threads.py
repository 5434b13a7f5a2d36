"""Work in the background: tasks, and threads for what would block the event loop, which an
embedded cluster's services share."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

MOMENT = 0.005  # Work may hold the event loop for about this long.


class Halted(Exception):
    pass


class Halt(threading.Event):
    def check(self, *_: object) -> None:
        if self.is_set():
            raise Halted


class _Deadline(Halt):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._at = time.monotonic() + seconds

    def is_set(self) -> bool:
        return time.monotonic() > self._at


async def here_if_brief(work: Callable[[Halt], T]) -> T:
    """Try work that is usually over sooner than a thread could start. It must be safe to repeat,
    since after a moment it is halted, and begun again in a thread."""
    with suppress(Halted):
        return work(_Deadline(MOMENT))
    return await in_thread(work)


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


class Background:
    """Tasks that nobody waits for. They are kept until they end."""

    def __init__(self) -> None:
        self.tasks: dict[Hashable, asyncio.Task[None]] = {}

    def start(self, work: Coroutine[Any, Any, None], key: Hashable = None, keep: float = 0) -> None:
        """Work is dropped if a task with its `key` is running, or ended within `keep` seconds."""
        if (key := key or object()) in self.tasks:
            work.close()
            return
        task = self.tasks[key] = asyncio.create_task(work)
        task.add_done_callback(lambda _: task.get_loop().call_later(keep, self.tasks.pop, key))

    async def wait(self, timeout: float | None = None) -> None:
        if self.tasks:
            await asyncio.wait(self.tasks.values(), timeout=timeout)

    async def close(self) -> None:
        await end(*self.tasks.values())
