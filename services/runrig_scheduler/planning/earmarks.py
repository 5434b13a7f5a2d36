"""Finds where to keep room for a job: where it is coming free, can be cleared, or frees soonest."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from runrig_scheduler.nodes.view import NodeView
from runrig_scheduler.planning import availability
from runrig_scheduler.planning.backfill import EarmarkRules
from runrig_scheduler.planning.preemption_victims import MOVABLE, Victim, choose_victims
from runrig_scheduler.planning.steps import EarmarkChange
from runrig_scheduler.rules import filters, scores
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.orchestrator import Earmark
from runrig_shared.events.scheduler import WAITING, Forecast
from runrig_shared.scheduling.resources import NO_RESOURCES, Resources, total

COMING_FREE = 0


class Option(NamedTuple):
    """One place for one task. Options are ranked by their first four fields."""

    stage: int  # COMING_FREE, the strongest claim among its victims, or WAITING
    cost: float
    distance: int
    node: str
    room: Resources
    victims: Sequence[Victim] = ()
    wait: float | None = 0.0  # None if nothing is known of it
    awaited: Resources | None = None  # all that must come free first, if it has to wait


class EarmarkSearch:
    def __init__(
        self, entry: WindowEntry, rules: EarmarkRules, surplus: Counter[tuple[int, str]], now: float
    ) -> None:
        """The victims that are really taken are subtracted from `surplus`."""
        assert entry.permit
        self._entry, self._permit, self._rules, self._now = entry, entry.permit, rules, now
        self._surplus, self._trial_surplus = surplus, surplus.copy()

    def review(
        self, nodes: Mapping[str, NodeView], placed: int
    ) -> tuple[Forecast, list[EarmarkChange]]:
        """The job's best options, and the changes that move its earmarks to them."""
        entry, job = self._entry, self._entry.job
        options = list(self._best(nodes, self._permit.tasks - placed, self._permit.evicts - placed))
        costs = tuple((option.stage, option.cost) for option in options)
        if entry.needs.nodes:
            times = tuple(None if o.wait is None else self._now + o.wait for o in options)
            forecast = Forecast(job=job, options=costs, ready_at=times)
            if len(options) < entry.earmarks:  # Room for only some of the ranks is of no use.
                options = []
        else:
            forecast = Forecast(job=job, options=costs, start=self._start(nodes, options))
        by_node: dict[str, list[Option]] = {
            ident: []
            for ident, node in nodes.items()
            if node.earmarks and node.earmark_of(job).tasks
        }
        for option in options[: max(0, entry.earmarks - placed)]:
            by_node.setdefault(option.node, []).append(option)
        changes = [c for ident, own in by_node.items() if (c := self._change(nodes[ident], own))]
        # Earmarks shrink before others grow, so that the job stays within its permit.
        changes.sort(key=lambda c: c.earmark.tasks - nodes[c.node].earmark_of(job).tasks)
        return forecast, changes

    def _start(self, nodes: Mapping[str, NodeView], options: Sequence[Option]) -> float | None:
        if not options:
            return None
        if (awaited := options[0].awaited) is None:
            return 0.0
        node = nodes[options[0].node]
        return availability.wait_to_tell(node, awaited, self._entry.job, self._now)

    def _change(self, node: NodeView, options: list[Option]) -> EarmarkChange | None:
        job, evict, move = self._entry.job, list[int](), list[int]()
        for claim, _, held in (victim for option in options for victim in option.victims):
            self._surplus[held.job, node.pool] -= 1
            if not availability.is_brief(node, held, self._now):  # The earmark alone stops those.
                (move if claim == MOVABLE else evict).append(held.allocation)
        before, tasks, room = node.earmark_of(job), len(options), total(o.room for o in options)
        if (tasks, room.parts) == (before.tasks, before.room.parts) and not evict and not move:
            return None
        earmark = Earmark(job, room, tasks, clearing=before.clearing or bool(evict or move))
        return EarmarkChange(job, node.info.id, earmark, tuple(evict), tuple(move))

    def _best(self, nodes: Mapping[str, NodeView], tasks: int, evicts: int) -> Iterator[Option]:
        """Options for up to `tasks` tasks, best first. Only the first `evicts` may evict."""
        needs, job = self._entry.needs, self._entry.job
        views = {ident: node for ident, node in nodes.items() if not filters.refusal(node, needs)}
        chosen: dict[str, Earmark] = {}
        none = Earmark(job, NO_RESOURCES, tasks=0)
        heap = [o[:4] for node in views.values() if (o := self._next(node, none, evicts > 0))]
        heapq.heapify(heap)
        while heap and tasks > 0:
            *_, ident = rank = heapq.heappop(heap)
            node, before = views[ident], chosen.get(ident, none)
            option = self._next(node, before, evicts > 0)
            if option and option[:4] == rank:  # Otherwise its victims have been taken since.
                yield option
                tasks, evicts = tasks - 1, evicts - 1
                chosen[ident] = Earmark(job, before.room.plus(option.room), before.tasks + 1)
                self._trial_surplus.subtract((each.held.job, node.pool) for each in option.victims)
                evicted = {each.held.allocation for each in option.victims}
                node = views[ident] = node.with_earmark(node.earmark_of(job), evicted)
                # A task's ranks are each on a node of their own.
                option = None if needs.nodes else self._next(node, chosen[ident], evicts > 0)
            if option:
                heapq.heappush(heap, option[:4])

    def _next(self, node: NodeView, before: Earmark, owed: bool) -> Option | None:
        """The best option for one more task, on a node where `before` has been chosen already."""
        options = []
        for choice in node.choices(self._entry.needs):
            task = choice.room
            if choice.gpus:  # Take the GPUs that would each be free soonest.
                rooms = (task.with_parts([part]) for part in choice.parts)
                singly = (self._option(node, room, before, owed) for room in rooms)
                soonest = sorted(filter(None, singly), key=lambda each: each[:2])[: choice.gpus]
                if len(soonest) < choice.gpus:
                    continue
                task = choice.with_gpus(each.room.parts[0] for each in soonest)
            options.append(self._option(node, task, before, owed))
        return min(filter(None, options), key=lambda each: each[:2], default=None)

    def _option(
        self, node: NodeView, task: Resources, before: Earmark, owed: bool
    ) -> Option | None:
        entry, job, ident, now = self._entry, self._entry.job, node.info.id, self._now
        distance, need = scores.pool_distance(node, entry.needs), before.room.plus(task)
        if node.earmarks:
            others = total(earmark.room for earmark in self._rules.binding(node, job))
            need = need.plus(others.on_gpus({uuid for uuid, _, _ in need.parts}))
        if not node.info.capacity.holds(need):
            return None
        own = node.earmark_of(job)
        has_it = before.tasks < own.tasks  # whether this place is earmarked for it already
        if has_it and task.parts:
            has_it = not task.beyond(own.room.minus(before.room)).parts
        short = need.beyond(node.free.plus(total(h.room for h in node.holdings if h.leaving)))
        if not any(short):  # Room that it has earmarked is better, and cleared room better still.
            return Option(COMING_FREE, -float(sum((has_it, own.clearing))), distance, ident, task)
        if victims := choose_victims(node, short, task, entry, owed, self._trial_surplus, now):
            claim, cost = max(v.claim for v in victims), sum(v.work_lost for v in victims)
            return Option(claim, cost, distance, ident, task, victims)
        if not self._permit.waits:
            return None
        wait, _, known = availability.when_free(node, need, (job,), now)
        if math.isinf(wait):
            return None
        # Moving an earmark gives up the room that it has gathered, so it must gain much.
        cost = (wait - 1) / 2 if has_it else wait
        return Option(
            WAITING, cost, distance, ident, task, wait=wait if known else None, awaited=need
        )
