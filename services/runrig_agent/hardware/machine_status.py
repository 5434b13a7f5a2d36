"""The machine as the census should know it: probed at the start, and kept current."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable

from runrig_agent.hardware import discovery
from runrig_agent.hardware.gpu_watcher import Watcher
from runrig_agent.hardware.gpus import visibility
from runrig_agent.runner.containers.arguments import CONTROL
from runrig_agent.system import process_tree
from runrig_agent.system.threads import in_thread
from runrig_shared.events.agent import Machine
from runrig_shared.events.hardware import Gpu
from runrig_shared.job.grant import Grant
from runrig_shared.units import format_size

LOOK_EVERY = 3.0

log = logging.getLogger("runrig.agent")


class MachineStatus:
    def __init__(self, machine: Machine, changed: Callable[[Machine], None]) -> None:
        self.machine, self._changed = machine, changed
        self._troubles: dict[str, str] = {}  # The key is their source.
        self._seen_gpus: dict[str, Gpu] = {}  # Work may be on its way for a withdrawn card.
        self._watcher: Watcher | None = None
        self._looking, self._looked_at = asyncio.Lock(), 0.0

    async def probe(self, opencl_cpus: bool) -> None:
        found = await in_thread(lambda _: discovery.find(opencl_cpus), linger=True)
        for note in found.notes:
            log.warning("%s", note)
        self._watcher = Watcher(found) if found.nvml else None
        self.update(host=found.host)
        self._take_gpus(found.gpus)

    @property
    def is_watching(self) -> bool:
        return self._watcher is not None

    async def keep_watching(self, running: Callable[[], Iterable[Grant]]) -> None:
        while self._watcher:
            await self.look(running())
            await asyncio.sleep(LOOK_EVERY)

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

    def has_lost_gpu_of(self, grant: Grant) -> bool:
        return not {gpu.uuid for gpu in self.machine.gpus}.issuperset(grant.gpus)

    def devices(self, grant: Grant) -> dict[str, str]:
        """Return the variables with which a grant's tasks see their GPUs, and no others."""
        env = visibility.environment(tuple(self._seen_gpus.values()), grant.gpus, os.environ)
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
