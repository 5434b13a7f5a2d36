"""Holds back a failure on a GPU until it is known whether the card is still there.

A task notices that its card has gone long before the next look would. If the orchestrator hears of
the card first, it requeues the task and charges it no failure.
"""

import asyncio
from collections.abc import Callable, Iterable

from runrig_agent.core.idle_exit import PROPAGATION_DELAY
from runrig_agent.core.messages import Journalled
from runrig_agent.hardware.machine_status import MachineStatus
from runrig_agent.system.threads import Background
from runrig_shared.job.grant import Grant


class GpuFailures:
    def __init__(
        self,
        status: MachineStatus,
        running: Callable[[], Iterable[Grant]],
        post: Callable[[Journalled], None],
        background: Background,
    ) -> None:
        self._status, self._running, self._post = status, running, post
        self._held_back: dict[int, list[Journalled]] = {}  # What follows waits too, in order.
        self._background = background

    def post(self, grant: Grant, news: Journalled) -> None:
        if news.allocation in self._held_back:
            self._held_back[news.allocation].append(news)
        elif grant.gpus and self._status.is_watching and _has_failure(grant, news):
            self._held_back[news.allocation] = [news]
            self._background.start(self._check(grant, news.allocation))
        else:
            self._post(news)

    async def _check(self, grant: Grant, allocation: int) -> None:
        try:
            await self._status.look(self._running())
            if self._status.has_lost_gpu_of(grant):
                await asyncio.sleep(PROPAGATION_DELAY)
        finally:
            for news in self._held_back.pop(allocation):
                self._post(news)


def _has_failure(grant: Grant, news: Journalled) -> bool:
    failures = ("exit", "signal", "start-failed") if grant.spec.tasks.worker else ("exit", "signal")
    return any(entry.outcome in failures for entry in news.entries)
