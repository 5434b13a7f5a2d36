"""A scheduler's core. It only proposes, so all its state may be thrown away at any time."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from runrig_scheduler import planning
from runrig_scheduler.nodes import Nodes
from runrig_scheduler.planning import Choice, Want
from runrig_scheduler.shards import shards_of
from runrig_shared import keys
from runrig_shared.core import Core, Effects, Local, Now, Steps, earliest
from runrig_shared.events.base import Event, StreamEvent
from runrig_shared.events.census import NodesChanged
from runrig_shared.events.feeder import WindowChanged, WindowEntry
from runrig_shared.events.orchestrator import LoadChanged, Verdict
from runrig_shared.events.runtime import Heartbeat
from runrig_shared.events.scheduler import PlacementsProposed, Proposal, RoomReported
from runrig_shared.room import Room

VERDICT_TIMEOUT = 1.0
REST = 0.2  # after a refusal that the next view of the node will not explain
EARMARK_EVERY = 0.25


class _Pending(NamedTuple):
    choice: Choice
    expires: float


class SchedulerCore(Core):
    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes = Nodes()
        self._replicas: tuple[str, ...] = ()
        self._shards: frozenset[int] = frozenset()
        self._peopled: set[int] = set()  # the shards that have nodes
        self._bindings = frozenset({keys.window(name)})
        self._window: dict[int, WindowEntry] = {}
        self._pending: dict[int, _Pending] = {}
        self._accepted: dict[int, list[int]] = defaultdict(list)  # not yet in the job's entry
        self._resting: dict[int, float] = {}
        self._proposals = 0
        self._earmark_at: float | None = None
        self._told_sizes = self._nodes.sizes()
        self._stale = False

    def bindings(self) -> frozenset[str]:
        return self._bindings

    def streams(self) -> Iterable[str]:
        return (keys.ROOM,)

    def snapshot(self, key: str) -> Steps[StreamEvent | None]:
        yield from ()
        if key != keys.ROOM:
            return None
        capacity, largest = self._nodes.sizes()
        rooms = self._nodes.survey.everything()
        return RoomReported(
            snapshot=True, scheduler=self._name, capacity=capacity, largest=largest, rooms=rooms
        )

    def handle(self, event: Event | Local, now: Now) -> Effects:
        yield from ()
        match event:
            case WindowChanged():
                self._take_window(event, now)
            case NodesChanged() if event.shard in self._shards:
                self._nodes.take_infos(event)
            case LoadChanged() if event.shard in self._shards:
                self._nodes.take_loads(event)
                for verdict in event.verdicts:
                    self._take_verdict(verdict, now)
            case Heartbeat(service="census"):
                peopled = {s for key in event.streams if (s := keys.shard_in(key)) is not None}
                if not peopled <= self._peopled:
                    self._peopled |= peopled
                    self._rebind()
                return
            case _:
                return
        self._stale = True

    def settle(self, now: Now) -> Effects:
        for ident in [i for i, pending in self._pending.items() if pending.expires <= now.mono]:
            del self._pending[ident]
            self._stale = True
        for job in [job for job, until in self._resting.items() if until <= now.mono]:
            del self._resting[job]
            self._stale = True
        proposals = self._place(now) if self._stale else []
        self._stale = False
        if self._earmark_at is not None and self._earmark_at <= now.mono:
            proposals += self._earmark(now)
        if proposals:
            yield PlacementsProposed(scheduler=self._name, proposals=tuple(proposals))

        rooms, sizes = self._nodes.survey.changes(), self._nodes.sizes()
        if rooms or sizes != self._told_sizes:
            self._told_sizes = sizes
            yield RoomReported(
                scheduler=self._name, capacity=sizes[0], largest=sizes[1], rooms=rooms
            )

    def wake_at(self) -> float | None:
        oldest = next(iter(self._pending.values()), None)
        return earliest(
            oldest.expires if oldest else None, self._earmark_at, *self._resting.values()
        )

    def _take_window(self, event: WindowChanged, now: Now) -> None:
        if event.schedulers != self._replicas:
            self._replicas = event.schedulers
            self._shards = shards_of(self._name, event.schedulers)
            self._nodes.keep_only(self._shards)
            self._rebind()
        survey = self._nodes.survey
        survey.unwatch(None if event.snapshot else event.unwatch)
        for needs in event.watch:
            survey.watch(needs, self._nodes.views.values())

        entries = self._window | {entry.job: entry for entry in event.entries}
        self._window = {job: entries[job] for job in event.order if job in entries}
        for entry in event.entries:
            self._resting.pop(entry.job, None)
        for job in list(self._accepted):
            placed = self._window[job].placed if job in self._window else None
            self._accepted[job] = [
                n for n in self._accepted[job] if placed is not None and n > placed
            ]
            if not self._accepted[job]:
                del self._accepted[job]
        if not any(entry.earmark for entry in self._window.values()):
            self._earmark_at = None
        elif self._earmark_at is None:
            self._earmark_at = now.mono

    def _rebind(self) -> None:
        if len(self._shards) == keys.SHARDS:
            shards = {keys.ALL_SHARDS}
        else:  # a binding costs the broker a write, so only for shards that are in use
            shards = set(map(keys.shard, self._shards & self._peopled))
        self._bindings = frozenset({keys.window(self._name), *shards})

    def _take_verdict(self, verdict: Verdict, now: Now) -> None:
        if verdict.scheduler != self._name or verdict.proposal not in self._pending:
            return
        job = self._pending.pop(verdict.proposal).choice.job
        if verdict.refusal:
            self._resting[job] = now.mono + REST
        elif job in self._window and verdict.placed > self._window[job].placed:
            self._accepted[job].append(verdict.placed)

    def _wants(self) -> list[Want]:
        """The window, less what has been proposed since the feeder worked it out."""
        proposed = Counter(pending.choice.job for pending in self._pending.values())
        wants = []
        for job, entry in self._window.items():
            if job not in self._resting:
                due = entry.count - proposed[job] - len(self._accepted.get(job, ()))
                wants.append(Want(entry, max(0, due), entry.extra + min(0, due)))
        return wants

    def _place(self, now: Now) -> list[Proposal]:
        if not self._window or not self._nodes.roomy:
            return []
        promised: dict[str, Room] = defaultdict(Room)
        for (_, node, room), _ in self._pending.values():
            promised[node] = promised[node].plus(room)
        proposals = []
        for choice in planning.place(self._wants(), self._nodes.roomy, promised):
            self._proposals += 1
            self._pending[self._proposals] = _Pending(choice, now.mono + VERDICT_TIMEOUT)
            proposals.append(Proposal(id=self._proposals, job=choice.job, node=choice.node))
        return proposals

    def _earmark(self, now: Now) -> list[Proposal]:
        self._earmark_at = now.mono + EARMARK_EVERY
        for entry, due, _ in self._wants():
            if (
                entry.earmark
                and due
                and (node := planning.earmark(entry, self._nodes.views.values()))
            ):
                self._proposals += 1
                return [Proposal(id=self._proposals, job=entry.job, node=node, earmark=True)]
        return []
