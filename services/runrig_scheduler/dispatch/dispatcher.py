"""Chooses work for untrusted nodes, node by node, and sends out work that is not CPU-intensive.

Nothing is earmarked or evicted on an untrusted node, which may be away for days. Room is made
there by sending no more.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runrig_scheduler.dispatch.assignments import Buffer, secret_draws
from runrig_scheduler.inventory import Inventory
from runrig_scheduler.nodes.view import NodeView
from runrig_scheduler.planning.steps import Wanted
from runrig_scheduler.rules import filters, scores
from runrig_scheduler.rules.untrusted_filters import constraints_met, usable_choices
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.orchestrator import Holding
from runrig_shared.events.scheduler import Assignment, Proposal
from runrig_shared.scheduling.device_choices import DeviceChoice
from runrig_shared.scheduling.resources import Resources

REFUSAL_BACKOFF = 1.0  # for one job on one node


class Dispatch(NamedTuple):
    node: str
    job: int
    room: Resources
    choice: DeviceChoice
    assignments: tuple[Assignment, ...]
    refills: Holding | None = None

    def proposal(self, ident: int, is_plain: bool) -> Proposal:
        fields = {"id": ident, "job": self.job, "node": self.node, "assignments": self.assignments}
        if held := self.refills:
            fields |= {"refills": held.allocation, "behind": held.queued or 0}
        else:
            fields |= {"room": None if is_plain else self.room, "choice": self.choice.version}
        return Proposal.model_validate(fields)


class Dispatcher:
    def __init__(self, nodes: Inventory, secret: bytes) -> None:
        self.task_sizes = (0.0, 0.0)  # the mean and deviation, over the whole window
        self._nodes, self._draws = nodes, secret_draws(secret)
        self._backoff_until: dict[tuple[str, int], float] = {}  # by node and job, soonest first
        self._unfilled: dict[str, None] = {}  # nodes with a buffer that got less than it asked for
        self._emptying_for: dict[str, int] = {}  # by node: the job that it is making room for
        # These are of the current pass, by job. `_waiting` counts the attempts that could be sent.
        self._entries: dict[int, WindowEntry] = {}
        self._due, self._extra, self._waiting = Counter[int](), Counter[int](), Counter[int]()

    def back_off(self, step: Dispatch, now: float) -> None:
        self._backoff_until.pop((step.node, step.job), None)
        self._backoff_until[step.node, step.job] = now + REFUSAL_BACKOFF

    def wake_at(self) -> float | None:
        return next(iter(self._backoff_until.values()), None)

    def end_backoffs(self, now: float) -> bool:
        over = [key for key, until in self._backoff_until.items() if until <= now]
        for node, job in over:
            del self._backoff_until[node, job]
            self._nodes.mark_changed(node)
        return bool(over)

    def steps(self, wanted: Sequence[Wanted], pending: Sequence[Dispatch]) -> Iterator[Dispatch]:
        """A node that waits for a verdict is passed over: the verdict will bring it up again."""
        nodes, busy = self._nodes, {step.node for step in pending}
        changed, nodes.changed = nodes.changed, {}
        self._entries = {each.entry.job: each.entry for each in wanted}
        self._due = Counter({each.entry.job: each.due for each in wanted})
        self._extra = Counter({each.entry.job: max(0, each.extra) for each in wanted})
        self._waiting = Counter({each.entry.job: each.entry.waiting for each in wanted})
        for step in pending:
            self._waiting[step.job] -= len(step.assignments)
        self._emptying_for = {n: j for n, j in self._emptying_for.items() if self._is_kept(n, j)}

        for entry in (each for each in self._entries.values() if each.needs.non_cpu_intensive):
            for step in self._one_on_each_node(entry, busy):
                busy.add(step.node)
                yield step
        filled: dict[str, NodeView] = {}
        # The fastest choose first, while there is most to choose from.
        with_room = nodes.untrusted_with_room.values() if self._has_work() else ()
        for node in sorted(with_room, key=_slowness):
            while node.info.id not in busy and (found := self._place(node)):
                node = node.with_holding(Holding(found.room, job=found.job))
                node = filled[node.info.id] = _charged(node, found.assignments)
                yield found
            if not self._has_work():
                break
        self._unfilled |= changed
        for ident in list(self._unfilled) if any(n > 0 for n in self._waiting.values()) else ():
            if ident not in busy:
                del self._unfilled[ident]
                if view := filled.get(ident) or nodes.views.get(ident):
                    yield from self._refill(view)

    def _has_work(self) -> bool:
        offered = (e for job, e in self._entries.items() if self._due[job] or self._extra[job])
        return any(self._waiting[e.job] > 0 and not e.needs.non_cpu_intensive for e in offered)

    def _is_kept(self, ident: str, job: int) -> bool:
        """Once the node is empty, the feeder may give its room to a job that comes earlier."""
        node, entry = self._nodes.views.get(ident), self._entries.get(job)
        if not (node and entry and entry.due) or filters.refusal(node, entry.needs):
            return False
        return bool(node.holdings or entry.count)

    def _accepts(self, node: NodeView, entry: WindowEntry) -> bool:
        backing_off = (node.info.id, entry.job) in self._backoff_until
        return not backing_off and not filters.refusal(node, entry.needs)

    def _one_on_each_node(self, entry: WindowEntry, busy: set[str]) -> Iterator[Dispatch]:
        """Each node runs one task of an app that is not CPU-intensive, however full it is."""
        for ident, node in self._nodes.views.items():
            if self._due[entry.job] <= 0:
                return
            has_one = any(held.beside == entry.needs.app for held in node.non_cpu_intensive)
            if not has_one and ident not in busy and self._accepts(node, entry):
                choice = next(usable_choices(node, entry.needs))
                assignments = self._assign(node, entry, choice) if node.info.volunteer else ()
                if assignments or not node.info.volunteer:
                    self._due[entry.job] -= 1
                    yield Dispatch(ident, entry.job, choice.room, choice, assignments)

    def _place(self, node: NodeView) -> Dispatch | None:
        """Start an allocation: for a job that is due room, or else for one that could use it."""
        ident, matching = node.info.id, self._nodes.config.untrusted.size_matching
        fleet = self._nodes.speeds.fleet if matching else None
        for counts in (self._due, self._extra):
            offered = [
                entry
                for job, entry in self._entries.items()
                if counts[job] > 0 and self._waiting[job] > 0
                if not entry.needs.non_cpu_intensive and self._emptying_for.get(ident, job) == job
            ]
            offered.sort(key=lambda entry: scores.suitability(node, entry, fleet, self.task_sizes))
            for entry in (each for each in offered if self._accepts(node, each)):
                if counts is self._extra and self._empties_for_another(node, entry.job):
                    continue
                for choice in usable_choices(node, entry.needs):
                    room = choice.fit_in(node.free)
                    if room and (assignments := self._assign(node, entry, choice)):
                        counts[entry.job] -= 1
                        self._emptying_for.pop(ident, None)
                        return Dispatch(ident, entry.job, room, choice, assignments)
        return None

    def _refill(self, node: NodeView) -> Iterator[Dispatch]:
        ident = node.info.id
        for held in (*node.holdings, *node.non_cpu_intensive) if node.info.state == "up" else ():
            if held.queued is None:
                continue
            if (entry := self._entries.get(held.job)) is None or self._waiting[held.job] <= 0:
                self._unfilled[ident] = None
                continue
            room, choices = node.free.plus(held.room), node.choices(entry.needs)
            best = next((each for each in choices if held.beside or each.fit_in(room)), None)
            if best is None or best.version_id != held.version:  # Let it empty, and choose anew.
                continue
            if not Buffer(node, entry, best, held.queued).vacancies:
                continue
            if not self._may_refill(node, entry, best, held):
                self._unfilled[ident] = None
            elif assignments := self._assign(node, entry, best, held.queued):
                node = _charged(node, assignments)
                yield Dispatch(ident, held.job, held.room, best, assignments, refills=held)

    def _may_refill(
        self, node: NodeView, entry: WindowEntry, choice: DeviceChoice, held: Holding
    ) -> bool:
        if not self._accepts(node, entry):
            return False
        if not held.beside and self._empties_for_another(node, held.job):
            return False
        # A straggler's task goes only where it would start at once.
        constraints = constraints_met(node, entry.needs, choice)
        return any(each.wants != "fast" or not held.queued for each in constraints)

    def _empties_for_another(self, node: NodeView, job: int) -> bool:
        """A job that is due room and has found none has as many nodes emptied as it lacks."""
        ident = node.info.id
        if ident not in self._emptying_for and len(self._entries) > 1:
            emptying = Counter(self._emptying_for.values())
            for other, entry in self._entries.items():
                lacks = entry.due - (entry.count - self._due[other]) - emptying[other]
                if other != job and lacks > 0 and self._accepts(node, entry):
                    self._emptying_for[ident] = other
                    break
        return self._emptying_for.get(ident, job) != job

    def _assign(
        self, node: NodeView, entry: WindowEntry, choice: DeviceChoice, queued: int = 0
    ) -> tuple[Assignment, ...]:
        waiting, quota = self._waiting[entry.job], node.quota_left
        limit = waiting if quota is None else min(waiting, quota)
        retry_fraction = self._nodes.config.untrusted.retry_deadline
        found = Buffer(node, entry, choice, queued).assign(limit, retry_fraction, self._draws)
        self._waiting[entry.job] -= len(found)
        return tuple(found)


def _slowness(node: NodeView) -> float:
    assert node.info.volunteer
    return -node.info.host.flops * node.info.volunteer.wishes.availability


def _charged(node: NodeView, assignments: Sequence[Assignment]) -> NodeView:
    return node._replace(sent_today=node.sent_today + len(assignments))
