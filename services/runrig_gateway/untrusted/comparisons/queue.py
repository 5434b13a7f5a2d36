"""Queues comparisons, and runs a few at a time in threads."""

import asyncio
import logging
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

from runrig_gateway.auth.accounts import Accounts, User
from runrig_gateway.files.space.quota import Quota
from runrig_gateway.files.store import FileStore
from runrig_gateway.log_files import LogFiles
from runrig_gateway.untrusted.comparisons import outputs
from runrig_gateway.untrusted.comparisons.comparison import Comparison
from runrig_shared import routing_keys
from runrig_shared.errors import OVER_CAP, Refused
from runrig_shared.events.gateway import ListJobs
from runrig_shared.events.orchestrator import ComparisonWanted
from runrig_shared.events.views import JobsListed
from runrig_shared.service.runtime import Runtime, now

AT_ONCE = 4
MAX_WAITING = 2000
MAX_USERS = 1000  # of jobs, remembered

log = logging.getLogger("runrig.gateway")


class ComparisonQueue:
    """A comparison that is dropped or fails gets no answer, so the orchestrator asks again."""

    def __init__(
        self, runtime: Runtime, accounts: Accounts, files: FileStore, logs: LogFiles, quota: Quota
    ) -> None:
        self._runtime, self._accounts, self._files, self._logs = runtime, accounts, files, logs
        self._quota = quota
        self._waiting: OrderedDict[tuple[int, int], ComparisonWanted] = OrderedDict()
        self._running: list[ComparisonWanted] = []
        self._due, self._stop = asyncio.Event(), threading.Event()
        self._users: dict[int, User] = {}
        self._problem = ""

    def offer(self, wanted: ComparisonWanted) -> None:
        """Queue a comparison, in place of an earlier one for its task."""
        task = (wanted.job, wanted.task)
        room = task in self._waiting or len(self._waiting) < MAX_WAITING
        if room and wanted not in self._running:
            self._waiting[task] = wanted
            self._due.set()

    async def run(self) -> None:
        threads = ThreadPoolExecutor(AT_ONCE, "compare")  # Downloads have other threads.
        try:
            await asyncio.gather(*(self._work(threads) for _ in range(AT_ONCE)))
        finally:
            self._stop.set()
            threads.shutdown(wait=False)

    async def _work(self, threads: ThreadPoolExecutor) -> None:
        while True:
            while not self._waiting:
                self._due.clear()
                await self._due.wait()
            _, wanted = self._waiting.popitem(last=False)
            self._running.append(wanted)
            try:
                await self._answer(wanted, threads)
            except (OSError, Refused) as error:
                if self._problem != (problem := f"job {wanted.job} wait: {error}"):
                    log.warning("comparisons for %s", problem)
                self._problem = problem
            except Exception:
                log.exception("task %d of job %d cannot be compared", wanted.task, wanted.job)
            finally:
                self._running.remove(wanted)

    async def _answer(self, wanted: ComparisonWanted, threads: ThreadPoolExecutor) -> None:
        untrusted = [each for each in wanted.answers if routing_keys.is_untrusted(each.node)]
        for answer in untrusted:
            for name, _ in outputs.logs_of(answer, wanted.task):
                self._logs.seal(name)  # On the event loop, no append can be half done.
        comparison = Comparison(wanted, self._files, self._logs, self._stop)
        found = await asyncio.get_running_loop().run_in_executor(threads, comparison.make)
        over_cap = []
        for number, sizes in comparison.untrusted_files().items():
            if refusal := await self._share(sizes, await self._user(wanted.job)):
                over_cap.append((number, refusal))
        found = found.model_copy(update={"over_cap": tuple(over_cap)})
        self._runtime.publish(self._runtime.engine.to_message(found, now()))

    async def _share(self, sizes: dict[str, int], user: User) -> str:
        """Give files to the job's user, or say why the user's cap forbids that."""
        try:
            async with self._quota.room_for(user, sizes):
                await asyncio.to_thread(self._files.share, sizes, user)
        except Refused as refusal:
            if refusal.cause != OVER_CAP:
                raise
            return str(refusal)
        return ""

    async def _user(self, job: int) -> User:
        if job not in self._users:
            listed = await self._runtime.ask(ListJobs(ids=(job,)), JobsListed)
            if not listed.jobs:
                raise Refused("not-found", "it is no longer there")
            if len(self._users) >= MAX_USERS:
                self._users.clear()
            self._users[job] = self._accounts.user(listed.jobs[0].user)
        return self._users[job]
