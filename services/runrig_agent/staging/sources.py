"""The inputs that orders name: other jobs' outputs, and those of each job of a line."""

import asyncio
import os
from collections.abc import Iterable

from runrig_agent.staging.storage.manifests import ManifestCache
from runrig_shared.errors import BadInput
from runrig_shared.events.orchestrator import Order
from runrig_shared.events.values import Sources
from runrig_shared.files.manifest import Entry, Manifest, display_path, sorted_and_checked
from runrig_shared.job.grant import Grant

AHEAD_BYTES = 256 << 10  # Manifests are read ahead until they add up to this.


class SourceEntries:
    """The grant names those that all tasks share, and the orders name each task's own.

    Nothing is stored, since a new agent is sent the orders again.
    """

    def __init__(self, grant: Grant, manifests: ManifestCache) -> None:
        self._spec, self._is_line, self._manifests = grant.spec, grant.line, manifests
        self._shared: list[Entry] | None = None
        self._own: dict[int, Sources] = {}  # The key is the position.
        self._told = asyncio.Event()
        self._listed: dict[int, list[Entry]] = {}  # The entries of those that were read ahead.
        self._reading = asyncio.Lock()

    def obey(self, order: Order) -> None:
        of_jobs = [(("", each.inputs),) if each.inputs else () for each in order.jobs]
        if sources := order.sources or of_jobs:
            self._own.update(zip(order.positions, sources, strict=True))
            self._told.set()

    def forget(self, position: int) -> None:
        self._own.pop(position, None)
        self._listed.pop(position, None)

    async def read_ahead(self, positions: list[int]) -> None:
        """Read these attempts' manifests in one request."""
        async with self._reading:
            wanted = [digest for at in positions for _, digest in self._own.get(at, ())]
            found = await self._manifests.many(dict.fromkeys(wanted), most=AHEAD_BYTES)
            found = {digest: each for digest, each in found.items() if not each.pages}
            for at in positions:
                if (own := self._own.get(at)) and all(digest in found for _, digest in own):
                    self._listed[at] = _entries(own, found)

    def known(self, position: int) -> list[Entry]:
        return self._listed.get(position, [])

    async def shared(self) -> list[Entry]:
        if self._shared is None:
            self._shared = _merged(await self._read(self._spec.files.gathered))
        return self._shared

    async def of_attempt(self, position: int) -> list[Entry]:
        if not (self._spec.inputs_by_task or self._is_line):
            return await self.shared()
        while position not in self._own:
            self._told.clear()
            await self._told.wait()
        async with self._reading:  # They may be on their way.
            own = self.known(position)
        return _merged([*await self.shared(), *(own or await self._read(self._own[position]))])

    async def _read(self, sources: Sources) -> list[Entry]:
        found = await self._manifests.many({digest for _, digest in sources})
        for digest, each in found.items():
            if each.pages:  # Only a job's own inputs can have them, and its task is the first.
                found[digest] = Manifest((*each.entries, *await self._manifests.own(each, 1)))
        return _entries(sources, found)


def _entries(sources: Sources, found: dict[str, Manifest]) -> list[Entry]:
    return [
        each._replace(path=os.path.join(os.fsencode(folder), each.path))
        for folder, digest in sources
        for each in found[digest].entries
    ]


def over(inputs: list[Entry], sources: list[Entry]) -> list[Entry]:
    """An earlier stage's output replaces the submitter's file of that name."""
    if not sources:
        return inputs
    return list(sorted_and_checked({each.path: each for each in (*inputs, *sources)}.values()))


def _merged(entries: Iterable[Entry]) -> list[Entry]:
    by_path: dict[bytes, Entry] = {}
    for each in entries:
        if by_path.setdefault(each.path, each)._replace(mode=each.mode) != each:
            raise BadInput(
                f"two jobs in --input-from each have their own {display_path(each.path)}: "
                "give one a folder, as JOB:DIR"
            )
    return list(by_path.values())
