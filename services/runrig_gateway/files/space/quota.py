"""Keeps each user's logs and files within `per_user`. With no cap, nothing is counted.

Totals go up as things are stored. They are counted again from the disk before anything is refused,
so whatever was deleted in any way is then seen.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from runrig_gateway.auth.accounts import User
from runrig_gateway.core import ROOM_FOR_THE_MARK, Vouched
from runrig_gateway.files import marks
from runrig_gateway.files.space import owned, references
from runrig_gateway.files.space.report import Reports
from runrig_gateway.files.store import FileStore
from runrig_gateway.store import GatewayStoreWithLogs
from runrig_shared import limits
from runrig_shared.config import parse_config
from runrig_shared.errors import OVER_CAP, Refused, StoreError
from runrig_shared.events.agent import Chunk
from runrig_shared.service.runtime import Runtime
from runrig_shared.units import format_size

COUNT_EVERY = 3600.0
COUNT_AGAIN = 30.0  # if the orchestrator did not say whose the logs are
LEAST_FRESH = 2.0  # A count is good for this long, or for 20 times as long as it took.
MOST_PARKED = 128 << 20
NAMED = 3  # jobs, in a refusal

log = logging.getLogger("runrig.gateway")


class _Advice(NamedTuple):
    text: str
    until: float


class Quota:
    def __init__(
        self, files: FileStore, store: GatewayStoreWithLogs, reports: Reports, runtime: Runtime
    ) -> None:
        self._files, self._store, self._reports, self._runtime = files, store, reports, runtime
        self.cap: int | None = None
        self._config: str | None = None
        self._counting = asyncio.Lock()
        self._count_at = self._fresh_until = -math.inf
        self._begun: dict[str, dict[str, int]] = defaultdict(dict)  # Uploads, by tag and digest.
        self._sending: Counter[tuple[str, str]] = Counter()  # Their requests that are under way.
        self._owners: dict[int, str] = {}  # Of jobs. It is empty for one that is gone.
        self._logs: Counter[str] = Counter()  # By user, as last counted.
        self._new_logs: Counter[str] = Counter()  # And since then.
        self._advice: dict[str, _Advice] = {}
        self._advising = asyncio.Lock()
        self._parked: list[tuple[str, Chunk]] = []
        self._parked_bytes, self._has_parked = 0, asyncio.Event()

    def load(self) -> None:
        """The cap must hold after a restart, even if the feeder is down."""
        if self._config is None:
            with self._store.transaction():
                self._set_cap(self._store.fact("per_user"))

    def configure(self, text: str) -> None:
        if text != self._config:
            self._config = text
            self._set_cap(parse_config(text).storage.per_user)
            with contextlib.suppress(StoreError), self._store.transaction():
                if self._store.fact("per_user") != self.cap:
                    self._store.set_fact("per_user", self.cap)

    def _set_cap(self, cap: int | None) -> None:
        if cap != self.cap:
            self.cap, self._count_at, self._fresh_until = cap, -math.inf, -math.inf
            self._store.admit_log = None if cap is None else self._admit_log

    @contextlib.asynccontextmanager
    async def room_for(self, user: User, files: Mapping[str, int]) -> AsyncIterator[None]:
        """Count files while they come, and after that if they can be resumed. Or refuse them."""
        if self.cap is None:
            yield
            return
        owner, path = marks.tag(user), self._files.path
        new = await asyncio.to_thread(lambda: [d for d in files if not marks.has(path(d), user)])

        def more() -> int:
            return sum(max(0, files[each] - self._begun[owner].get(each, 0)) for each in new)

        await self._count_if_due()
        if not self._fits(user.name, more()):
            advice = await self._advise(user.name)
            if not self._fits(user.name, more()):
                raise Refused("forbidden", self._refusal(user.name, more(), advice), OVER_CAP)
        for each in new:
            self._begun[owner][each] = max(files[each], self._begun[owner].get(each, 0))
        self._sending.update(keys := [(owner, each) for each in new])
        try:
            yield
        finally:
            self._sending -= Counter(keys)
            for each in new:
                can_resume = len(new) == 1 and owned.is_unfinished(self._files, owner, each)
                if not (can_resume or (owner, each) in self._sending):
                    self._begun[owner].pop(each, None)

    async def check_log(self, job: int, size: int) -> None:
        """Count output that does not come over the bus, or refuse it."""
        while self.cap is not None and (refusal := self._admit_log(job, size)) != "":
            if refusal:
                raise Refused("forbidden", refusal, OVER_CAP)
            await self._look_into({job: size})

    def park(self, node: str, chunk: Chunk) -> None:
        """Keep a chunk until it can be judged. If it is dropped, its agent sends it again."""
        if self._parked_bytes < MOST_PARKED:
            self._parked.append((node, chunk))
            self._parked_bytes += len(chunk.data)
            self._has_parked.set()

    async def run(self) -> None:
        while await self._has_parked.wait():
            self._has_parked.clear()
            jobs = Counter[int]()
            for _, chunk in self._parked:
                jobs[chunk.job] += len(chunk.data)
            try:
                await self._look_into(jobs)
                judged = self._parked
            except (Refused, OSError) as error:
                log.debug("output waits until its user's storage is known: %s", error)
                judged = []
            self._parked, self._parked_bytes = [], 0
            for node, chunk in judged:
                self._runtime.post(
                    Vouched(node, chunk, 2 * (limits.MAX_OUTPUT + ROOM_FOR_THE_MARK))
                )

    async def recount(self) -> None:
        """Call this once something has been deleted. The count waits until a total matters."""
        async with self._counting:
            self._advice.clear()
            self._fresh_until = -math.inf

    def _admit_log(self, job: int, size: int) -> str | None:
        """Count a chunk, or say why it is refused. None means that it must wait."""
        now = time.monotonic()
        if (user := self._owners.get(job)) is None or now > self._count_at:
            return None
        if not user or self._fits(user, size):
            self._new_logs[user] += size
            return ""
        advice = self._advice.get(user)
        return self._refusal(user, size, advice.text) if advice and now < advice.until else None

    async def _look_into(self, sizes: Mapping[int, int]) -> None:
        """Learn what `_admit_log` needs to judge so much more output of these jobs."""
        await self._count_if_due()
        found = await references.summaries(self._runtime, sizes.keys() - self._owners.keys())
        for job, size in sizes.items():
            user = self._owners.setdefault(job, found[job].user if job in found else "")
            if user and not self._fits(user, size):
                await self._advise(user)

    def _used(self, user: str) -> int:
        owner = marks.tag_of(user)
        files = self._files.ledger.totals[owner] + sum(self._begun[owner].values())
        return files + self._logs[user] + self._new_logs[user]

    def _fits(self, user: str, more: int) -> bool:
        return self.cap is None or not more or self._used(user) + more <= self.cap

    def _refusal(self, user: str, more: int, advice: str) -> str:
        used, cap, wanted = map(format_size, (self._used(user), self.cap or 0, more))
        fix = advice
        if more > (self.cap or 0):
            fix = "No deletion can make room for that: an administrator can raise the cap"
        state = f"{user} has stored {used}, and {wanted} more would pass the cap of {cap}"
        return f"{state} (per_user, under [storage]). {fix}"

    async def _advise(self, user: str) -> str:
        """Bring the totals up to date, and say what the user might delete."""
        async with self._advising:
            began = time.monotonic()
            if not (advice := self._advice.get(user)) or advice.until < began:
                async with self._counting:
                    if self._fresh_until < began:
                        await self._count()
                text = await self._what_to_delete(user)
                advice = self._advice[user] = _Advice(text, _good_until(began))
            return advice.text

    async def _what_to_delete(self, user: str) -> str:
        ways = ["Free some with `runrig delete JOB`"]
        with contextlib.suppress(Refused, OSError):
            (total,), jobs = await self._reports.make([user])
            ended = [job for job in jobs if job.state in ("succeeded", "failed", "cancelled")]
            if largest := [f"{job.job} ({format_size(job.total)})" for job in ended[:NAMED]]:
                ways.append(f"the largest ended jobs are {', '.join(largest)}")
            if total.unused:
                spare = format_size(total.unused)
                ways.append(f"`runrig delete --unused` frees up to {spare} that no job uses")
        return "; ".join([*ways, "`runrig storage` lists it all"])

    async def _count_if_due(self) -> None:
        if time.monotonic() > self._count_at:
            async with self._counting:
                if time.monotonic() > self._count_at:
                    await self._count()

    async def _count(self) -> None:
        began, files, logs = time.monotonic(), self._files, self._store.logs
        await asyncio.to_thread(files.ledger.count)
        unfinished = await asyncio.to_thread(list, owned.unfinished(files))
        begun: dict[str, dict[str, int]] = defaultdict(dict)
        for each in unfinished:
            if owned.is_unfinished(files, each.owner, each.digest):
                begun[each.owner][each.digest] = each.size
        for owner, digest in self._sending:
            begun[owner][digest] = self._begun[owner].get(digest, 0)
        self._begun, counted = begun, self._new_logs.copy()
        sizes = await asyncio.to_thread(lambda: {job: logs.job_size(job) for job in logs.jobs()})
        lasts = COUNT_AGAIN
        with contextlib.suppress(Refused):  # Uploads must not wait for the orchestrator.
            found = await references.summaries(self._runtime, sizes)
            self._owners, lasts = {job.id: job.user for job in found.values()}, COUNT_EVERY
            self._logs, self._new_logs = Counter(), self._new_logs - counted
            for job, user in self._owners.items():
                self._logs[user] += sizes[job]
        self._count_at, self._fresh_until = time.monotonic() + lasts, _good_until(began)


def _good_until(began: float) -> float:
    now = time.monotonic()
    return now + max(LEAST_FRESH, 20 * (now - began))
