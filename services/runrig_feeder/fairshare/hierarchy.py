"""The tree down which room is divided: classes, then branches of the share tree, then jobs.

Amounts here are dominant shares of a top-level pool.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from runrig_feeder.fairshare.budget import Budget
from runrig_feeder.fairshare.claim import NOT_WAITING, Claim, Rank, Shape
from runrig_feeder.fairshare.claims import tally
from runrig_feeder.fairshare.share_tree import ShareTargets
from runrig_shared.config.share_tree import Path
from runrig_shared.scheduling.resources import Resources

MIN_WEIGHT = 1e-9
NO_SHARES = 1 << 62  # the tier of those who get only what others leave

_SERIAL = attrgetter("serial")
_NO_CAPS: dict[Budget, float] = {}

Kind = tuple[Resources, float, bool]  # A task's size and unit, and whether any such can be moved.


@dataclass(slots=True, eq=False)
class Claimant:
    """A class, a branch or a job."""

    key: Hashable  # It is unique among its siblings.
    tier: int = 0  # A lower tier is served in full first.
    shares: float = 1.0
    weight: float = 1.0  # its shares, corrected for past usage
    claim: Claim | None = None  # set for a job
    path: Path = ()  # set for a branch
    minimum: float = 0.0  # what it holds and cannot give up
    maximum: float = 0.0  # what it could use
    held: float = 0.0
    unit: float = 0.0  # its smallest task
    wants_more: bool = False
    won_turn: bool = False
    rank: Rank = NOT_WAITING  # of its foremost waiting job
    oldest: int = 0  # the id of its oldest job
    serial: int = 0  # of its oldest group
    debt: float = 0.0


@dataclass(slots=True, eq=False)
class Parent(Claimant):
    """A level's root, a class or a branch."""

    above: "Parent | None" = None
    children: list[Claimant] = field(default_factory=list)
    branches: dict[Hashable, "Parent"] = field(default_factory=dict)
    shapes: dict[Shape, None] = field(default_factory=dict)
    caps: dict[Budget, float] = field(default_factory=dict)  # what each leaves all those below
    sizes: set[Resources] | None = None
    total_debt: float = 0.0  # with that of the branches above
    changed_at: int = 0  # the last update in which a claim below it changed
    touched_at: int = 0  # the same, or a rank, a weight, a debt or a turn

    def first_shape(self) -> Shape:
        first = self.children[0]
        if isinstance(first, Parent):
            return first.first_shape()
        assert first.claim
        return first.claim.shape

    def task_sizes(self) -> set[Resources]:
        if self.sizes is None:
            self.sizes = {shape.size for shape in self.shapes}
            self.sizes.update(*(branch.task_sizes() for branch in self.branches.values()))
        return self.sizes


@dataclass(slots=True, eq=False)
class Level:
    """The work of one priority in one top-level pool."""

    root: Parent
    kinds: dict[Kind, int] = field(default_factory=dict)  # each with its number of shapes


class Tree:
    """An update redoes only the branches in which something has changed."""

    def __init__(self) -> None:
        self.levels: dict[tuple[int, str], Level] = {}  # best priority first
        self.version = 0
        self.to_touch: list[Parent] = []  # at the next update
        self._places: dict[Shape, tuple[Parent, Level, Kind]] = {}

    def update(
        self, changed: Iterable[Shape], reranked: Iterable[Shape], targets: ShareTargets
    ) -> None:
        """Weights are read from `targets` only above these shapes."""
        version = self.version = self.version + 1
        for shape in changed:
            each = self._place(shape, targets)
            while each and each.changed_at != version:
                each.changed_at, each.touched_at, each = version, version, each.above
        touched, self.to_touch = self.to_touch, []
        for each in touched + [self._places[shape][0] for shape in reranked]:
            while each and each.touched_at != version:
                each.touched_at, each = version, each.above
        for level in self.levels.values():
            if level.root.touched_at == version:
                self._refresh(level.root, targets)
                for place, top in enumerate(level.root.children):
                    top.rank, top.oldest = (place, 0), place
        self.levels = {key: level for key, level in sorted(self.levels.items()) if level.kinds}

    def _place(self, shape: Shape, targets: ShareTargets) -> Parent | None:
        """Enter a shape, or take it out if it is gone. Return its parent, if it ever had one."""
        if old := self._places.pop(shape, None):
            parent, level, kind = old
            tally(level.kinds, kind, -1)
            del parent.shapes[shape]
        elif shape.claims:
            parent, level = self._parent_of(shape, targets)
        else:
            return None
        if shape.claims:
            kind = shape.size, shape.unit, any(c.maximum > c.pinned for c in shape.claims)
            tally(level.kinds, kind, 1)
            parent.shapes[shape], self._places[shape] = None, (parent, level, kind)
        return parent

    def _parent_of(self, shape: Shape, targets: ShareTargets) -> tuple[Parent, Level]:
        job_class = shape.job_class
        where, key = (job_class.priority, shape.pool.lineage[-1]), (job_class.name, shape.pool.name)
        if (level := self.levels.get(where)) is None:
            level = self.levels[where] = Level(Parent(where))
        if (parent := level.root.branches.get(key)) is None:
            parent = Parent(key, 0, job_class.weight, job_class.weight, above=level.root)
            level.root.branches[key] = parent
        if job_class.policy == "fair-share":
            leaf = shape.leaf or (f"{shape.group.key.needs.user} (no place)",)
            for depth, name in enumerate(leaf, 1):
                if name not in parent.branches:
                    branch = targets.by_path.get(path := leaf[:depth])
                    shares = branch.shares if branch else 0
                    tier = 0 if shares else NO_SHARES
                    parent.branches[name] = Parent(name, tier, shares or 1, path=path, above=parent)
                parent = parent.branches[name]
        return parent, level

    def _refresh(self, parent: Parent, targets: ShareTargets) -> None:
        version = self.version
        if parent.branches:
            for branch in [b for b in parent.branches.values() if b.touched_at == version]:
                self._refresh(branch, targets)
                if not branch.children:
                    del parent.branches[branch.key]
        if parent.changed_at == version:
            _list_children(parent)
            if not parent.children:
                return
            _add_up(parent)
        if parent.path:
            active = targets.by_path.get(parent.path)
            parent.weight = max(active.fraction, MIN_WEIGHT) if active else MIN_WEIGHT
        rank, won_turn = None, False
        for child in parent.children:
            if claim := child.claim:
                child.rank, child.won_turn = claim.rank, claim.won_turn
            if child.wants_more and (rank is None or child.rank < rank):
                rank = child.rank
            if child.won_turn:
                won_turn = True
        parent.wants_more, parent.rank = rank is not None, rank or NOT_WAITING
        parent.won_turn = won_turn


def _list_children(parent: Parent) -> None:
    children: list[Claimant] = list(parent.branches.values())
    if parent.shapes:
        had = {child.claim: child for child in parent.children}
        children += [had.get(c) or _job(c) for shape in parent.shapes for c in shape.claims]
    if len(children) > 1:
        children.sort(key=_SERIAL if parent.above else lambda top: (-top.shares, top.key))
    parent.children, parent.sizes = children, None


def _job(claim: Claim) -> Claimant:
    shape, unit, tier = claim.shape, claim.shape.unit, -claim.demand.priority
    if shape.job_class.policy != "fair-share":  # Each is a tier of its own: by priority, then age.
        tier = claim.job + (tier << 40)
    job = Claimant(claim.job, tier, claim=claim, unit=unit, wants_more=claim.unmet > 0)
    job.minimum, job.maximum = claim.pinned * unit, claim.maximum * unit
    job.held, job.oldest, job.serial = claim.held * unit, claim.job, shape.group.serial
    return job


def _add_up(parent: Parent) -> None:
    """Sum up the children, within the caps that all of them share."""
    children, common = parent.children, None
    minimum = maximum = held = 0.0
    unit, oldest = children[0].unit, children[0].oldest
    for child in children:
        if claim := child.claim:
            caps = _cap_job(child, claim) if claim.shape.cap_budgets else _NO_CAPS
        else:
            assert isinstance(child, Parent)
            caps = child.caps
        if common is None:
            common = caps
        elif common:
            common = {cap: max(left, caps[cap]) for cap, left in common.items() if cap in caps}
        minimum += child.minimum
        maximum += child.maximum
        held += child.held
        unit = child.unit if child.unit < unit else unit
        oldest = child.oldest if child.oldest < oldest else oldest
    parent.minimum, parent.held, parent.caps = minimum, held, common or _NO_CAPS
    parent.maximum = min(maximum, minimum + min(common.values())) if common else maximum
    parent.unit, parent.oldest, parent.serial = unit, oldest, children[0].serial


def _cap_job(job: Claimant, claim: Claim) -> dict[Budget, float]:
    """Cut a job's maximum to its caps, and return what each leaves it."""
    caps = {}
    for cap in claim.shape.cap_budgets:
        cap.restore(cap.start)
        caps[cap] = max(0, cap.count(claim.shape.size)) * job.unit
    job.maximum = min(claim.maximum * job.unit, job.minimum + min(caps.values()))
    return caps
