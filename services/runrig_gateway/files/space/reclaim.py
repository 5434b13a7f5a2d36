"""Frees a user's files at once, when they delete jobs.

A pass lists the files that the user has marked, and strikes off those that work under way holds,
and those that their jobs refer to. The store strikes off any that is claimed meanwhile. The user's
marks come off the rest, and a file is deleted if no other user, job, checkpoint or app has it.
"""

import asyncio
import logging
import math
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from runrig_gateway.auth.accounts import Accounts
from runrig_gateway.files import holds, manifests, marks
from runrig_gateway.files.checkpoints import Checkpoints
from runrig_gateway.files.space import owned, references
from runrig_gateway.files.space.quota import Quota
from runrig_gateway.files.store import FileStore
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.events.feeder import AppsListed
from runrig_shared.events.gateway import ListApps
from runrig_shared.events.storage import ListUploaders, UploadersListed
from runrig_shared.service.runtime import Runtime

FIRST_PAUSE, LONGEST_PAUSE = 2.0, 600.0  # before another look at files that were held
CLOCK_SLACK = 1.0  # Files' times and jobs' come from different clocks.

log = logging.getLogger("runrig.gateway")


class Freed(NamedTuple):
    """Bytes that no longer count toward the user's storage, and that work under way holds."""

    freed: int = 0
    held: int = 0


@dataclass
class _Backlog:
    """The files of one user's deleted jobs that are yet to be freed."""

    ended: dict[str, float] = field(default_factory=dict)  # When each one's job ended, by digest.
    pause: float = FIRST_PAUSE
    due: float = math.inf
    until: float = 0.0  # By then the hourly sweep has them.


class Reclaimer:
    def __init__(
        self,
        store: FileStore,
        checkpoints: Checkpoints,
        accounts: Accounts,
        quota: Quota,
        runtime: Runtime,
    ) -> None:
        self._store, self._checkpoints, self._accounts = store, checkpoints, accounts
        self._quota, self._runtime = quota, runtime
        self._turn = asyncio.Lock()
        self._backlogs: dict[str, _Backlog] = {}
        self._has_backlog = asyncio.Event()

    async def files_of(self, jobs: list[int]) -> set[str]:
        """List jobs' files, which must be done before the jobs are deleted."""
        found = set[str]()
        async for page in references.pages(self._runtime, jobs=jobs):
            await asyncio.to_thread(found.update, self._contents({digest for digest, _ in page}))
        await asyncio.to_thread(found.update, self._in_checkpoints(jobs))
        return found

    async def free(
        self, user: str, files: Iterable[str], ended: float, within: float = holds.PROMISE_LASTS
    ) -> Freed:
        """Free the files of jobs that had ended by then, and the user's other unused files.

        A submission holds its files if it was heard from `within` so many seconds.
        """
        async with self._turn:
            backlog = self._backlogs.setdefault(user, _Backlog())
            backlog.ended |= dict.fromkeys(files, ended)
            backlog.pause, backlog.until = FIRST_PAUSE, time.monotonic() + limits.KEEP_UNUSED_FILES
            return await self._try(user, backlog, within, everything=True)

    async def run(self) -> None:
        """Look again at files that were held, less and less often."""
        while await self._has_backlog.wait():
            await asyncio.sleep(FIRST_PAUSE)
            for user in list(self._backlogs):
                async with self._turn:
                    if (backlog := self._backlogs.get(user)) and backlog.due <= time.monotonic():
                        await self._try(user, backlog, holds.PROMISE_LASTS, everything=False)
            if not self._backlogs:
                self._has_backlog.clear()

    async def _try(self, user: str, backlog: _Backlog, within: float, everything: bool) -> Freed:
        try:
            return await self._pass(user, backlog, within, everything)
        except (Refused, OSError) as error:
            log.warning("the files of %s's deleted jobs are left for later: %s", user, error)
            if not backlog.ended and everything:
                raise
            sizes = (self._store.size_if_there(each) or 0 for each in backlog.ended)
            return Freed(held=await asyncio.to_thread(lambda: sum(sizes)))
        finally:
            self._store.doomed = set()
            backlog.due = time.monotonic() + backlog.pause
            backlog.pause = min(2 * backlog.pause, LONGEST_PAUSE)
            if backlog.ended and backlog.due < backlog.until:
                self._has_backlog.set()
            else:
                del self._backlogs[user]

    async def _pass(self, user: str, backlog: _Backlog, within: float, everything: bool) -> Freed:
        store, owner, in_thread = self._store, marks.tag_of(user), asyncio.to_thread
        if everything:
            unneeded = await in_thread(lambda: {digest for digest, _ in owned.marked(store, owner)})
        else:
            unneeded = set(await in_thread(self._still_marked, backlog.ended, owner))
        # The order matters: whatever is neither promised nor running by now is in a job's record.
        store.doomed = set(unneeded)
        promised = store.holds.promised(user, within)
        running = await self._runtime.ask(ListUploaders(), UploadersListed)
        own = await self._strike_off_jobs(unneeded, user, set())
        since = running.users.get(user, math.inf)

        def is_held(digest: str) -> bool:
            if hash(digest) in promised:
                return True
            claimed, ended = store.claimed_at(digest), backlog.ended.get(digest)
            is_others = ended is None or claimed > ended + CLOCK_SLACK
            if is_others and time.time() - within < claimed < store.holds.known_since:
                return True  # Whoever was promised it has been forgotten.
            may_be_shared = ended is None or store.holds.may_be_shared(digest, since)
            return may_be_shared and since < claimed + CLOCK_SLACK

        free = await in_thread(lambda: {each for each in unneeded if not is_held(each)})
        delete = await self._wanted_by_nobody(free, owner, running.untrusted is not None, own)
        if store.backup.is_held():  # It may have read the database before these jobs went.
            free = set()
        freed = await in_thread(owned.release, store, owner, free, delete)
        left = await in_thread(self._still_marked, unneeded, owner)
        backlog.ended = {each: ended for each, ended in backlog.ended.items() if each in left}
        held = sum(left.values())
        for each in await in_thread(list, owned.unfinished(store)) if everything else ():
            if each.owner == owner:
                is_live = hash(each.digest) in store.holds.promised(user, within)
                if is_live or each.at > min(since, time.time() - holds.ABANDONED_AFTER):
                    held += each.size
                else:
                    each.discard()
                    freed += each.size
        await self._quota.recount()
        return Freed(freed, held)

    async def _wanted_by_nobody(
        self, files: set[str], owner: str, untrusted: bool, passed: set[str]
    ) -> set[str]:
        """An untrusted node's mark counts only while it may have a result to come."""
        users = {marks.tag(each) for each in self._accounts.everyone()}

        def not_marked_by_others() -> set[str]:
            others = (each for each in owned.marks_on(self._store, files) if each[1] != owner)
            return files - {digest for digest, tag in others if untrusted or tag in users}

        if found := await asyncio.to_thread(not_marked_by_others) if files else set():
            apps = (await self._runtime.ask(ListApps(), AppsListed)).records
            await self._strike_off(found, self._contents(each.version.files for each in apps))
            await self._strike_off_jobs(found, None, passed)
        return found

    async def _strike_off_jobs(
        self, files: set[str], user: str | None, passed: set[str]
    ) -> set[str]:
        """Strike off what a user's jobs refer to, or anyone's.

        The manifests in `passed` are not read again. Give those of the user's that were read.
        """
        with_checkpoints = await asyncio.to_thread(self._checkpoints.jobs) if files else []
        jobs = (await references.summaries(self._runtime, with_checkpoints)).values()
        own = [job.id for job in jobs if user in (None, job.user)]
        await self._strike_off(files, self._in_checkpoints(own))
        read = set[str]()
        async for page in references.pages(self._runtime, user):
            if not files:
                break
            await self._strike_off(files, self._contents(new := {d for d, _ in page} - passed))
            read |= new if user else set()
        return read

    async def _strike_off(self, files: set[str], needed: Iterable[str]) -> None:
        await asyncio.to_thread(files.difference_update, needed)

    def _still_marked(self, files: Iterable[str], owner: str) -> dict[str, int]:
        store = self._store
        left = (digest for digest in files if os.path.exists(f"{store.path(digest)}.{owner}"))
        return {digest: store.size_if_there(digest) or 0 for digest in left}

    def _contents(self, listed: Iterable[str]) -> Iterable[str]:
        return manifests.contents(self._store, listed)

    def _in_checkpoints(self, jobs: list[int]) -> Iterable[str]:
        return self._contents(each for job in jobs for each in self._checkpoints.manifests(job))
