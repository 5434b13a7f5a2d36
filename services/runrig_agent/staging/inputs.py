"""What one allocation's tasks are given: from manifests, through the cache, into slots."""

import asyncio
import logging
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from runrig_agent.attempt_queue import Queued
from runrig_agent.staging import sources
from runrig_agent.staging.slot.copies import Copies
from runrig_agent.staging.stage_out import is_little
from runrig_agent.staging.storage.cache import Unsealed
from runrig_agent.staging.storage.disk import NoSpace, on_disk
from runrig_agent.staging.storage.manifests import ManifestCache
from runrig_agent.staging.storage.stores import Stores
from runrig_agent.system.threads import Halt, end, in_thread
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.files.manifest import Entry, Manifest, display_path
from runrig_shared.job.grant import Grant
from runrig_shared.job.template import Item
from runrig_shared.net.transfer import SMALL

_DIGEST = re.compile(r"[0-9a-f]{64}")
_EARLIER = "the outputs of a job that it depends on"

log = logging.getLogger("runrig.agent")


class Unavailable(Exception):
    """The gateway cannot give something that the task needs, and waiting will not help."""


@contextmanager
def named(what: str) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code == "not-found":
            raise Unavailable(f"the gateway no longer has {what}") from None
        raise Unavailable(f"cannot get {what}: {refusal}") from None


class Inputs:
    def __init__(
        self, grant: Grant, copies: Copies, stores: Stores, manifests: ManifestCache
    ) -> None:
        self._grant, self._copies = grant, copies
        self._cache, self._manifest_cache = stores.cache, manifests
        self._gateway, self._disk = stores.gateway, stores.disk
        self._manifests: tuple[Manifest, Manifest] | None = None
        self.sources = sources.SourceEntries(grant, manifests)
        self._held: set[str] = set()
        self._ahead: deque[Queued] = deque()
        self._reading_ahead: asyncio.Task[None] | None = None

    async def uploaded(self) -> tuple[Entry, ...]:
        """List the inputs that came with the job, for all its tasks."""
        inputs, _ = await self._read_manifests()
        return inputs.entries

    async def shared(self) -> list[Entry]:
        """List what every task is given."""
        inputs, app = await self._read_manifests()
        given = list({each.path: each for each in (*inputs.entries, *app.entries)}.values())
        with named(_EARLIER):
            return sources.over(given, await self.sources.shared())

    async def of_attempt(self, position: int, task: int, item: Item) -> list[Entry]:
        given = await self.of_task(task, item)
        with named("the list of its inputs" if self._grant.line else _EARLIER):
            return sources.over(given, await self.sources.of_attempt(position))

    async def own(self, task: int, item: Item) -> tuple[Entry, ...]:
        inputs, _ = await self._read_manifests()
        with named("the list of its inputs"):
            own = await self._manifest_cache.own(inputs, task)
            if not self._grant.item_inputs:
                return own
            if not isinstance(item, str) or not _DIGEST.fullmatch(item):
                raise Unavailable("its item is not the digest of a list of files")
            return *own, *(await self._manifest_cache.whole(item)).entries

    async def of_task(self, task: int, item: Item) -> list[Entry]:
        (inputs, app), own = await self._read_manifests(), await self.own(task, item)
        apps = {each.path: each for each in app.entries}
        for each in (*inputs.entries, *own) if apps else ():
            other = apps.get(each.path, each)
            if other.kind != each.kind or other.digest != each.digest:
                name = display_path(each.path)
                raise Unavailable(f"the input {name} has the name of a file of the app: rename it")
        return list({each.path: each for each in (*inputs.entries, *own, *app.entries)}.values())

    def read_ahead(self, queued: Iterable[Queued]) -> None:
        """Fetch the small files of these attempts together, while earlier ones run."""
        self._ahead += queued
        if self._ahead and (not self._reading_ahead or self._reading_ahead.done()):
            self._reading_ahead = asyncio.create_task(self._read_ahead())

    async def stop_reading_ahead(self) -> None:
        await end(self._reading_ahead)

    async def _read_ahead(self) -> None:
        """Each order gets one bundle at most. An attempt fetches what it still lacks itself."""
        cache = self._cache
        while self._ahead:
            queued, self._ahead = self._ahead, deque()
            try:
                sizes = await self._small_files_of(queued)
                cache.hold(sizes)
                try:
                    await cache.fetch(sizes)
                finally:
                    cache.release(sizes)
            except (Unavailable, Refused, NoSpace, OSError) as error:  # Its attempt will say so.
                log.debug("cannot fetch ahead for job %d: %s", self._grant.job, error)

    async def _small_files_of(self, queued: Collection[Queued]) -> dict[str, int]:
        found: dict[str, int] = {}
        room = min(limits.BUNDLE_BYTES, self._cache.bound // 8)
        await self.sources.read_ahead([each.position for each in queued])
        for each in () if self._grant.item_inputs else queued:
            own = (*await self.own(each.task, each.item), *self.sources.known(each.position))
            for digest, size in self._cache.lacking(sizes_of(own)).items():
                if size <= SMALL:
                    if (room := room - on_disk(size)) < 0:
                        return found
                    found[digest] = size
        return found

    async def _read_manifests(self) -> tuple[Manifest, Manifest]:
        if self._manifests is None:
            app = await self._read_manifest(self._grant.app_files, "the app's files")
            common = None if self._grant.line else self._grant.spec.files.inputs
            self._manifests = (await self._read_manifest(common, "its inputs"), app)
        return self._manifests

    async def _read_manifest(self, digest: str | None, what: str) -> Manifest:
        with named(f"the list of {what}"):
            return await self._manifest_cache.whole(digest) if digest else Manifest(())

    async def _fetch(self, entries: list[Entry], folder: str) -> None:
        """Fetch files into the cache, and hold them until another task's are fetched. No download
        starts unless `folder` will have room for the copies too."""
        sizes = sizes_of(entries)
        self._cache.hold(sizes.keys() - self._held)
        self._cache.release(self._held - sizes.keys())
        self._held = set(sizes)
        if self._copies.has_others(entries):
            await in_thread(lambda _: self._copies.drop_all_but(entries))
        if not (lacking := self._cache.lacking(sizes)):
            return
        downloads = self._cache.to_come(lacking) if self._cache.shares_disk_with(folder) else 0
        await self._disk.check(folder, downloads + self._copies.needed(entries))
        try:
            await self._cache.fetch(lacking)
        except Refused as refusal:
            lacking = self._cache.lacking(lacking)
            with named("its inputs"):
                user = self._grant.identity.user
                gone = await self._gateway.use(lambda transfer: transfer.missing(lacking), user)
            culprit = next((each for each in entries if each.digest in (gone or lacking)), None)
            with named(f"the input {display_path(culprit.path)}" if culprit else "its inputs"):
                raise refusal from None

    async def place(self, entries: list[Entry], slot: str) -> None:
        for last in (False, False, True):
            await self._fetch(entries, slot)
            try:
                async with self._disk.room(slot, self._copies.needed(entries)):
                    if is_little(entries):
                        self._copies.fill(slot, entries, Halt())
                    else:
                        await in_thread(lambda halt: self._copies.fill(slot, entries, halt))
                return
            except Unsealed as unsealed:
                if last:
                    path = next(each.path for each in entries if each.digest == unsealed.digest)
                    words = f"the input {display_path(path)} keeps changing in the node's cache"
                    raise Unavailable(words) from None
                await self._cache.recheck(sizes_of(entries))

    def release(self) -> None:
        self._cache.release(self._held)
        self._held = set()


def sizes_of(entries: Iterable[Entry]) -> dict[str, int]:
    return {each.digest: each.size for each in entries if each.kind == "file"}
