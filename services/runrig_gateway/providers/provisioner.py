"""Decides which nodes to start and to stop. It has no I/O, clock or randomness.

Its caller stores `state` before it carries out any action. So a node is on record before it can
cost money, and stays there until it has been stopped.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from runrig_gateway.providers import sizing
from runrig_shared.config import Config
from runrig_shared.config.providers import Provider
from runrig_shared.events.values import NodeInfo
from runrig_shared.events.views import Unmet, UnmetShown
from runrig_shared.units import format_time

FIRST_BACKOFF, LONGEST_BACKOFF = 5.0, 1800.0
STARTS_AT_ONCE = {"command": 8, "slurm": 1}  # A site's controller gets one request at a time.
LEFT_IDLE = 10.0  # A node that has no work for so long cannot be running what waits.
WITHDRAW_AFTER = 3.0  # Work may be between two nodes for a moment.

Phase = Literal["starting", "queued", "joining", "running", "stopping"]


@dataclass
class ProvidedNode:
    name: str
    provider: Provider  # As it was configured then, since the node may outlast that.
    phase: Phase
    since: float
    invitation: str = ""  # Its id. Until it has one, nothing has been run.
    handle: str | None = None  # It is None until its start has ended.
    has_worked: bool = False
    idle_since: float | None = None
    stop_failures: int = 0
    stop_at: float = 0.0
    problem: str = ""


@dataclass
class Standing:
    numbered: int = 0
    failures: int = 0  # In a row.
    retry_at: float = 0.0
    problem: str = ""  # Any user may read this.
    detail: str = ""  # What a command printed, which only administrators may.


@dataclass
class State:
    nodes: dict[str, ProvidedNode] = field(default_factory=dict)
    standings: dict[str, Standing] = field(default_factory=dict)


class Survey(NamedTuple):
    config: Config
    owner: str  # The cluster's.
    nodes: Mapping[str, NodeInfo]  # By name.
    unmet: UnmetShown
    now: float


class Start(NamedTuple):
    node: ProvidedNode


class Stop(NamedTuple):
    """Revoke its invitation, remove it from the cluster, and then stop its machine or its job."""

    node: ProvidedNode


class Provisioner:
    def __init__(self, state: State) -> None:
        self.state = state
        self.serves: dict[int, list[str]] = {}  # The providers that each waiting job fits.
        self._waited: dict[object, int] = {}  # The tasks that waited at the last survey.
        self._needed_at: dict[str, float] = {}  # When each provider last needed all its nodes.
        self._stopping: set[str] = set()
        for node in [n for n in state.nodes.values() if not n.invitation]:
            del state.nodes[node.name]

    def of(self, provider: str, *phases: Phase) -> list[ProvidedNode]:
        own = (node for node in self.state.nodes.values() if node.provider.name == provider)
        return [node for node in own if not phases or node.phase in phases]

    def standing(self, provider: str) -> Standing:
        return self.state.standings.setdefault(provider, Standing())

    def survey(self, survey: Survey) -> list[Start | Stop]:
        work, left = survey.unmet.groups, self._lasting(survey.unmet.groups)
        for node in list(self.state.nodes.values()):
            self._follow(node, survey)
        self.serves, actions = {}, list[Start | Stop]()
        for provider in survey.config.providers.values():
            actions += self._supply(provider, survey, work, left)
        for node in self.state.nodes.values():
            if node.phase == "queued" and node.provider.name not in survey.config.providers:
                self._end(node, survey.now)
            is_due = node.phase == "stopping" and node.stop_at <= survey.now
            if is_due and node.name not in self._stopping:
                self._stopping.add(node.name)
                actions.append(Stop(node))
        return actions

    def started(self, name: str, handle: str, error: str | None, now: float) -> None:
        """A start that failed may still have made something, so its node is stopped too."""
        if (node := self.state.nodes.get(name)) is None or node.handle is not None:
            return
        node.handle = handle or (name if error is None else "")
        if node.phase == "starting" and error is not None:
            self._fail(node, now, "could not be started", error)
        elif node.phase == "starting":
            node.phase, node.since = "queued" if node.provider.kind == "slurm" else "joining", now

    def listed(
        self, provider: str, running: Mapping[str, bool], asked_at: float, now: float
    ) -> None:
        """Take in which of its nodes Slurm still has a job for, and whether that is running."""
        for node in self.of(provider, "queued", "joining", "running"):
            if running.get(node.name) and node.phase == "queued":
                node.phase, node.since = "joining", now
            elif node.name not in running and node.since < asked_at and node.phase == "running":
                self._end(node, now)
            elif node.name not in running and node.since < asked_at:
                self._fail(node, now, "had a job that ended before it joined")

    def stopped(self, name: str, error: str | None, now: float) -> None:
        """A node that cannot be stopped may still cost money, so it keeps its place."""
        self._stopping.discard(name)
        if error is None:
            self.state.nodes.pop(name, None)
        elif node := self.state.nodes.get(name):
            node.stop_failures, node.problem = node.stop_failures + 1, error
            node.stop_at = now + _backoff(node.stop_failures)

    def _lasting(self, work: tuple[Unmet, ...]) -> list[float]:
        """Work that is about to be placed must start no node, so it has to be seen twice."""
        before, self._waited = self._waited, {(w.needs, w.limit): w.tasks for w in work}
        return [min(each.tasks, before.get((each.needs, each.limit), 0)) for each in work]

    def _follow(self, node: ProvidedNode, survey: Survey) -> None:
        info, now, timeout = survey.nodes.get(node.name), survey.now, node.provider.join_timeout
        if node.phase == "stopping":
            return
        if survey.unmet.paused and node.phase != "starting":
            if not (info and info.id in survey.unmet.busy):  # Later, nothing could stop it.
                self._end(node, now)
            return
        if node.phase != "running" and info and (info.connected or info.left):
            node.phase, node.since = "running", now
        if node.phase in ("starting", "joining") and now - node.since > timeout:
            self._fail(node, now, f"did not join within {format_time(timeout)}")
        if node.phase != "running":
            return
        if info and info.id in survey.unmet.used and not node.has_worked:
            node.has_worked, standing = True, self.standing(node.provider.name)
            standing.failures, standing.retry_at, standing.problem, standing.detail = 0, 0, "", ""
        is_idle = bool(info and info.state == "up" and info.id not in survey.unmet.busy)
        node.idle_since = (node.idle_since or now) if is_idle else None
        if info is None or info.left or info.state == "lost":
            was_wanted = any(node.provider.name in each for each in self.serves.values())
            if was_wanted and not node.has_worked:
                self._fail(node, now, "joined, and was given none of the work that waits")
            else:
                self._end(node, now)

    def _supply(
        self, provider: Provider, survey: Survey, work: tuple[Unmet, ...], left: list[float]
    ) -> Iterator[Start]:
        """Start or withdraw nodes, and take from `left` the tasks that they will hold."""
        name, now, owner = provider.name, survey.now, provider.owner or survey.owner
        next_name = self._next_name(name, survey)[1]
        sizes = [sizing.tasks_per_node(provider, survey.config, owner, next_name, w) for w in work]
        fitting = [(n, work[n], size) for n, size in enumerate(sizes) if size]
        for job in (job for _, each, _ in fitting for job in each.jobs):
            self.serves.setdefault(job, []).append(name)
        shares = {n: sizing.nodes_for(each, left[n], size) for n, each, size in fitting if left[n]}
        needed = math.ceil(sum(shares.values()) - 1e-9)
        idle = [each.idle_since for each in self.of(name, "running") if each.idle_since]
        coming = len(self.of(name, "starting", "queued", "joining")) + len(idle)
        could_take = any(each.needs.nodes <= 1 for _, each, _ in fitting)
        if not (could_take and idle and now - min(idle) > LEFT_IDLE):
            for _ in range(min(needed - coming, self._may_start(provider, now))):
                self.standing(name).numbered, new = self._next_name(name, survey)
                self.state.nodes[new] = ProvidedNode(new, provider, "starting", now)
                coming += 1
                yield Start(self.state.nodes[new])
        self._withdraw(provider, coming - needed, now)
        spare = float(coming)
        for n, share in shares.items():
            left[n], spare = left[n] * max(0.0, 1 - spare / share), max(0.0, spare - share)

    def _may_start(self, provider: Provider, now: float) -> int:
        """After a failure, nodes are tried one at a time until one has done work."""
        name, standing = provider.name, self.standing(provider.name)
        if standing.failures:
            untried = [
                each for each in self.of(name) if not each.has_worked and each.phase != "stopping"
            ]
            at_once = 1 - len(untried) if now >= standing.retry_at else 0
        else:
            at_once = STARTS_AT_ONCE[provider.kind] - len(self.of(name, "starting"))
        return min(at_once, provider.max_nodes - len(self.of(name)))

    def _withdraw(self, provider: Provider, surplus: int, now: float) -> None:
        """The newest go first, since the oldest are nearest to the front of Slurm's queue."""
        staying = self.of(provider.name, "starting", "queued", "joining", "running")
        surplus = max(surplus, len(staying) - provider.max_nodes)
        if surplus <= 0:
            self._needed_at[provider.name] = now
        elif now - self._needed_at.setdefault(provider.name, now) >= WITHDRAW_AFTER:
            for node in self.of(provider.name, "queued")[-surplus:]:
                self._end(node, now)

    def _next_name(self, provider: str, survey: Survey) -> tuple[int, str]:
        number = self.standing(provider).numbered + 1
        while (name := f"{provider}-{number}") in survey.nodes or name in self.state.nodes:
            number += 1
        return number, name

    def _fail(self, node: ProvidedNode, now: float, what: str, detail: str = "") -> None:
        standing = self.standing(node.provider.name)
        if now >= standing.retry_at:  # Nodes that were started together fail together.
            standing.failures += 1
            standing.retry_at = now + _backoff(standing.failures)
        standing.problem, standing.detail = f"{node.name} {what}", detail
        self._end(node, now)

    def _end(self, node: ProvidedNode, now: float) -> None:
        node.phase, node.since, node.idle_since = "stopping", now, None


def _backoff(failures: int) -> float:
    return min(LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** min(failures - 1, 20))
