"""What a task or a call cannot do without: its request, messages, commits and process.

It is all in one process, which flatters it.
"""

import asyncio
import contextlib
import os
import sqlite3
import time

import uvloop

from runrig_cluster.settings import Settings
from runrig_shared.bus.amqp import AmqpBus
from runrig_shared.messaging.codec import Message

# From the gateway by way of the orchestrator and the agent, and back.
CALL = "request hop commit hop hop commit hop"
LIKE_TASK = "request hop commit hop process hop commit hop"
UNLIKE_TASK = "request hop commit hop hop hop commit hop process hop commit hop"  # By a scheduler.


class Floor:
    def __init__(self, runrig, runner, database):
        self._runrig, self._runner, self._database = runrig, runner, database
        self._heard, self._link = asyncio.Queue(), None

    def time(self, _, steps=LIKE_TASK):
        """As for a peer, None stands for work that starts no process."""
        began = time.perf_counter()
        self._runner.run(self._walk(steps or CALL))
        return time.perf_counter() - began

    async def connect(self, settings):
        bus = AmqpBus(settings.broker_url, settings.cluster)
        self._link = bus.link("floor", self._heard.put_nowait, lambda: self._heard.put_nowait(0))
        self._link.bind(frozenset({"floor"}))
        self._link.open()
        await self._heard.get()
        return self._link

    async def _walk(self, steps):
        for step in steps.split():
            if step == "request":
                self._runrig.client.me()
            elif step == "commit":
                self._database.execute("INSERT INTO steps VALUES (1)")
            elif step == "process":
                _run_true()
            elif self._link:
                self._link.publish(Message("floor", bytes(500)))
                await self._heard.get()
                self._link.acknowledge()


def _run_true():
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)


@contextlib.contextmanager
def floor(runrig, broker):
    database = sqlite3.connect(runrig.cluster.folder / "floor.db", isolation_level=None)
    with contextlib.closing(database), asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE steps (n)"
        )
        made = Floor(runrig, runner, database)
        link = broker and runner.run(made.connect(Settings.require(runrig.cluster.home)))
        yield made
        if link:
            runner.run(link.close())
