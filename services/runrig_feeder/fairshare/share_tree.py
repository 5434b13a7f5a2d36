"""Grid Engine's share tree: each branch's targets, and the tickets of waiting jobs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from runrig_feeder.usage.decay import Usage
from runrig_shared.config.share_tree import Path

TICKETS = 1_000_000

# A job at a leaf: whether it is waiting, its priority negated, its id, and its CPUs. Entries sort
# in the order in which they are served.
Entry = tuple[bool, float, int, float]


@dataclass(eq=False, slots=True)
class ActiveBranch:
    """A branch that has a job at or below it."""

    path: Path
    shares: int
    usage: float = 0.0
    long_target: float = 1.0  # its part of the cluster, by shares alone
    short_target: float = 1.0  # the same, corrected for past usage
    fraction: float = 1.0  # its part of its parent's short-term target
    children: list["ActiveBranch"] = field(default_factory=list)


class ShareTargets:
    """The targets while the `active` leaves have jobs. `idle` ones count only by their usage."""

    def __init__(
        self, usage: Usage, active: Iterable[Path], now: float, idle: Iterable[Path] = ()
    ) -> None:
        self._usage, self._now, self._tree = usage, now, usage.settings.tree
        self.by_path = {Path(): ActiveBranch((), 1)}
        self._usage_sums: dict[Path, float] = {}
        self.unlisted: dict[Path, list[Path]] = {}  # users that `default` stands for, by parent
        leaves = dict.fromkeys(active)
        for leaf in leaves | dict.fromkeys(idle):
            if leaf not in self._tree.branches:
                self.unlisted.setdefault(leaf[:-1], []).append(leaf)
        for leaf in leaves:
            self._activate(leaf)
        self._set_targets(top := self.by_path[()])
        while len(top.children) == 1:
            top = top.children[0]
        # Each of the highest branches that have a rival shares out its tickets on its own.
        self._tops = {branch.path: branch for branch in top.children or [top]}
        self._depth = len(next(iter(self._tops)))
        self._leaves_under: dict[Path, list[Path]] = {}
        for leaf in leaves:
            self._leaves_under.setdefault(leaf[: self._depth], []).append(leaf)

    def sharing_tickets_with(self, leaves: Iterable[Path]) -> list[Path]:
        """The active leaves whose tickets depend on the jobs at these."""
        tops = {leaf[: self._depth]: None for leaf in leaves}
        return [leaf for top in tops for leaf in self._leaves_under[top]]

    def usage_at(self, path: Path) -> float:
        if path not in self._usage_sums:
            branch = self._tree.branches.get(path)
            if branch and branch.kind == "group":
                below = [child.path for child in branch.children.values()]
                below += self.unlisted.get(path, [])
                self._usage_sums[path] = sum(map(self.usage_at, below))
            else:
                self._usage_sums[path] = self._usage.at(path, self._now)
        return self._usage_sums[path]

    def tickets(self, entries: Mapping[Path, Sequence[Entry]]) -> dict[int, float]:
        """The waiting jobs' tickets, as parts of 1. They give an order, and do not add up."""
        tops = {leaf[: self._depth]: None for leaf in entries}
        queues = [self._queue(self._tops[top], entries) for top in tops if top in self._tops]
        return {job: -key for queue in queues for waiting, key, job, _ in queue if waiting}

    def _queue(self, branch: ActiveBranch, entries: Mapping[Path, Sequence[Entry]]) -> list[Entry]:
        """The jobs under a branch. Each gets its fraction, divided by 1 + the CPUs ahead of it."""
        below = list(entries.get(branch.path, ()))
        for child in branch.children:
            below += self._queue(child, entries)
        queue, ahead = [], 1.0
        for waiting, _, job, cpus in sorted(below):
            queue.append((waiting, -branch.fraction / ahead, job, cpus))
            ahead += cpus
        return queue

    def _activate(self, path: Path) -> ActiveBranch:
        if (branch := self.by_path.get(path)) is None:
            branch = ActiveBranch(path, self._tree.shares_of(path), self.usage_at(path))
            self.by_path[path] = branch
            self._activate(path[:-1]).children.append(branch)
        return branch

    def _set_targets(self, parent: ActiveBranch) -> None:
        """Short-term targets go as shares² / usage, damped past `compensation` x the long-term."""
        children, compensation = parent.children, self._usage.settings.compensation
        weights = []
        for child, part in zip(children, _parts([each.shares for each in children]), strict=True):
            target = child.long_target = parent.long_target * part
            weights.append(child.shares**2 / max(child.usage, target) if target else 0.0)
        for index, (child, part) in enumerate(zip(children, _parts(weights), strict=True)):
            if compensation and parent.short_target * part > compensation * child.long_target:
                weights[index] *= compensation * child.long_target / (parent.short_target * part)
        for child, part in zip(children, _parts(weights), strict=True):
            child.fraction, child.short_target = part, parent.short_target * part
            if child.children:
                self._set_targets(child)


def _parts(weights: Sequence[float]) -> list[float]:
    whole = sum(weights)
    return [weight / whole if whole else 0.0 for weight in weights]
