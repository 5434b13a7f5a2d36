"""Keeps what `--notify` has to tell until the gateway has told it."""

import heapq
from typing import Literal

from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.batch import NotificationKey
from runrig_shared.events.gateway import NotificationSent
from runrig_shared.events.orchestrator import NotificationWanted
from runrig_shared.service.core import Effects

SEND_AGAIN = 60.0
AT_ONCE = 20  # Then it pauses for a second, so that the gateway holds few.


class Notifications:
    def __init__(self, stored: list[NotificationWanted]) -> None:
        self._unsent = {_key(each): each for each in stored}
        self._due = sorted((0.0, key) for key in self._unsent)
        self._paused_until = 0.0

    def collect(self, state: ClusterState) -> None:
        for job in state.batch.events.started:
            if "start" in job.spec.policy.notify_on:
                self._add(state, job, "start")
        for job in (state.jobs[each.id] for each in state.batch.events.ended):
            wanted = job.spec.policy.notify_on or ("end",)
            if "end" in wanted or ("failure" in wanted and job.state != "succeeded"):
                self._add(state, job, "end")

    def _add(self, state: ClusterState, job: Job, occasion: Literal["start", "end"]) -> None:
        for destination in job.spec.policy.notify:
            new = NotificationWanted(job=job.summary(), occasion=occasion, destination=destination)
            key = _key(new)
            self._unsent[key] = state.batch.writes.notifications[key] = new
            heapq.heappush(self._due, (state.now.mono, key))

    def confirm(self, state: ClusterState, sent: NotificationSent) -> None:
        if self._unsent.pop(key := (sent.job, sent.occasion, sent.destination), None):
            state.batch.writes.notifications[key] = None

    def wake_at(self) -> float | None:
        return max(self._due[0][0], self._paused_until) if self._unsent else None

    def send(self, mono: float) -> Effects:
        count = 0
        while self._due and max(self._due[0][0], self._paused_until) <= mono:
            _, key = heapq.heappop(self._due)
            if wanted := self._unsent.get(key):
                yield wanted
                heapq.heappush(self._due, (mono + SEND_AGAIN, key))
                if (count := count + 1) == AT_ONCE:
                    self._paused_until = mono + 1


def _key(wanted: NotificationWanted) -> NotificationKey:
    return wanted.job.id, wanted.occasion, wanted.destination
