"""Gathers what the node's allocations use, and reports it. An untrusted node reports none."""

from collections import deque
from collections.abc import Mapping

from runrig_agent.core import gpu_use
from runrig_agent.core.held_allocation import HeldAllocation
from runrig_agent.core.messages import GpusSeen, UseRead
from runrig_shared import routing_keys
from runrig_shared.events.agent import GpuUse, Machine, Reading, UseReported
from runrig_shared.service.core import Effects, Now

GAP = 1.0  # Readings that come within this long share an event.
MOST_WAITING = 10_000  # The oldest are dropped while the orchestrator is away.


class UseReports:
    def __init__(self, node: str, held: Mapping[int, HeldAllocation]) -> None:
        self._node, self._held = node, held
        self._is_trusted = not routing_keys.is_untrusted(node)
        self._waiting = deque[tuple[float, Reading]](maxlen=MOST_WAITING)
        self._send_at = 0.0
        self._cards = gpu_use.IdleCards()
        self._idle: dict[str, float] = {}

    def follow(self, held: HeldAllocation, since: float = 0.0) -> None:
        if held.grant.gpus and self._is_trusted:
            held.gpu_log = gpu_use.GpuLog(since)

    def take_reading(self, read: UseRead, now: Now) -> None:
        if self._is_trusted and (held := self._held.get(read.allocation)):
            gpu = held.gpu_log.of_last(read.seconds, now.wall) if held.gpu_log else GpuUse()
            # A worker's setup runs under a position below zero.
            position = None if held.grant.spec.tasks.worker else read.position
            reading = Reading(held.id, position, read.seconds, read.cpu_time, read.peak_memory, gpu)
            self._waiting.append((read.at, reading))

    def take_look(self, seen: GpusSeen, now: Now) -> bool:
        """Return True if the idle cards have changed."""
        running = [h for h in self._held.values() if h.waiting_orders is None and not h.end]
        logs = {held.id: held.gpu_log for held in running if held.gpu_log}
        cards = {ident: self._held[ident].grant.gpus for ident in logs}
        for ident, look in gpu_use.looks(cards, seen.busy, seen.memory, now.wall):
            logs[ident].add(look)
        self._cards.look(cards, seen.busy, now.wall)
        return self._update_idle(now)

    def forget(self, allocation: int, now: Now) -> bool:
        """Return True if the idle cards have changed."""
        self._cards.forget(allocation)
        return self._update_idle(now)

    def with_idle_gpus(self, machine: Machine) -> Machine:
        if not self._idle:
            return machine
        gpus = (g.model_copy(update={"idle_since": self._idle.get(g.uuid)}) for g in machine.gpus)
        return machine.model_copy(update={"gpus": tuple(gpus)})

    def report(self, now: Now) -> Effects:
        if self._waiting and now.mono >= self._send_at:
            readings = [each._replace(age=max(0, now.mono - at)) for at, each in self._waiting]
            self._waiting.clear()
            self._send_at = now.mono + GAP
            yield UseReported(node=self._node, readings=tuple(readings))

    def wake_at(self) -> float | None:
        return self._send_at if self._waiting else None

    def _update_idle(self, now: Now) -> bool:
        before, self._idle = self._idle, self._cards.since(now.wall)
        return self._idle != before
