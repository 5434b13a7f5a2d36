"""Keeps up every job's claim, and the budgets that bound what it can be granted."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse
from typing import TypeVar

from runrig_feeder.fairshare.budget import Budget
from runrig_feeder.fairshare.claim import Claim, EarmarkGroup, Shape
from runrig_feeder.inputs.demand import Demands, JobGroup
from runrig_feeder.inputs.schedulers import Reports
from runrig_shared.config import Config
from runrig_shared.config.share_tree import Path
from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.scheduler import FitReport
from runrig_shared.events.values import Needs
from runrig_shared.scheduling.caps import NO_LIMIT, UNLIMITED, CapUsage, allowances
from runrig_shared.scheduling.resources import NO_RESOURCES, Resources

K = TypeVar("K")

LOOK_AHEAD = 4  # So many more like jobs than fit are considered, for the next room that frees.
UNIT_STEP = 2.0**-50  # Sums of its multiples are exact, in whatever order they are added up.


@dataclass(slots=True)
class Changes:
    shapes: dict[Shape, None] = field(default_factory=dict)  # those that are gone included
    claims: dict[Claim, None] = field(default_factory=dict)  # new, or to be predicted anew
    gone: list[Claim] = field(default_factory=list)


class Claims:
    """The claims of the jobs at the front of each group. Those further back could get nothing.

    They can be kept up for as long as the configuration and the pools' room stay the same.
    """

    def __init__(self, config: Config, reports: Reports, groups: Iterable[JobGroup] = ()) -> None:
        """An `update` must then make the claims of the `groups`."""
        self.config, self.reports = config, reports
        self.by_job: dict[int, Claim] = {}
        self.shapes: dict[JobGroup, Shape] = {}  # in the order in which the groups began
        self.by_leaf: dict[Path | None, dict[Shape, None]] = {}
        self.holding: list[Claim] = []
        self.waiting: list[Claim] = []  # in any order
        self.waiting_sizes: dict[Resources, int] = {}
        self.capped: list[Claim] = []
        self.budgets: dict[Hashable, Budget] = {}
        self.cap_usage = CapUsage()
        self.held: dict[str, Resources] = {}  # by pool
        self.evictable: dict[str, int] = {}  # by pool: the worst priority of such work there
        self.non_cpu_intensive: list[Demand] = []  # They take no room, so they have no claim.
        self.any_spills = False  # whether any job may use several pools
        self.priorities: dict[int, int] = {}  # These two count the shapes that have each.
        self.earmark_groups: dict[EarmarkGroup, int] = {}
        self._by_needs: dict[Needs, dict[Shape, None]] = {}
        self._by_cap: dict[Budget, dict[Shape, None]] = {}
        self._pinned_caps: set[Budget] = set()  # Their room has changed in this update.
        self._capped: dict[Shape, int] = {}
        self._evictable: dict[tuple[str, int], int] = {}  # holdings, by pool and priority
        self._roomless: dict[JobGroup, None] = {}
        self._pool_budgets: dict[tuple[str, bool], tuple[Budget, ...]] = {}
        self._slices = _driver_slices(groups)

    @property
    def all(self) -> list[Claim]:
        return [claim for shape in self.shapes.values() for claim in shape.claims]

    def can_update(
        self, config: Config, reports: Reports, demands: Demands, changed: Iterable[JobGroup]
    ) -> bool:
        """Whether what all shapes are worked out from has stayed the same."""
        if config is not self.config or not reports.continues(self.reports):
            return False
        if all(group.key.needs.millicpus for group in changed):
            return True
        return _driver_slices(demands.groups.values()) == self._slices

    def update(
        self,
        reports: Reports,
        groups: Iterable[JobGroup],
        reported: Iterable[Needs],
        users: Collection[str],
    ) -> Changes:
        """Take in the groups and reports that have changed, and the users whose run times have."""
        self.reports, changes = reports, Changes()
        stale = dict.fromkeys(groups, False)  # Each with whether its shape must be made anew.
        for needs in reported:
            report = reports.fit(needs)
            for shape in self._by_needs.get(needs, ()):
                if _has_same_shape(shape, report):
                    shape.set_report(report)
                else:
                    stale[shape.group] = True
        for group, reshape in stale.items():
            if not group.key.needs.non_cpu_intensive:
                self._update_group(group, reshape, changes)
            elif group.holding or group.waiting:
                self._roomless[group] = None
            else:
                self._roomless.pop(group, None)
        if changes.shapes:
            self._update_lists(changes)
        for needs, shapes in self._by_needs.items() if users else ():
            if needs.user in users:
                changes.shapes.update(shapes)
                changes.claims.update({claim: None for each in shapes for claim in each.claims})
        if self._roomless or self.non_cpu_intensive:
            self._list_roomless()
        return changes

    def driver_memory(self, pools: tuple[str, ...]) -> int:
        return sum(memory for pool, memory in self._slices.items() if pool in pools)

    def _update_lists(self, changes: Changes) -> None:
        while self._pinned_caps:
            changes.shapes.update(self._by_cap.get(self._pinned_caps.pop(), {}))
        self.holding = [claim for shape in self.shapes.values() for claim in shape.holding]
        if self._capped or self.capped:
            self.capped = [claim for shape in self._capped for claim in shape.claims]
        if gone := {claim for claim in changes.gone if claim.unmet > 0}:
            self.waiting = list(filterfalse(gone.__contains__, self.waiting))
        self.waiting += [claim for claim in changes.claims if claim.unmet > 0]
        self.evictable = dict(sorted(self._evictable)) if self._evictable else {}
        self.any_spills = any(len(pools) > 1 for pools, _ in self.earmark_groups)

    def _list_roomless(self) -> None:
        self.non_cpu_intensive = []
        for group in self._roomless:
            report = self.reports.fit(group.key.needs)
            front = group.front(LOOK_AHEAD) if report and report.possible else ()
            self.non_cpu_intensive += (d for d in front if d.wanted > d.held or d.waiting)
        self.non_cpu_intensive.sort(key=lambda demand: (-demand.priority, demand.job))

    def _update_group(self, group: JobGroup, reshape: bool, changes: Changes) -> None:
        old = shape = self.shapes.get(group)
        before = {claim.job: claim for claim in old.claims} if old else {}
        if not (group.holding or group.waiting):
            shape = None
        elif reshape or not old:
            shape = self.shapes[group] = self._shape(group)
            self._index(shape, 1)
        if shape:
            changes.shapes[shape], shape.claims = None, []
            for demand in group.front(shape.possible + LOOK_AHEAD):
                claim = before.get(demand.job)
                if claim and claim.demand is demand and shape is old:
                    del before[demand.job]
                else:
                    claim = self.by_job[demand.job] = _claim(demand, shape)
                    changes.claims[claim] = None
                    self._count(claim, 1)
                shape.claims.append(claim)
            shape.holding = shape.claims[: len(group.holding)]
        for job, claim in before.items():
            claim.is_current = False
            changes.gone.append(claim)
            self._count(claim, -1)
            if self.by_job.get(job) is claim:
                del self.by_job[job]
        if old and shape is not old:
            changes.shapes[old], old.claims, old.holding = None, [], []
            self._index(old, -1)
            if not shape:
                del self.shapes[group]

    def _count(self, claim: Claim, sign: int) -> None:
        """Add a claim to the totals, or take it out."""
        demand, shape, job_class = claim.demand, claim.shape, claim.shape.job_class
        if claim.unmet > 0:
            tally(self.waiting_sizes, shape.size, sign)
        for pool, tasks, room in demand.staying if demand.held else ():
            tasks, room, pinned = sign * tasks, room.times(sign), _is_pinned(claim)
            self.held[pool] = self.held.get(pool, NO_RESOURCES).plus(room)
            if shape.allowances:
                self.cap_usage.add(job_class, demand.needs.user, room, tasks)
            if job_class.preempt:
                tally(self._evictable, (pool, job_class.priority), sign)
            if pool in shape.pools:
                budgets = shape.cap_budgets if pinned else ()
            else:  # The node is draining, reserved, or no longer in the job's pools.
                budgets = shape.cap_budgets[: len(shape.allowances)]
            self._pinned_caps.update(budgets)
            if pinned and pool:
                budgets += self._budgets_of_pool(pool, spills=False)
            for budget in budgets:
                budget.pin(room, tasks)

    def _index(self, shape: Shape, sign: int) -> None:
        _file(self.by_leaf, shape.leaf, shape, sign)
        _file(self._by_needs, shape.group.key.needs, shape, sign)
        tally(self.priorities, shape.job_class.priority, sign)
        tally(self.earmark_groups, shape.earmark_group, sign)
        if shape.allowances:
            tally(self._capped, shape, sign)
        for cap in shape.cap_budgets:
            _file(self._by_cap, cap, shape, sign)
            if cap not in self._by_cap:
                del self.budgets[cap.key]

    def _budgets_of_pool(self, pool: str, spills: bool) -> tuple[Budget, ...]:
        """The pool's own nodes, unless work spills from it; then each subtree that it is in."""
        if (found := self._pool_budgets.get((pool, spills))) is None:
            pools, capacity = self.config.pools, self.reports.capacity
            subtrees = [pools[name].subtree for name in pools[pool].lineage]
            sets = dict.fromkeys(subtrees if spills else [(pool,), *subtrees])
            found = tuple(self._budget(each, UNLIMITED, capacity(each)) for each in sets)
            self._pool_budgets[pool, spills] = found
        return found

    def _budget(self, key: Hashable, tasks: int, room: Resources) -> Budget:
        if (found := self.budgets.get(key)) is None:
            found = self.budgets[key] = Budget(key, tasks, room)
        return found

    def _shape(self, group: JobGroup) -> Shape:
        config, reports, key, needs = self.config, self.reports, group.key, group.key.needs
        job_class, pool = config.classes[key.job_class], config.pools[needs.pools[0]]
        report, capacity = reports.fit(needs), reports.capacity(needs.pools)
        spills, size_varies = len(needs.pools) > 1, needs.takes_node or not needs.is_plain
        if size_varies and report and report.possible:
            size = report.whole.average(report.possible)
        else:
            size = needs.room_on(capacity, self.driver_memory(needs.pools))
            size = size.times(needs.nodes) if needs.nodes > 1 and not needs.takes_node else size
        if not size.memory or (size_varies and not size.millicpus):  # No node is known yet.
            size = Resources(needs.millicpus, 1)
        by_sums = capacity.count(size)
        # With no report, guess, so that an idle cluster need not wait for one.
        possible = report.possible if report else 0 if size_varies or needs.nodes else by_sums
        limits, caps = [], []
        if job_class.cap or job_class.per_user or job_class.allotments or config.allotments:
            pools = config.pools[job_class.pool].subtree if spills else (job_class.pool,)
            limits = allowances(config, job_class, needs.user, partial(reports.capacity, pools))
            caps = [self._budget(("cap", *each.scope), each.tasks, each.room) for each in limits]
        if possible < by_sums:  # The nodes' sizes or the filters allow fewer than the sums do.
            caps.append(self._budget((size, needs.pools, possible), possible, NO_LIMIT))
        unit = size.dominant_share(reports.capacity(config.pools[pool.lineage[-1]].subtree))
        pool_budgets = self._budgets_of_pool(pool.name, spills)
        shape = Shape(
            group=group,
            job_class=job_class,
            pool=pool,
            pools=needs.pools,
            leaf=config.shares.tree.place(needs.user, key.project),
            size=size,
            unit=max(1, round(unit / UNIT_STEP)) * UNIT_STEP,
            possible=possible,
            allowances=limits,
            pool_budgets=pool_budgets,
            cap_budgets=tuple(caps),
            budgets=(*pool_budgets, *caps),
            earmark_group=(needs.pools, size.milligpus > 0 and not needs.takes_node),
        )
        shape.set_report(report)
        return shape


def _claim(demand: Demand, shape: Shape) -> Claim:
    unmet = min(demand.wanted - demand.held, shape.possible)
    claim = Claim(demand.job, demand, shape, unmet, unmet, [0, 0, 0], demand.since)
    if demand.held:
        elsewhere = 0
        for pool, tasks, _ in demand.staying:
            if pool in shape.pools:
                claim.held += tasks
            else:
                elsewhere += tasks
        claim.pinned = claim.held if _is_pinned(claim) else 0
        claim.maximum = max(claim.pinned, min(demand.wanted - elsewhere, shape.possible))
    return claim


def _is_pinned(claim: Claim) -> bool:
    job_class = claim.shape.job_class
    return job_class.policy != "fair-share" or (claim.demand.finishing and not job_class.preempt)


def _has_same_shape(shape: Shape, report: FitReport | None) -> bool:
    if not (report and report.possible == shape.possible):
        return False
    return report.whole == (shape.report.whole if shape.report else NO_RESOURCES)


def _driver_slices(groups: Iterable[JobGroup]) -> dict[str, int]:
    """The memory that drivers hold, by pool."""
    memory: dict[str, int] = {}
    for group in groups:
        for demand in () if group.key.needs.millicpus else group.holding.values():
            for pool, _, room in demand.staying:
                tally(memory, pool, room.memory)
    return memory


def tally(counts: dict[K, int], key: K, change: int) -> None:
    """Change a count, and forget it at 0."""
    if count := counts.pop(key, 0) + change:
        counts[key] = count


def _file(index: dict[K, dict[Shape, None]], key: K, shape: Shape, sign: int) -> None:
    if sign > 0:
        index.setdefault(key, {})[shape] = None
    elif len(shapes := index[key]) > 1:
        del shapes[shape]
    else:
        del index[key]
