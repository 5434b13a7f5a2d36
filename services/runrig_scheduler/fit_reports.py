"""Counts how many tasks of each distinct set of needs fit on this scheduler's nodes.

The counts are kept up as nodes change: a node's old view is subtracted, and its new one added.
"""

import heapq
from collections.abc import Collection, Iterable

from runrig_scheduler.nodes.view import NodeView
from runrig_scheduler.rules import filters
from runrig_shared.events.scheduler import FitReport
from runrig_shared.events.values import Needs
from runrig_shared.scheduling.device_choices import count_fitting
from runrig_shared.scheduling.resources import NO_RESOURCES, Resources

PLENTY = 32  # While more tasks than this fit, small changes are not reported.
MAX_CAUSES = 30
NODES_NAMED = 5


class FitReports:
    def __init__(self) -> None:
        self._counts: dict[Needs, _Counts] = {}
        self._changed = False

    def watch(self, needs: Needs, nodes: Iterable[NodeView]) -> None:
        counts = self._counts[needs] = _Counts(needs)
        for node in nodes:
            counts.add(node, 1)
        self._changed = True

    def unwatch(self, unwanted: Collection[Needs] | None = None) -> None:
        for needs in list(self._counts) if unwanted is None else unwanted:
            self._counts.pop(needs, None)

    def replace(self, before: NodeView | None, after: NodeView | None) -> None:
        self._changed = True
        if before and after and before.is_filtered_like(after):
            for counts in self._counts.values():
                counts.update_load(before, after)
            return
        for counts in self._counts.values():
            if before:
                counts.add(before, -1)
            if after:
                counts.add(after, 1)

    def changes(self) -> tuple[FitReport, ...]:
        every, self._changed = self._counts.values() if self._changed else (), False
        return tuple(report for each in every if each.changed and (report := each.new_report()))

    def everything(self) -> tuple[FitReport, ...]:
        return tuple(counts.report() for counts in self._counts.values())


class _Counts:
    """`FitReport` says what each count means."""

    def __init__(self, needs: Needs) -> None:
        self.needs, self._is_plain, self.changed = needs, needs.is_plain, True
        self._free, self._whole = 0, NO_RESOURCES
        self._nodes = [0, 0, 0]  # for ranks: possible, free and unmarked
        self._unmarked: dict[str, int] = {}
        self._stranding: dict[str, int] = {}
        self._possible: dict[str, int] = {}
        self._refusals: dict[str, int] = {}
        self._versions: dict[tuple[str, str], set[str]] = {}  # the nodes that refuse each, by cause
        self._reported: FitReport | None = None

    def add(self, node: NodeView, sign: int) -> None:
        self.changed = True
        code = filters.refusal(node, self.needs)
        if self.needs.app and code in (None, "app"):
            for refused in node.choices.ranking(self.needs).refused:
                names = self._versions.setdefault(refused, set())
                (names.add if sign > 0 else names.discard)(node.info.name)
                if not names:
                    del self._versions[refused]
        if code:
            _add(self._refusals, code, sign)
            return
        choices = node.choices(self.needs)
        tasks, room = count_fitting(choices, node.info.capacity)
        _add(self._possible, node.pool, sign * tasks)
        if tasks and self.needs.nodes:
            self._nodes[0] += sign
        if self.needs.takes_node or not self._is_plain:
            # If it can also run without GPUs, they must not bound its count.
            size = room.amounts if all(each.gpus for each in choices) else Resources(*room[:2])
            self._whole = self._whole.plus(size, sign)
        self._add_free(node, self._fit_now(node), sign)

    def update_load(self, before: NodeView, after: NodeView) -> None:
        """Only the room in use has changed, which is by far the commonest change."""
        room = after.info.room_for(self.needs) if self._is_plain else None
        old, new = self._fit_now(before, room), self._fit_now(after, room)
        if old != new and not filters.refusal(after, self.needs):
            self.changed = True
            self._add_free(before, old, -1)
            self._add_free(after, new, 1)

    def new_report(self) -> FitReport | None:
        """A report, unless the last one is still good enough."""
        self.changed, old = False, self._reported
        lasting = (self._possible, self._whole, self._refused_versions(), tuple(self._nodes))
        if old and (old.pools, old.whole, old.versions, old.nodes) == lasting:
            now = (self._free, self._unmarked, self._stranding, self._refusals)
            is_same = (old.free, old.unmarked, old.stranding, old.refusals) == now
            if is_same or self._has_plenty(old):
                return None
        self._reported = self.report()
        return self._reported

    def report(self) -> FitReport:
        return FitReport(
            needs=self.needs,
            free=self._free,
            unmarked=self._unmarked,
            stranding=self._stranding,
            possible=sum(self._possible.values()),
            pools=self._possible,
            whole=self._whole,
            refusals=self._refusals,
            versions=self._refused_versions(),
            nodes=(self._nodes[0], self._nodes[1], self._nodes[2]),
        )

    def _has_plenty(self, old: FitReport) -> bool:
        return old.unmarked != self._unmarked and all(
            _is_near(was := old.unmarked.get(pool, 0), tasks := self._unmarked.get(pool, 0))
            and _is_near(was - old.stranding.get(pool, 0), tasks - self._stranding.get(pool, 0))
            for pool in {**self._unmarked, **old.unmarked}
        )

    def _fit_now(self, node: NodeView, room: Resources | None = None) -> tuple[int, int]:
        """How many tasks fit now, and how many of them outside the node's earmarks."""
        if not self._is_plain:
            choices = node.choices(self.needs)
            free, _ = count_fitting(choices, node.free)
            return free, count_fitting(choices, node.unmarked)[0] if node.earmarks else free
        if not node.free.holds(room := room or node.info.room_for(self.needs)):
            return 0, 0
        free = node.free.count(room)
        return free, node.unmarked.count(room) if node.earmarks else free

    def _add_free(self, node: NodeView, fit: tuple[int, int], sign: int) -> None:
        free, unmarked = fit
        self._free += sign * free
        if self.needs.nodes:
            self._nodes[1] += sign if free else 0
            self._nodes[2] += sign if unmarked else 0
        if unmarked:
            _add(self._unmarked, node.pool, sign * unmarked)
            if self._is_plain and node.info.gpus:
                _add(self._stranding, node.pool, sign * unmarked)
        else:
            _add(self._refusals, "earmark" if free else "busy", sign)

    def _refused_versions(self) -> tuple[tuple[str, str, int, tuple[str, ...]], ...]:
        return tuple(
            (version, cause, len(names), tuple(heapq.nsmallest(NODES_NAMED, names)))
            for (version, cause), names in sorted(self._versions.items())[:MAX_CAUSES]
        )


def _is_near(reported: int, tasks: int) -> bool:
    return tasks == reported or (tasks > PLENTY and abs(tasks - reported) <= tasks // 8)


def _add(counts: dict[str, int], key: str, change: int) -> None:
    if count := counts.pop(key, 0) + change:
        counts[key] = count
