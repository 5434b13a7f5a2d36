"""Where to keep room for a job: where it is coming free, can be cleared, or frees soonest."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from runrig_scheduler import filters, outlook, scores, victims
from runrig_scheduler.backfill import Precedence
from runrig_scheduler.victims import Victim
from runrig_scheduler.view import NodeView
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.scheduler import WAITING, Forecast
from runrig_shared.room import total

COMING_FREE = 0


class Option(NamedTuple):
    """Room for one task."""

    stage: int  # COMING_FREE, the strongest claim among its victims, or WAITING
    cost: float
    distance: int
    node: str
    victims: Sequence[Victim] = ()
    wait: float | None = 0.0  # None if there is no ground to say


class Search:
    def __init__(
        self,
        entry: WindowEntry,
        precedence: Precedence,
        surplus: Counter[tuple[int, str]],
        now: float,
    ) -> None:
        assert entry.permit
        self._entry, self._permit = entry, entry.permit
        self._precedence, self._surplus, self._now = precedence, surplus.copy(), now

    def best(self, nodes: Iterable[NodeView], tasks: int, evicts: int) -> Iterator[Option]:
        """For up to `tasks` tasks, best first. Work is evicted for the first `evicts` only."""
        needs = self._entry.needs
        views = {node.info.id: node for node in nodes if not filters.refusal(node, needs)}
        taken: Counter[str] = Counter()
        line = [o[:4] for node in views.values() if (o := self._next(node, 0, evicts > 0))]
        heapq.heapify(line)
        while line and tasks > 0:
            rank = heapq.heappop(line)
            node, ident = views[rank[3]], rank[3]
            if (option := self._next(node, taken[ident], evicts > 0)) is None:
                continue
            if option[:4] == rank:  # or else its victims have been spoken for since
                yield option
                tasks, evicts, taken[ident] = tasks - 1, evicts - 1, taken[ident] + 1
                self._surplus.subtract((each.held.job, node.pool) for each in option.victims)
                evicted = {each.held.allocation for each in option.victims}
                views[ident] = node.with_earmark(node.earmark_of(self._entry.job), evicted)
                option = self._next(views[ident], taken[ident], evicts > 0)
            if option:
                heapq.heappush(line, option[:4])

    def _next(self, node: NodeView, before: int, owed: bool) -> Option | None:
        """The option for one more task on a node that already has `before` of them."""
        job, needs, capacity = self._entry.job, self._entry.needs, node.info.capacity
        task, ident, distance = needs.room_on(capacity), node.info.id, scores.distance(node, needs)
        others = self._precedence.binding(node, job) if node.earmarks else ()
        need = total(earmark.room for earmark in others).plus(task, before + 1)
        if not capacity.holds(need):
            return None
        own = node.earmark_of(job)
        has_it = before < own.tasks
        short = need.minus(node.free).minus(total(h.room for h in node.holdings if h.leaving))
        if max(short) <= 0:
            return Option(COMING_FREE, -float(has_it) - own.clearing, distance, ident)
        if chosen := victims.choose(node, short, task, self._entry, owed, self._surplus, self._now):
            cost = sum(each.investment for each in chosen)
            return Option(max(each.claim for each in chosen), cost, distance, ident, chosen)
        if not self._permit.waits:
            return None
        wait, _, known = outlook.when_free(node, need, (job,), self._now)
        if math.isinf(wait):
            return None
        # Moving an earmark gives up the room that it has gathered, so it must gain much.
        cost = (wait - 1) / 2 if has_it else wait
        return Option(WAITING, cost, distance, ident, wait=wait if known else None)


def forecast(job: int, options: Sequence[Option]) -> Forecast:
    ranks = tuple((option.stage, option.cost) for option in options)
    return Forecast(job=job, options=ranks, start=options[0].wait if options else None)
