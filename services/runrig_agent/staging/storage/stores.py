"""What all the allocations on a node share, and its upkeep."""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path

from runrig_agent.staging.storage.cache import Cache
from runrig_agent.staging.storage.disk import Disk
from runrig_agent.staging.storage.disk_backoff import DiskBackoff
from runrig_agent.staging.storage.gateway import Gateway
from runrig_agent.staging.storage.images import Images, Runtime
from runrig_agent.staging.storage.inspection import Inspection
from runrig_agent.staging.storage.kept_folders import KeptFolders
from runrig_agent.staging.storage.manifests import ManifestCache
from runrig_agent.staging.storage.setups import Setups
from runrig_agent.staging.storage.spare_slots import SpareSlots
from runrig_shared.home import Login

TEND_EVERY = 0.5
MOST_KEPT = 1000

log = logging.getLogger("runrig.agent")


class Stores:
    def __init__(
        self,
        node: str,
        work: Path,
        login: Callable[[], Login | None],
        cache_size: int | None,
        disk: Disk,
        disk_backoff: DiskBackoff,
        inspection: Inspection | None,
        containers: Runtime | None = None,
    ) -> None:
        self.node = node
        self.boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._work, self.slots = work, work / "slots"
        self.slots.mkdir(exist_ok=True)
        self.slots.chmod(0o711)
        self.disk, self.disk_backoff, self.inspection = disk, disk_backoff, inspection
        self.gateway = Gateway(login)
        self.manifests = ManifestCache(self.gateway)
        self.cache = Cache(work / "cache", cache_size, self.boot, self.gateway, disk)
        self.kept = KeptFolders(work / "slots.kept", MOST_KEPT)
        self.setups = Setups(work, self.boot)
        self.spares = SpareSlots(work / "slots.spare")
        self.tools = work / "tools"  # For an installer that the node lacks.
        self.images = Images(work, containers)
        self.sending: set[asyncio.Task[None]] = set()  # Each empties an outbox.
        disk.evictors.append(self.spares.folders.evict)
        disk.evictors += (self.cache.evict, self.kept.evict, self.setups.folders.evict)
        disk.evictors.append(self.images.evict)

    async def maintain(self, tell_cached: Callable[[tuple[str, ...]], None]) -> None:
        problem = ""
        while True:
            try:
                await self.disk.review()
                await self.cache.tend()
                await self.kept.expire()
                await self.setups.tidy()
                await self.spares.tidy()
                await self.images.expire()
            except OSError as error:
                if problem != (problem := str(error)):
                    log.error("cannot tend the work folder: %s", error)
            self.disk_backoff.review(time.monotonic())
            tell_cached(self.cache.largest())
            self.gateway.close_idle()
            await asyncio.sleep(TEND_EVERY)

    async def close(self, may_be_leaving: bool) -> None:
        """A volunteer leaves by deleting the work folder, so nothing may stay outside it."""
        self.gateway.close()
        await self.cache.close()
        await self.spares.close()
        if may_be_leaving:
            await self.setups.folders.remove_outside(self._work)
