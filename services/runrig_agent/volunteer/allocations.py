"""Allocations on an untrusted node: on the owner's terms, and able to go on without the cluster.

No runner outlives its agent here. What lasts is each allocation's backlog, which the next agent
gives to a new runner; so a stop, a crash and a reboot are all the same case.
"""

import asyncio
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from runrig_agent.attempt_queue import Queued
from runrig_agent.core import messages
from runrig_agent.core.messages import Journalled
from runrig_agent.ipc.entry import spool_name
from runrig_agent.runner.messages import Fail, Open, Suspend
from runrig_agent.runner.process import slots
from runrig_agent.staging import record
from runrig_agent.staging.context import Context
from runrig_agent.staging.manager import StagingManager
from runrig_agent.staging.storage.quota import taken_by
from runrig_agent.supervisor.allocations import AgentParts, Allocations, OpenAllocation
from runrig_agent.supervisor.runner_pool import Runner
from runrig_agent.system.threads import Halt, in_thread
from runrig_agent.volunteer.backlog import Backlog
from runrig_agent.volunteer.prefetch import Prefetcher
from runrig_agent.volunteer.presence import Presence
from runrig_agent.volunteer.terms import Terms
from runrig_shared.job.grant import Grant
from runrig_shared.job.states import STREAMS
from runrig_shared.scheduling.resources import Resources, total
from runrig_shared.service.core import Action
from runrig_shared.units import format_size

WATCH_DISK_EVERY = 0.5

log = logging.getLogger("runrig.agent")


class VolunteeredAllocations(Allocations):
    def __init__(self, parts: AgentParts, terms: Terms) -> None:
        super().__init__(parts)
        self._terms, stores = terms, parts.stores
        self._backlogs: dict[int, Backlog] = {}  # An allocation that has ended has none.
        self._suspended = False
        self._prefetcher = Prefetcher(stores, self._queues)
        self._presence = Presence(parts.work, terms.hours, self._on_presence)
        self._quota = stores.disk.quota
        self._quota.cached, self._quota.folders = lambda: stores.cache.total, self._folders

    async def adopt(self) -> None:
        await self._pool.clear_leftovers()
        self._presence.look()
        await super().adopt()
        self._background.start(self._presence.keep_looking())
        self._background.start(self._prefetcher.keep_fetching())
        self._background.start(self._watch_disk())

    async def halt(self) -> None:
        """Call this once the runners are gone."""
        await super().halt()
        for ident, backlog in self._backlogs.items():
            backlog.remove_finished(self._open[ident].reader.read())
            await in_thread(partial(_clear_unfinished, self._open[ident].folder, backlog))

    def perform(self, action: Action) -> None:
        match action:
            case messages.Tell(order) if backlog := self._backlogs.get(order.allocation):
                backlog.obey(order)
                self._save(backlog)
            case messages.Abandon(ident) if backlog := self._backlogs.get(ident):
                backlog.abandon()
                self._save(backlog)
        super().perform(action)

    def _save(self, backlog: Backlog) -> None:
        try:
            backlog.save()
        except OSError as error:
            log.warning("queued tasks may not outlast this agent: %s", error)
        self._prefetcher.review()

    def _trim(self, each: OpenAllocation, confirmed: int, spools: list[str]) -> None:
        if backlog := self._backlogs.get(each.id):
            backlog.save()
        super()._trim(each, confirmed, spools)

    def _pass_on(self, each: OpenAllocation, news: Journalled) -> None:
        if (backlog := self._backlogs.get(each.id)) and (news.entries or news.end):
            backlog.remove_finished(news.entries)
            if news.end:
                del self._backlogs[each.id]
            self._prefetcher.review()
        super()._pass_on(each, news)

    def _is_staged(self, grant: Grant) -> bool:
        return True

    def _new_manager(self, each: OpenAllocation) -> StagingManager:
        grant = self._terms.restrict(each.grant)
        context = self._new_context(each, grant, offline=True)
        context.refusal = self._terms.refusal(each.grant)
        return StagingManager(context, partial(self._results.post, grant))

    def _hand_to(self, runner: Runner, each: OpenAllocation) -> None:
        if each.id not in self._backlogs:
            self._backlogs[each.id] = Backlog(each.folder)
            with suppress(OSError):
                self._flush(each.folder)
        super()._hand_to(runner, each)
        self._prefetcher.review()

    def _opening(self, each: OpenAllocation) -> Open:
        opening = super()._opening(each)
        return opening._replace(
            grant=self._terms.restrict(each.grant),
            confinement=self._terms.confinement,
            suspended=self._suspended,
            results=each.reader.count,
            backlog=self._backlogs[each.id].snapshot(),
        )

    def _take_over(self, each: OpenAllocation) -> str | None:
        backlog = runner = None
        try:
            if backlog := self._reopen(each):
                runner = self._pool.take()
        except OSError as error:
            log.error("cannot go on with allocation %d: %s", each.id, error)
        each.rewind()
        self._read_afresh(each)
        if backlog and runner:
            self._backlogs[each.id] = backlog
            self._hand_to(runner, each)
            return runner.name
        if each.end is None:
            self._on_death(each)
        return None

    def _reopen(self, each: OpenAllocation) -> Backlog | None:
        """Ready the journal for a new runner and return what is left to do, or else end it."""
        reader, backlog = each.reader, Backlog.load(each.folder)
        entries = reader.read()
        if reader.end:
            return None
        if backlog is None:
            reader.reopen(end="lost")
            return None
        backlog.remove_finished(entries)
        _clear_unfinished(each.folder, backlog)
        lost = []
        if each.grant.at_most_once and reader.running in (unfinished := backlog.attempts()):
            lost.append(unfinished[reader.running].entry("lost", "its agent was stopped"))
        backlog.remove_finished(lost)
        rooms = [self._open[ident].grant.room for ident in (*self._backlogs, each.id)]
        fits = self._terms.room.holds(total(Resources(*room[:2]) for room in rooms))
        reader.reopen(*lost, end=None if fits else "closed")  # The offer may have shrunk.
        return backlog if fits else None

    def _on_presence(self, reason: str, availability: float) -> None:
        if self._suspended != bool(reason):
            self._suspended = bool(reason)
            for ident in self._backlogs:
                self._send(ident, Suspend(self._suspended))
        self._parts.status.set_trouble("owner", reason)
        preferences = self._terms.preferences.model_copy(update={"availability": availability})
        self._parts.status.update(wishes=preferences)

    def _queues(self) -> Iterator[tuple[Context, Iterable[Queued]]]:
        for ident, backlog in self._backlogs.items():
            if (staging := self._open[ident].staging) and not staging.context.refusal:
                yield staging.context, backlog.attempts().values()

    def _folders(self) -> Iterator[str]:
        """List what the quota counts. Some is outside the work folder, for tasks to reach it."""
        own = [str(path) for path in (self._folder, self._slots, self._parts.work / "setups")]
        setups = self._stores.setups.folders
        others = [setups.folder(name) for name in setups.names()]
        for each in self._open.values():
            others += each.staging.slots().values() if each.staging else ()
            with suppress(OSError):
                others.append(os.readlink(each.folder / "spare"))
        yield from own
        yield from (path for path in others if path and os.path.dirname(path) not in own)

    async def _watch_disk(self) -> None:
        """Stop the task that has written most, if evicting everything else is not enough."""
        disk, limit = self._stores.disk, self._quota.limit
        while True:
            await asyncio.sleep(WATCH_DISK_EVERY)
            if not disk.overrun:
                continue
            with suppress(OSError):
                await self._quota.count()
                await disk.review()
            sizes = await in_thread(partial(_sizes, self._running_attempts()))
            size, ident, position = max(sizes, default=(0, 0, 0))
            if disk.overrun and size >= min(disk.overrun, limit // 10):
                detail = f"it passed the {format_size(limit)} of disk that the node's owner allows"
                self._send(ident, Fail(position, detail))

    def _running_attempts(self) -> list[tuple[OpenAllocation, Queued, str]]:
        return [
            (each, queued, slot)
            for ident, backlog in self._backlogs.items()
            if (each := self._open[ident]).staging
            for position, slot in each.staging.slots().items()
            if (queued := backlog.attempts().get(position))
        ]


def _spools(folder: Path, queued: Queued) -> list[Path]:
    return [folder / spool_name(queued.task, queued.attempt, stream) for stream in STREAMS]


def _sizes(
    running: list[tuple[OpenAllocation, Queued, str]], halt: Halt
) -> list[tuple[int, int, int]]:
    sizes = []
    for each, queued, slot in running:
        size = taken_by([slot], halt)
        for spool in _spools(each.folder, queued):
            with suppress(OSError):
                size += spool.stat().st_size
        sizes.append((size, each.id, queued.position))
    return sizes


def _clear_unfinished(folder: Path, backlog: Backlog, _: object = None) -> None:
    """Remove what attempts with no result have left, so that they start afresh."""
    unfinished = backlog.attempts()
    for each in record.load(folder):
        if queued := unfinished.get(each.position):
            if each.slot:
                slots.remove(each.slot)
            for spool in _spools(folder, queued):
                spool.unlink(missing_ok=True)
            record.erase(folder, each.position)
