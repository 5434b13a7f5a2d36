"""Backfill: whether a task may start on a node that has earmarks, and on what terms."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from runrig_scheduler.nodes.view import NodeView
from runrig_scheduler.planning import availability
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.orchestrator import Earmark
from runrig_shared.limits import UNKNOWN_LENGTH
from runrig_shared.scheduling.device_choices import DeviceChoice
from runrig_shared.scheduling.resources import Resources, total

MIN_LOAN = 60.0  # Room that will be wanted sooner than this is not worth an eviction.
OVERDUE_MARGIN = 4  # on a job's own run times, once the earmark's holder is overdue
SLACK = 1e-3  # Times that were equal differ after a trip through the clocks.
FOR_EVER = 1e9  # A lease must be finite.


class Terms(NamedTuple):
    uses: tuple[int, ...] = ()  # the jobs whose earmarked room it may take
    lease: float = 0.0  # for how long it may start tasks there
    lent: bool = False  # whether it may then be evicted


class EarmarkRules:
    """An earmark binds the jobs that come after its holder in the window."""

    def __init__(self, window: Mapping[int, WindowEntry], backfill: bool) -> None:
        self._window, self._backfill = window, backfill
        self._places = {job: place for place, job in enumerate(window)}

    def binding(self, node: NodeView, job: int) -> list[Earmark]:
        """The earmarks that a job must respect. Cleared room binds earlier jobs too."""
        place, has_cleared = self._places[job], node.earmark_of(job).clearing
        found, needs = [], self._window[job].needs
        for earmark in node.earmarks:
            if needs.millicpus and earmark.waits_for_a_slice(node.info.capacity, node.info.slices):
                continue
            holder = self._window.get(earmark.job)
            earlier = bool(holder and holder.permit) and self._places[earmark.job] < place
            # Two gangs that had each cleared a node would wait for each other for ever.
            clearing = earmark.clearing and not (holder and holder.needs.nodes and needs.nodes)
            if earmark.job != job and (earlier or (clearing and not has_cleared)):
                found.append(earmark)
        return found

    def rooms_to_try(self, node: NodeView, job: int, choice: DeviceChoice) -> Iterator[Resources]:
        """Prefer GPUs earmarked for the job or for nobody, then a later job's, then any."""
        frees = [node.free]
        if choice.gpus and node.earmarks:
            unbound = node.free.minus(total(each.room for each in self.binding(node, job)))
            own = node.earmark_of(job).room
            ready = node.free.with_parts(own.minus(own.beyond(node.free)).parts)
            frees = [ready, node.unmarked.plus(own), unbound, node.free]
        return filter(None, map(choice.fit_in, frees))

    def terms(
        self, node: NodeView, entry: WindowEntry, room: Resources, now: float
    ) -> Terms | None:
        """The terms on which a task may start in this room, or None if it may not."""
        if not node.free.holds(room):
            return None
        if not node.earmarks:
            return Terms()
        binding = self.binding(node, entry.job)
        uses = tuple(earmark.job for earmark in node.earmarks if earmark.job != entry.job)
        kept = total(earmark.room for earmark in binding)
        if node.free.minus(kept).holds(room):
            return Terms(uses)
        if not self._backfill or any(earmark.clearing for earmark in binding):
            return None
        groups, lease, lent = [binding], FOR_EVER, False
        if len(binding) > 1 and kept.parts:  # One's long wait for a GPU must not delay the others.
            groups += [[earmark] for earmark in binding]
        for group in groups:
            wait, spare, seconds = self._gap(group, node, entry, now)
            if not (spare.holds(room) or seconds <= wait + SLACK):
                if not (entry.evictable and wait > MIN_LOAN):
                    return None
                lent = True
            lease = min(lease, wait)
        return Terms(uses, lease, lent)

    def _gap(
        self, earmarks: list[Earmark], node: NodeView, entry: WindowEntry, now: float
    ) -> tuple[float, Resources, float]:
        """How soon the holders can start, what is spare then, and the task's assumed length."""
        jobs, kept = [each.job for each in earmarks], total(each.room for each in earmarks)
        wait, spare, known = availability.when_free(node, kept, jobs, now, to_limit=True)
        holders = [self._window[job] for job in jobs]
        # A rank's room is not wanted before that of all the other ranks is free.
        if (last := min(holder.starts_at for holder in holders) - now) > wait:
            wait, known = last, True
        # A guess at the task's length is not set against an overdue job, nor against a guess.
        sure = math.inf if entry.sure_seconds is None else entry.sure_seconds
        if any(holder.permit and holder.permit.overdue for holder in holders):
            return wait, spare, min(OVERDUE_MARGIN * sure, entry.limit or math.inf)
        if known:
            return wait, spare, math.inf if entry.seconds is None else entry.seconds
        return wait, spare, UNKNOWN_LENGTH if math.isinf(sure) else sure
