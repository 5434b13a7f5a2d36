"""Builds the window: a bounded, ordered list of what should start next."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from runrig_feeder.fairshare.claim import Claim, Shape
from runrig_feeder.fairshare.claims import LOOK_AHEAD, Claims
from runrig_feeder.queue.ordering import among
from runrig_feeder.queue.permits import Permits
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.orchestrator import Demand
from runrig_shared.scheduling.caps import CapUsage

# Jobs with no room now have places of their own, so that they cannot crowd out jobs that would fit.
FITTING_PER_BLOCKED = 8
MAX_NON_CPU_INTENSIVE = 64


class Window:
    def __init__(self) -> None:
        self.is_refilling = False  # whether more would have entered, but for the refill size
        self._listed: set[int] = set()
        self._entries: dict[int, tuple[object, WindowEntry]] = {}  # each with what it was made of
        self._gang_starts: dict[tuple[int, int], float] = {}  # by job, and its `placed`

    def build(self, claims: Claims, permits: Permits) -> list[WindowEntry]:
        if not permits.order:
            self.is_refilling, self._listed, self._entries = False, set(), {}
            self._gang_starts = {}
            return list(self._needing_no_room(claims))
        queue, given = claims.config.queue, permits.given
        contested = _has_rivals(permits.order)
        chosen = among(permits.order, _choose(permits, contested, queue.window), claims)
        entering = [c for c in chosen if c.job not in self._listed and c.job not in given]
        if deferred := set(entering[queue.refill :]):
            chosen = [claim for claim in chosen if claim not in deferred]
        self.is_refilling, self._listed = bool(deferred), {claim.job for claim in chosen}
        self._update_gang_starts([claim for claim in chosen if claim.job in given], claims)

        caps, counts = CapUsage(), []
        caps.held = dict(claims.cap_usage.held)
        for claim in chosen:  # What is due draws on the caps before anyone's extra does.
            permit = given.get(claim.job)
            tasks = claim.due or (1 if permit or claim.job in permits.leaders else 0)
            counts.append(_within_caps(claim, tasks, caps, waits=bool(permit and permit.waits)))
        before, self._entries = self._entries, {}
        for claim, count in zip(chosen, counts, strict=True):
            job, demand, permit = claim.job, claim.demand, given.get(claim.job)
            extra = _within_caps(claim, claim.unmet - count, caps, waits=False)
            if contested and permit and not (claim.due or claim.shape.free):
                count = extra = 0  # It keeps its earmark, and is reconsidered when room comes.
            job_class, gang = claim.shape.job_class, self._gang_fields(claim)
            inputs = count, extra, gang, claim.due, claim.seconds, permit, demand, job_class
            if job in before and before[job][0] == inputs:  # An entry is costly to make.
                self._entries[job] = before[job]
            elif count or extra or permit or demand.waiting:
                is_measured = demand.task_seconds is not None
                entry = WindowEntry(
                    job=job,
                    needs=demand.needs,
                    count=count,
                    extra=extra,
                    placed=demand.placed,
                    seconds=claim.seconds,
                    sure_seconds=claim.seconds if is_measured else demand.time_limit,
                    limit=demand.time_limit,
                    priority=job_class.priority,
                    evictable=job_class.preempt,
                    permit=permit,
                    earmarks=permit.tasks if permit else 0,
                    files=demand.files,
                    near=demand.near,
                    **_buffer_fields(demand, claim.due),
                    **gang,
                )
                self._entries[job] = (inputs, entry)
        return [*(entry for _, entry in self._entries.values()), *self._needing_no_room(claims)]

    def _update_gang_starts(self, permitted: list[Claim], claims: Claims) -> None:
        """A start is never put off, or each late task would let in more backfill, for ever."""
        before, self._gang_starts = self._gang_starts, {}
        for claim in permitted:
            if ranks := claim.demand.needs.nodes:
                key = (claim.job, claim.demand.placed)
                starts = (before.get(key), claims.reports.gang_start(claim.job, ranks))
                self._gang_starts[key] = min(filter(None, starts), default=0.0)

    def _gang_fields(self, claim: Claim) -> dict[str, Any]:
        if not (demand := claim.demand).needs.nodes:
            return {}
        starts_at = self._gang_starts.get((demand.job, demand.placed), 0.0)
        return {"fits": claim.shape.unmarked > 0, "starts_at": starts_at, "model": demand.model}

    def _needing_no_room(self, claims: Claims) -> Iterator[WindowEntry]:
        """Jobs that only refill the buffers that they have, or that run beside other tasks."""
        refills = [
            c.demand for c in claims.holding if c.demand.waiting and c.job not in self._entries
        ]
        for demand in (*refills, *claims.non_cpu_intensive[:MAX_NON_CPU_INTENSIVE]):
            yield WindowEntry(
                job=demand.job,
                needs=demand.needs,
                count=demand.wanted - demand.held if demand.needs.non_cpu_intensive else 0,
                placed=demand.placed,
                **_buffer_fields(demand, due=0),
            )


def task_sizes(entries: Sequence[WindowEntry]) -> tuple[float, float]:
    """The mean and deviation of the operations in a task, where those are known."""
    known = [each.flops for each in entries if each.flops and not each.needs.non_cpu_intensive]
    mean = sum(known) / len(known) if known else 0.0
    return mean, math.sqrt(sum((each - mean) ** 2 for each in known) / max(1, len(known)))


def _buffer_fields(demand: Demand, due: int) -> dict[str, Any]:
    fields = {"waiting": demand.waiting, "held": demand.held, "due": due, "flops": demand.flops}
    return fields if demand.needs.reach else {}


def _has_rivals(order: list[Claim]) -> bool:
    kinds = ((c.shape.leaf, c.shape.job_class.name, c.shape.size) for c in order)
    first = next(kinds, None)
    return any(kind != first for kind in kinds)


def _choose(permits: Permits, contested: bool, size: int) -> set[int]:
    """Give out the window's places, first to jobs that are due room.

    A job that neither fits nor is due is listed only if it has no rival. Who should have the next
    room that comes free depends on whose it was, and a lone scheduler would not wait to be told.
    """
    listed: defaultdict[Shape, int]
    listed, chosen = defaultdict(int), set(permits.given)
    places = {"fitting": size, "blocked": math.ceil(size / FITTING_PER_BLOCKED)}

    def consider(claim: Claim) -> None:
        shape = claim.shape
        kind = "fitting" if listed[shape] < shape.free else "blocked"
        if claim.headroom and places[kind] and listed[shape] < shape.free + LOOK_AHEAD:
            places[kind] -= 1
            listed[shape] += 1
            chosen.add(claim.job)

    later = []
    for claim in permits.order:
        if claim.shape.free or (places["blocked"] and (claim.due or not contested)):
            if claim.due or claim.job in permits.leaders:
                consider(claim)
            else:
                later.append(claim)
    for claim in later:
        consider(claim)
    return chosen


def _within_caps(claim: Claim, tasks: int, caps: CapUsage, waits: bool) -> int:
    """Cut `tasks` to the job's caps, and charge those that can start now or that hold earmarks."""
    shape = claim.shape
    for allowance in shape.allowances:
        tasks = min(tasks, caps.headroom(allowance, shape.size))
    for allowance in shape.allowances:
        charged = tasks if waits else min(tasks, shape.free if claim.owed else shape.unmarked)
        caps.add_in(allowance.scope, shape.size.times(charged), charged)
    return tasks
