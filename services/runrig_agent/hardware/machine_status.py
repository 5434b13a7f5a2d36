"""The machine as the census should know it: probed at the start, and kept current."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from runrig_agent.hardware import discovery
from runrig_agent.hardware.gpu_watcher import Watcher
from runrig_agent.hardware.gpus import sysfs, visibility
from runrig_agent.hardware.gpus.card import Card
from runrig_agent.runner.containers.arguments import CONTROL
from runrig_agent.system import process_tree
from runrig_agent.system.threads import in_thread
from runrig_shared.events.agent import Machine
from runrig_shared.events.hardware import Gpu
from runrig_shared.job.grant import Grant
from runrig_shared.units import format_size

LOOK_EVERY = 3.0  # This is while tasks have GPUs.
LOOK_EVERY_IF_SHARED = 0.25  # A task that passes its part must be seen before its neighbours fail.
LOOK_EVERY_IF_IDLE = 30.0  # It leaves a laptop's card the time to fall asleep.

log = logging.getLogger("runrig.agent")


class MachineStatus:
    def __init__(self, machine: Machine, changed: Callable[[Machine], None]) -> None:
        self.machine, self._changed = machine, changed
        self._troubles: dict[str, str] = {}  # The key is their source.
        self._seen_gpus: dict[str, Gpu] = {}  # Work may be on its way for a withdrawn card.
        self._watcher: Watcher | None = None
        self._looking, self._looked_at = asyncio.Lock(), 0.0
        self._hurry, self._has_warned = asyncio.Event(), False
        self.cards: dict[str, Card] = {}  # They are by UUID, as the latest look found them.
        self.after_look: list[Callable[[], None]] = []

    async def probe(self, opencl_cpus: bool) -> None:
        found = await in_thread(lambda _: discovery.find(opencl_cpus), linger=True)
        for note in found.notes:
            log.warning("%s", note)
        self._watcher = Watcher(found) if found.watched else None
        self.cards = self._watcher.cards if self._watcher else {}
        self.update(host=found.host)
        self._take_gpus(found.gpus)

    @property
    def is_watching(self) -> bool:
        return self._watcher is not None

    async def keep_watching(self, running: Callable[[], Iterable[Grant]]) -> None:
        try:
            while self._watcher:
                self._hurry.clear()
                await self.look(grants := [grant for grant in running() if grant.gpus])
                pause = LOOK_EVERY if grants else LOOK_EVERY_IF_IDLE
                if any(grant.gpu_memory for grant in grants):
                    pause = LOOK_EVERY_IF_SHARED
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._hurry.wait()
        finally:
            if self._watcher:
                self._watcher.close()

    def expect(self, grant: Grant) -> None:
        """A grant's tasks are about to start, so its cards are watched closely from now on."""
        if grant.gpus:
            self._hurry.set()
        if grant.gpu_memory and not self._has_warned and not sysfs.has_the_hosts_pids():
            self._has_warned = True
            log.warning(
                "--gpu-memory is not enforced here, as the agent cannot tell which task holds a "
                "card's memory from inside a PID namespace: start its container with --pid=host"
            )

    async def look(self, running: Iterable[Grant]) -> None:
        """Refresh the GPUs. One look serves all who had asked before it began."""
        asked_at, reserved = time.monotonic(), Counter[str]()
        for grant in running:
            for uuid in self._seen_gpus.keys() & grant.gpus:
                reserved[uuid] += grant.gpu_memory or self._seen_gpus[uuid].memory
        async with self._looking:
            if (watcher := self._watcher) and self._looked_at < asked_at:
                self._looked_at = time.monotonic()
                self._take_gpus(
                    await in_thread(lambda _: watcher.look(_belongs_to_task, reserved), linger=True)
                )
                self.cards = watcher.cards
                for listener in self.after_look:
                    listener()

    def has_lost_gpu_of(self, grant: Grant) -> bool:
        return not {gpu.uuid for gpu in self.machine.gpus}.issuperset(grant.gpus)

    def devices(self, grant: Grant) -> dict[str, str]:
        """Return the variables with which a grant's tasks see their GPUs, and no others."""
        gpus = tuple(self._seen_gpus.values())
        env = visibility.environment(gpus, grant.gpus, os.environ, self.cards)
        if grant.gpu_memory:
            env["RUNRIG_GPU_MEMORY"] = str(grant.gpu_memory)
        return env

    def set_trouble(self, source: str, reason: str) -> None:
        """Record why the node takes no work. An empty reason clears that source's trouble."""
        if reason != self._troubles.get(source, ""):
            if reason:
                log.warning("taking no work: %s", reason)
            self._troubles[source] = reason[:1000].encode(errors="replace").decode()
            self.update(trouble=next(filter(None, self._troubles.values()), ""))
            if not self.machine.trouble:
                log.info("taking work again")

    def _take_gpus(self, gpus: tuple[Gpu, ...]) -> None:
        before = {gpu.uuid: gpu for gpu in self.machine.gpus}
        for gpu in gpus:
            self._seen_gpus[gpu.uuid] = gpu
            if before.pop(gpu.uuid, None) is None:
                log.info("offering %s, with %s: %s", gpu.name, format_size(gpu.memory), gpu.uuid)
        for gpu in before.values():
            log.warning("%s has disappeared, and is withdrawn: %s", gpu.name, gpu.uuid)
        self.update(gpus=gpus)

    def update(self, **fields: object) -> None:
        """Set fields of the machine, and announce it if any has changed."""
        if any(getattr(self.machine, name) != value for name, value in fields.items()):
            self.machine = self.machine.model_copy(update=fields)
            self._changed(self.machine)


def _belongs_to_task(pid: int) -> bool:
    while pid > 1 and (fields := process_tree.status_fields(pid)):
        pid = int(fields[1])
        words = process_tree.read(pid, "cmdline").split(b"\0")
        # Docker's containers do not descend from a runner.
        if b"runrig_agent.runner" in words or f"{CONTROL}/script".encode() in words:
            return True
    return False
