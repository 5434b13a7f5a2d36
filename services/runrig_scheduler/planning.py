"""One pass down the window: filter, score, choose."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from runrig_scheduler import filters, scores
from runrig_scheduler.view import NodeView
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.values import Needs
from runrig_shared.room import Room

NOTHING = Room()


class Want(NamedTuple):
    entry: WindowEntry
    due: int
    extra: int


class Choice(NamedTuple):
    job: int
    node: str
    room: Room


def place(
    wants: Sequence[Want], nodes: Mapping[str, NodeView], promised: Mapping[str, Room]
) -> Iterator[Choice]:
    """What each job is due, in order. Then what is left, a task to each in turn."""
    chooser = _Chooser(nodes, dict(promised))
    for entry, due, _ in wants:
        for _ in range(due):
            if not (choice := chooser.choose(entry)):
                break
            yield choice
    extras = [(entry, extra) for entry, _, extra in wants if extra > 0]
    while extras:
        served = []
        for entry, extra in extras:
            if choice := chooser.choose(entry):
                yield choice
                served += [(entry, extra - 1)] * (extra > 1)
        extras = served


def earmark(entry: WindowEntry, nodes: Collection[NodeView]) -> str | None:
    """The node on which to keep room for a job, unless its earmark is well placed already."""
    waits, held = [], None
    for node in nodes:
        if not filters.refusal(node, entry.needs):
            room = entry.needs.room_on(node.info.capacity)
            wait = scores.seconds_until_free(node, room)
            waits.append((wait, -node.free.millicpus, node.info.id))
            if node.load.earmark and node.load.earmark.job == entry.job:
                held = wait
    # Moving an earmark gives up the room that it has gathered, so it must gain much.
    if not waits or (held is not None and held <= 2 * min(waits)[0] + 1):
        return None
    return min(waits)[2]


class _Chooser:
    def __init__(self, nodes: Mapping[str, NodeView], promised: dict[str, Room]) -> None:
        self._nodes = nodes
        self._promised = promised
        self._ranked: dict[tuple[Needs, bool], list[tuple[float, str]]] = {}

    def choose(self, entry: WindowEntry) -> Choice | None:
        needs, job = entry.needs, entry.job if entry.earmark else None
        if (ranked := self._ranked.get((needs, entry.earmark))) is None:
            ranked = self._ranked[needs, entry.earmark] = self._rank(needs, job)
        while ranked:  # taking from the best node only makes it a better fit, until it is full
            ident = ranked[0][1]
            node = self._nodes[ident]
            room = needs.room_on(node.info.capacity)
            if self._free(node, job).holds(room):
                self._promised[ident] = self._promised.get(ident, NOTHING).plus(room)
                return Choice(entry.job, ident, room)
            heapq.heappop(ranked)
        return None

    def _rank(self, needs: Needs, job: int | None) -> list[tuple[float, str]]:
        ranked = []
        for ident, node in self._nodes.items():
            free, room = self._free(node, job), needs.room_on(node.info.capacity)
            if free.holds(room) and not filters.refusal(node, needs):
                ranked.append((scores.leftover(free, room), ident))
        heapq.heapify(ranked)
        return ranked

    def _free(self, node: NodeView, job: int | None) -> Room:
        promised = self._promised.get(node.info.id)
        return node.free_for(job).minus(promised) if promised else node.free_for(job)
