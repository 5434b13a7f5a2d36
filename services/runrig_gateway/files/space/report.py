"""Works out what users and their jobs have stored, for `runrig storage`."""

import asyncio
import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from runrig_gateway.files import manifests, marks
from runrig_gateway.files.checkpoints import Checkpoints
from runrig_gateway.files.space import owned, references
from runrig_gateway.files.store import FileStore
from runrig_gateway.log_files import LogFiles
from runrig_shared.answers.storage import JobStorage, UserStorage
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.storage import KeptListed, ListKept
from runrig_shared.service.runtime import Runtime

Report = tuple[list[UserStorage], list[JobStorage]]


class Reports:
    """Nothing is kept between reports, so tasks pay nothing for them."""

    def __init__(
        self, store: FileStore, checkpoints: Checkpoints, logs: LogFiles, runtime: Runtime
    ) -> None:
        self._store, self._checkpoints = store, checkpoints
        self._logs, self._runtime = logs, runtime
        self._turns = asyncio.Semaphore(2)  # Each holds its users' lists of files in memory.

    async def make(self, users: Sequence[str]) -> Report:
        """List these users and their jobs, the largest first."""
        only = users[0] if len(users) == 1 else None
        async with self._turns:
            kept = set((await self._runtime.ask(ListKept(user=only), KeptListed)).jobs)
            listed: dict[int, list[str]] = defaultdict(list)
            async for page in references.pages(self._runtime, only):
                for digest, job in page:
                    listed[job].append(digest)
            others = await asyncio.to_thread(lambda: self._logs.jobs() + self._checkpoints.jobs())
            found = await references.summaries(self._runtime, {*kept, *listed, *others})
            jobs = [job for job in found.values() if only in (None, job.user)]
            return await asyncio.to_thread(self._add_up, users, jobs, listed, kept)

    def _add_up(
        self,
        users: Sequence[str],
        jobs: list[JobSummary],
        listed: dict[int, list[str]],
        kept: Collection[int],
    ) -> Report:
        store = self._store
        marked = owned.sizes(store, marks.tag_of(users[0]) if len(users) == 1 else None)
        unused = {owner: dict(sizes) for owner, sizes in marked.items()}
        begun, logs, rows = Counter[str](), Counter[str](), list[JobStorage]()
        for each in owned.unfinished(store):
            begun[each.owner] += each.size

        @functools.lru_cache(16)  # Many jobs have the same inputs.
        def named_by(manifest: str) -> set[str]:
            return set(manifests.contents(store, [manifest]))

        for job in jobs:
            own = [*listed.get(job.id, ()), *self._checkpoints.manifests(job.id)]
            owner, files, log = marks.tag_of(job.user), 0, self._logs.job_size(job.id)
            sizes, left = marked.get(owner, {}), unused.get(owner, {})
            for digest in set[str]().union(*map(named_by, own)):
                files += sizes.get(digest) or store.size_if_there(digest) or 0
                left.pop(digest, None)
            logs[job.user] += log
            if files or log or job.id in kept:
                about = job.id, job.user, job.name, job.state
                rows.append(JobStorage(*about, log + files, log, files, kept=job.id in kept))

        def of_user(name: str) -> UserStorage:
            owner = marks.tag_of(name)
            files = sum(marked.get(owner, {}).values()) + begun[owner]
            spare = sum(unused.get(owner, {}).values()) + begun[owner]
            return UserStorage(name, logs[name] + files, logs[name], files, spare)

        by_user = sorted(map(of_user, users), key=lambda each: (-each.total, each.user))
        return by_user, sorted(rows, key=lambda each: (-each.total, each.job))
