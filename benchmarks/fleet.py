"""Many simulated nodes on one connection to the real broker. Their tasks only take time."""

import asyncio
import itertools
import random

from runrig_shared import codec
from runrig_shared.codec import Envelope
from runrig_shared.core import Core
from runrig_shared.engine import Service
from runrig_shared.events.agent import Machine, NodeHeartbeat
from runrig_shared.events.census import NodesListed
from runrig_shared.events.gateway import EnrolNode
from runrig_shared.events.orchestrator import OrdersGiven
from runrig_shared.runtime import Runtime
from tests.support.events import G, results

SPEAK_EVERY = 10.0


class Fleet:
    def __init__(self, bus, size):
        chance = random.Random(0)
        self.machines = {
            f"n{n}": Machine(
                millicpus=cpus * 1000, memory=cpus * chance.choice([2, 4]) * G, memory_given=True
            )
            for n, cpus in enumerate(chance.choices([4, 8, 16], k=size))
        }
        self.asker = Runtime(Service("bench", "bench", lambda now: Core()), bus)
        self.started = {}  # by allocation: the node, and when
        self.finished = 0
        self._link = bus.link("fleet", self._hear, lambda: None)

    async def __aenter__(self):
        self._link.bind(frozenset({"to.*"}))
        self._link.open()
        self._asking = asyncio.create_task(self.asker.run())
        for node in self.machines:
            await self.asker.ask(EnrolNode(node=node, name=node, owner="bench"), NodesListed)
            self._beat(node)
        self._beating = asyncio.create_task(self._keep_beating())
        return self

    async def __aexit__(self, *_):
        self._beating.cancel()
        self.asker.stop()
        await self._asking
        await self._link.close()

    def _beat(self, node):
        machine = self.machines[node]
        self._send(
            NodeHeartbeat(node=node, machine=machine, interval=SPEAK_EVERY, memory=machine.memory)
        )

    async def _keep_beating(self):
        for node in itertools.cycle(self.machines):
            self._beat(node)
            await asyncio.sleep(SPEAK_EVERY / len(self.machines))

    def _send(self, event):
        self._link.publish(codec.encode(Envelope(event, "fleet")))

    def _hear(self, message):
        self._link.acknowledge()
        event, loop = codec.decode(message).event, asyncio.get_running_loop()
        for order in event.orders if isinstance(event, OrdersGiven) else ():
            if order.grant and order.allocation not in self.started:
                self.started[order.allocation] = (event.node, loop.time())
                loop.call_later(
                    float(order.grant.command[0]), self._finish, event.node, order.allocation
                )

    def _finish(self, node, allocation):
        self._send(results(node, allocation, {0: "ok"}, end="closed"))
        self.finished += 1
