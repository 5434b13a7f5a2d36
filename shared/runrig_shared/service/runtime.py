"""Connects a service's engine to the bus and the clock, under asyncio."""

import asyncio
import contextlib
import itertools
import logging
import math
import os
import secrets
import time
from collections.abc import Callable
from typing import TypeVar

import psutil

from runrig_shared.bus import Bus
from runrig_shared.errors import Refused
from runrig_shared.events import runtime as replies
from runrig_shared.events.base import Reply, Request
from runrig_shared.messaging.codec import Message
from runrig_shared.service.core import Action, Connected, Local, LogLine, Now, Stopping
from runrig_shared.service.engine import Engine, Service
from runrig_shared.service.metrics import Histogram, Samples

R = TypeVar("R", bound=Reply)

ASK_TIMEOUT = 10.0
FIRST_REPEAT = 0.25  # Seconds. A service that is just starting has no queue yet.
READ_RATE = 100e3  # The bytes a second that a busy service is assumed to read.
LOG_AFTER = 0.002

log = logging.getLogger("runrig.runtime")


def now() -> Now:
    return Now(time.monotonic(), time.time())


class Runtime:
    """Takes a batch of events, runs the core, commits, publishes, acknowledges."""

    def __init__(
        self, service: Service, bus: Bus, perform: Callable[[Action], None] | None = None
    ) -> None:
        self.engine = Engine(service, os.getpid(), self.samples, aligned=True)
        self.active = asyncio.Event()  # Set once it holds its store's lock.
        self.ready = asyncio.Event()  # Set once it has also connected to the bus.
        self._perform = perform
        self._log, self._log_lines = logging.getLogger(f"runrig.{service.name}"), list[LogLine]()
        self._link = bus.link(service.sender, self.post, self._on_connected)
        self._inbox: list[Message | Local] = []
        self._stopping = asyncio.Event()
        self._fault: Exception | None = None
        self._loop: asyncio.AbstractEventLoop | None = None  # Set only while it serves.
        self._batch_is_scheduled = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._process, self._published = psutil.Process(), 0
        self._batches = Histogram(0.001, 0.01, 0.1, 1, 10)
        self._awaited_replies: dict[str, asyncio.Future[Reply]] = {}
        self._ask_numbers = itertools.count(secrets.randbits(63))  # None is an earlier run's.

    @property
    def healthy(self) -> bool:
        """A standby is healthy too."""
        return not self.active.is_set() or (self._link.up and not self.engine.problem)

    @property
    def broker_problem(self) -> str:
        """Empty, unless the broker has said that it takes no messages."""
        alarm = self._link.alarm
        return f"RabbitMQ has an alarm ({alarm}), and takes no messages" if alarm else ""

    def samples(self) -> Samples:
        engine, counters = self.engine, self.engine.counters
        return {
            "healthy": float(self.healthy),
            "process_cpu_seconds": time.process_time(),
            "process_memory_bytes": self._process.memory_info().rss,
            "events_received": counters["received"],
            "events_published": self._published,
            "events_turned_away": counters["turned_away"],
            "dead_letters": counters["dead_letters"],
            "faults": counters["faults"],
            **self._batches.samples("batch_seconds"),
            **(engine.core.samples() if engine.core else {}),
        }

    def post(self, item: Message | Local) -> None:
        self._inbox.append(item)
        if self._loop and not self._batch_is_scheduled:
            self._batch_is_scheduled = True
            self._loop.call_soon(self._run_batch_from_loop)

    def publish(self, message: Message) -> None:
        self._link.publish(message)

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        store = self.engine.service.store
        try:
            if await self._become_active():
                await self._serve()
        finally:
            await self._link.close()
            store.close()

    async def ask(self, request: Request, expect: type[R], within: float = ASK_TIMEOUT) -> R:
        """Ask until answered. Raises `Refused` if the owner refuses, or stays silent."""
        ask = f"{self.engine.service.sender}.{next(self._ask_numbers):x}"
        message = self.engine.to_message(request.model_copy(update={"ask": ask}), now())
        loop, deadline = asyncio.get_running_loop(), time.monotonic() + within
        answer = self._awaited_replies[ask] = loop.create_future()
        timer = None

        def send(pause: float) -> None:
            nonlocal timer
            if answer.done():
                return
            if (left := deadline - time.monotonic()) > 0:
                self._link.publish(message)
                timer = loop.call_later(min(pause, left), send, max(pause, min(pause * 2, 2.0)))
            else:
                owner = request.key.partition(".")[2]
                cause = self.broker_problem or f"the {owner} is not answering"
                answer.set_result(replies.Refused(ask=ask, code="unavailable", message=cause))

        try:
            # A large request is repeated later, so as not to bury a service that is still reading.
            send(FIRST_REPEAT + len(message.body) / READ_RATE)
            reply = await answer
        finally:
            del self._awaited_replies[ask]
            if timer:
                timer.cancel()
        if isinstance(reply, replies.Refused):
            raise Refused(reply.code, reply.message, reply.cause)
        if not isinstance(reply, expect):
            raise Refused("unavailable", f"expected {expect.TYPE}, and got {reply.TYPE}")
        return reply

    async def _become_active(self) -> bool:
        service = self.engine.service
        if not service.store.acquire():
            log.info("another %s is active; standing by", service.name)
            while not self._stopping.is_set() and not service.store.acquire():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), 0.25)
        return not self._stopping.is_set()

    async def _serve(self) -> None:
        self._run_batch()
        self._link.open()
        self.active.set()
        self._log.info("started")
        self._loop = asyncio.get_running_loop()
        try:
            self._set_timer(self._loop, time.monotonic() if self._inbox else self.engine.wake_at())
            await self._stopping.wait()
        finally:
            self._loop = None
            if self._timer:
                self._timer.cancel()
            self._write_log()
        if self._fault:
            raise self._fault
        self.post(Stopping())
        self._run_batch()
        self._log.info("stopped")

    def _run_batch_from_loop(self) -> None:
        """A plain callback, since a task and a fresh timer would cost more than most batches do."""
        self._batch_is_scheduled = False
        if self._loop is None or self._stopping.is_set():
            return
        try:
            self._run_batch()
            self._set_timer(self._loop, self.engine.wake_at())
        except Exception as error:
            self._fault = error
            self.stop()

    def _set_timer(self, loop: asyncio.AbstractEventLoop, at: float) -> None:
        """An earlier timer is left as it is. It sets another, if it finds that nothing is due."""
        if at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            # The loop's timers have a resolution of 1 ms, and may fire that much early.
            self._timer = loop.call_later(max(at - time.monotonic(), 0) + 0.001, self._on_timer)
            self._timer_at = at

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if self._batch_is_scheduled or self._loop is None:
            return
        if self._inbox or (at := self.engine.wake_at()) <= time.monotonic():
            self._run_batch_from_loop()
        else:
            self._set_timer(self._loop, at)

    def _run_batch(self) -> None:
        batch, self._inbox = self._inbox, []
        output = self.engine.step(batch, began := now())
        self._batches.observe(time.monotonic() - began.mono)
        self._published += len(output.messages)
        self._link.bind(self.engine.bindings)
        for message in output.messages:
            self._link.publish(message)
        self._link.acknowledge()
        if output.log_lines:
            self._log_later(output.log_lines)
        for reply in output.replies:
            if (answer := self._awaited_replies.get(reply.ask)) and not answer.done():
                answer.set_result(reply)
        for action in output.actions:
            assert self._perform, "this service's core asks for actions"
            self._perform(action)

    def _log_later(self, lines: list[LogLine]) -> None:
        """The batch's messages go out first, as somebody may be waiting for them."""
        is_scheduled = bool(self._log_lines)
        self._log_lines += lines
        if self._loop is None:
            self._write_log()
        elif not is_scheduled:
            self._loop.call_later(LOG_AFTER, self._write_log)

    def _write_log(self) -> None:
        lines, self._log_lines = self._log_lines, []
        for line in lines:
            level = logging.WARNING if line.warning else logging.INFO
            self._log.log(level, "%s", line.message, extra={"fields": line.fields})

    def _on_connected(self) -> None:
        self.post(Connected())
        self.ready.set()
