"""The agent, put together: a work folder, a pool of runners, and the core on the runtime."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from runrig_agent import cgroups, probe
from runrig_agent.allocations import Allocations
from runrig_agent.core import AgentCore, Dismissed
from runrig_agent.messages import Leave
from runrig_agent.pool import Pool
from runrig_shared.bus import Bus
from runrig_shared.core import Action
from runrig_shared.engine import Service
from runrig_shared.errors import BadInput
from runrig_shared.events.agent import Machine
from runrig_shared.room import Room
from runrig_shared.runtime import Runtime

log = logging.getLogger("runrig.agent")


@dataclass
class Offer:
    """What the machine's owner chose. What is None is probed."""

    millicpus: int | None = None
    memory: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    shared_account: bool = False
    cgroups: bool = True


@contextmanager
def claim(work: Path) -> Iterator[None]:
    """One agent to a work folder. Tasks' accounts may pass through it, and read nothing."""
    work.parent.mkdir(parents=True, exist_ok=True)
    work.mkdir(mode=0o711, exist_ok=True)
    with open(os.open(work / "lock", os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                f"an agent is already running in {work}: give a second one its own --work-dir"
            ) from None
        yield


class Agent:
    def __init__(
        self, node: str, name: str, work: Path, offer: Offer, bus: Bus, announced: bool = False
    ) -> None:
        self.removed = False
        memory = cgroups.own_place("memory")
        parent = cgroups.make_parent(f"runrig-{node}", memory) if offer.cgroups else None
        machine = Machine(
            millicpus=offer.millicpus or probe.millicpus(cgroups.own_place("cpu")),
            memory=offer.memory or probe.memory(memory),
            memory_given=offer.memory is not None,
            enforcement=parent.kind if parent else cgroups.WATCHDOG,
            takes_all_users=offer.shared_account or os.geteuid() == 0,
            labels=offer.labels,
        )
        room = Room(machine.millicpus, machine.memory)
        log.info("node %s has %s, with limits kept by %s", name, room, machine.enforcement)
        self._pool = Pool(work / "runners", parent)
        self._allocations = Allocations(
            work, name, self._pool, lambda news: self.runtime.post(news)
        )
        service = Service(
            name="agent",
            sender=f"agent-{node}",
            build=lambda now: AgentCore(node, machine, self._allocations.recover(), now),
            store=self._allocations,
            follows=("orchestrator",),
            node=node,
            announced=announced,
        )
        self.runtime: Runtime = Runtime(service, bus, self._perform)

    async def run(self) -> None:
        try:
            self._allocations.adopt()
            await self.runtime.run()
        finally:
            await self._pool.close()
        if running := self._allocations.running:
            log.info("%d running tasks go on; an agent started in this folder adopts them", running)

    def stop(self) -> None:
        self.runtime.stop()

    def dismiss(self) -> None:
        self.runtime.post(Dismissed())

    def _perform(self, action: Action) -> None:
        if isinstance(action, Leave):
            self.removed = True
            self.stop()
        else:
            self._allocations.perform(action)
