"""One pass down the window: filter, score, place, and earmark room for what must wait."""

import heapq
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from runrig_scheduler.nodes.app_versions import with_trials
from runrig_scheduler.nodes.view import NodeView
from runrig_scheduler.planning.backfill import EarmarkRules
from runrig_scheduler.planning.earmarks import EarmarkSearch
from runrig_scheduler.planning.steps import EarmarkChange, GangPlacement, Placement, Step, Wanted
from runrig_scheduler.rules import filters, scores
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.orchestrator import Holding
from runrig_shared.events.ranks import Site
from runrig_shared.events.scheduler import Candidate, Forecast
from runrig_shared.scheduling.device_choices import DeviceChoice
from runrig_shared.scheduling.resources import Resources

RankChooser = Callable[[WindowEntry, list[Candidate]], Sequence[Candidate] | None]


@dataclass
class Plan:
    """It works on its own copy of each node that it changes."""

    nodes: Mapping[str, NodeView]
    with_room: Mapping[str, NodeView]
    rules: EarmarkRules
    surplus: Counter[tuple[int, str]]  # allocations that may be evicted, by job and pool
    now: float
    cpus_only: Container[int] = ()  # jobs that a cap has lately refused a GPU
    choose_ranks: RankChooser = lambda entry, candidates: None

    def __post_init__(self) -> None:
        self.forecasts: list[Forecast] = []
        self._changed: dict[str, NodeView] = {}
        self._heaps: dict[Hashable, list[scores.Score]] = {}
        self._earmarked = {ident for ident, node in self.with_room.items() if node.earmarks}

    def apply(self, step: Step) -> Step:
        if isinstance(step, GangPlacement):
            for placement in step.own:
                self.apply(placement)
        elif step.node in self.nodes:
            node = self._view(step.node)
            if isinstance(step, Placement):
                node = node.with_holding(step.held)
            else:
                node = node.with_earmark(step.earmark, evicted=(*step.evict, *step.move))
            self._changed[step.node] = node
            if node.earmarks:
                self._earmarked.add(step.node)
        return step

    def steps(self, wanted: Sequence[Wanted], review: Container[int]) -> Iterator[Step]:
        """Place what each job is due, in order. Then give out what is left, a task to each in turn.

        `review` names the jobs whose earmarks are to be looked at again.
        """
        closed_pools: set[str] = set()  # The feeder must say who is next in these.
        extras = []
        for index, (entry, due, extra, proposed) in enumerate(wanted):
            if closed_pools and not closed_pools.isdisjoint(entry.needs.pools):
                continue
            if entry.needs.nodes:
                if not proposed:  # Each gang makes the other schedulers' candidates out of date.
                    yield from self._gang_steps(entry, due, entry.job in review)
                if extra > 0 and not (due or proposed):
                    extras.append((entry, 1))
                continue
            placed = 0
            while placed < due and (placement := self._place(entry)):
                placed += 1
                yield self.apply(placement)
            if entry.permit and entry.job in review:
                yield from map(self.apply, self._review_earmarks(entry, proposed + placed))
            later = islice(wanted, index + 1, None)
            if (not entry.count and self._has_gathered_room(entry)) or (
                placed == due and proposed + placed and _is_last_to_wait(entry, later)
            ):
                closed_pools.update(entry.needs.pools)
            if extra > 0:
                extras.append((entry, extra))
        yield from self._place_in_turn(extras)

    def _place_in_turn(self, extras: list[tuple[WindowEntry, int]]) -> Iterator[Step]:
        while extras:
            this_round, extras = extras, []
            for entry, extra in this_round:
                if step := self._place_gang(entry) if entry.needs.nodes else self._place(entry):
                    yield self.apply(step)
                    if extra > 1:
                        extras.append((entry, extra - 1))

    def _gang_steps(self, entry: WindowEntry, due: int, review: bool) -> Iterator[Step]:
        if due and (gang := self._place_gang(entry, hold=entry.fits and not entry.permit)):
            yield self.apply(gang)
        elif entry.permit and review:
            yield from map(self.apply, self._review_earmarks(entry, placed=0))

    def _place_gang(self, entry: WindowEntry, hold: bool = False) -> GangPlacement | None:
        """With `hold`, later jobs do not get the room while the planner has yet to choose."""
        placements, candidates = {}, []
        for node in map(self._view, self.with_room):
            if placement := self._place_on(node, entry):
                info, room = node.info, placement.held.room
                placements[info.id], is_own = placement, node.earmark_of(entry.job).tasks > 0
                score = scores.score(node, entry, room)[:-1]
                candidate = Candidate(
                    site=Site(info.id, info.name, room.millicpus, info.host.flops),
                    cost=(not is_own, bool(placement.terms.uses), *score),
                    proposal=placement.proposal(0, entry.needs.is_plain),
                )
                candidates.append(candidate)
        if chosen := self.choose_ranks(entry, candidates):
            own = tuple(placements[c.site.node] for c in chosen if c.site.node in placements)
            return GangPlacement(entry.job, tuple(each.proposal for each in chosen), own)
        if hold:
            for candidate in sorted(candidates, key=lambda each: each.cost)[: entry.needs.nodes]:
                self.apply(placements[candidate.site.node])
        return None

    def _has_gathered_room(self, entry: WindowEntry) -> bool:
        if entry.permit is None or entry.permit.evicts:
            return False
        own = ((node, node.earmark_of(entry.job)) for node in map(self._view, self._earmarked))
        return any(earmark.tasks and node.free.holds(earmark.room) for node, earmark in own)

    def _view(self, ident: str) -> NodeView:
        return self._changed.get(ident) or self.nodes[ident]

    def _place(self, entry: WindowEntry) -> Placement | None:
        """Try the job's own earmarked room, then the best node, then others' earmarked room."""
        earmarked = [self._view(ident) for ident in sorted(self._earmarked)]
        for node in earmarked if entry.permit else ():
            if node.earmark_of(entry.job).tasks and (placement := self._place_on(node, entry)):
                return placement
        if best := self._best_node(entry):
            return self._place_on(best, entry)
        return next(filter(None, (self._place_on(node, entry) for node in earmarked)), None)

    def _best_node(self, entry: WindowEntry) -> NodeView | None:
        """The best of the nodes with room that is earmarked for nobody."""
        key = (entry.needs, entry.files, entry.near, entry.job if entry.needs.app else 0)
        if (heap := self._heaps.get(key)) is None:
            heap = self._heaps[key] = self._score_nodes(entry)
        # Taking from the best node makes it a better fit, until it is full or only a slower
        # version fits there. So the other nodes need not be scored again.
        while heap:
            node = self._view(heap[0][-1])
            if (score := self._score(node, entry, node.unmarked)) is None:
                heapq.heappop(heap)
            elif score[scores.SLOWNESS] > heap[0][scores.SLOWNESS]:
                heapq.heapreplace(heap, score)
            else:
                return node
        return None

    def _score_nodes(self, entry: WindowEntry) -> list[scores.Score]:
        needs, is_plain, heap = entry.needs, entry.needs.is_plain, []
        for ident, node in (self.with_room if needs.millicpus else self.nodes).items():
            node = self._changed.get(ident, node)
            if is_plain:
                room = node.info.room_for(needs)
                if node.free.holds(room) and not filters.refusal(node, needs):
                    heap.append(scores.score(node, entry, room))
            else:
                score = self._score(node, entry, node.free)
                if score and not filters.refusal(node, needs):
                    heap.append(score)
        heapq.heapify(heap)
        return heap

    def _score(self, node: NodeView, entry: WindowEntry, free: Resources) -> scores.Score | None:
        if entry.needs.owed_by is not None and entry.job not in node.owed:
            return None
        for choice in self._choices(node, entry):
            if room := choice.fit_in(free):
                return scores.score(node, entry, room, choice.speed)
        return None

    def _choices(self, node: NodeView, entry: WindowEntry) -> Sequence[DeviceChoice]:
        choices = node.choices(entry.needs)
        if not entry.needs.app:
            return choices
        if entry.job in self.cpus_only:
            choices = tuple(choice for choice in choices if not choice.gpus) or choices
        return with_trials(choices, entry.seconds)

    def _place_on(self, node: NodeView, entry: WindowEntry) -> Placement | None:
        if filters.refusal(node, entry.needs):
            return None
        for choice in self._choices(node, entry):
            for room in self.rules.rooms_to_try(node, entry.job, choice):
                if terms := self.rules.terms(node, entry, room, self.now):
                    held = Holding(room, job=entry.job, began=self.now, seconds=entry.seconds)
                    held = held._replace(limit=entry.limit, uses=terms.uses, lent=terms.lent)
                    return Placement(entry.job, node.info.id, held, terms, choice.version)
        return None

    def _review_earmarks(self, entry: WindowEntry, placed: int) -> list[EarmarkChange]:
        search = EarmarkSearch(entry, self.rules, self.surplus, self.now)
        forecast, changes = search.review({i: self._view(i) for i in self.nodes}, placed)
        self.forecasts.append(forecast)
        return changes


def _is_last_to_wait(entry: WindowEntry, later: Iterable[Wanted]) -> bool:
    """Whether the job waited on an earmark, and no later job does in the same pools."""
    if not (entry.permit and entry.permit.waits):
        return False
    waiting = (each.entry for each in later if each.entry.permit and each.entry.permit.waits)
    return not any(each.needs.pools == entry.needs.pools for each in waiting)
