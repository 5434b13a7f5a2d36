"""A machine under a real agent core: its runners and their journals."""

from collections.abc import Callable
from typing import Any

from runrig_agent.core import messages
from runrig_agent.core.agent import AgentCore
from runrig_agent.core.messages import Journalled, Recovered
from runrig_agent.ipc.entry import Entry
from runrig_cluster.simulation.nodes.ranks import RankRunner, measured
from runrig_cluster.simulation.nodes.runner import (
    DriverRunner,
    NodeEnvironment,
    Runner,
    WorkerRunner,
)
from runrig_shared.events.agent import Machine
from runrig_shared.events.census import MeasureOrdered
from runrig_shared.events.hardware import Gpu
from runrig_shared.events.untrusted import OwnerPreferences
from runrig_shared.job.grant import Grant
from runrig_shared.scheduling import device_choices
from runrig_shared.scheduling.resources import Resources, total
from runrig_shared.service.core import Action, Local, Query
from runrig_shared.service.engine import Service
from runrig_shared.service.store import Store

BUFFER = 3.0


def _kind_of(grant: Grant) -> type[Runner]:
    if grant.rank is not None:
        return RankRunner
    if grant.spec.tasks.worker:
        return WorkerRunner
    return DriverRunner if grant.spec.role.drives else Runner


class SimulatedMachine(Store):
    def __init__(
        self,
        node: str,
        capacity: Resources,
        environment: NodeEnvironment,
        gpus: tuple[Gpu, ...] = (),
    ) -> None:
        self.node, self.gpus, self._environment = node, gpus, environment
        devices = device_choices.capacity(capacity.millicpus, capacity.memory, gpus)
        self.capacity = devices.with_counted(capacity.counted.items())
        self.post: Callable[[Local], None] | None = None  # It is None while there is no agent.
        self.runners: dict[int, Runner] = {}
        self._highest = self._highest_on_disk = 0

    def agent(self) -> Service:
        machine = Machine(
            millicpus=self.capacity.millicpus,
            memory=self.capacity.memory,
            memory_given=True,
            gpus=self.gpus,
            resources=self.capacity.counted,
            wishes=OwnerPreferences(buffer=BUFFER),
        )
        return Service(
            name="agent",
            sender=f"agent-{self.node}",
            build=lambda now: AgentCore(self.node, machine, self._recover(), now),
            store=self,
            follows=("orchestrator",),
            node=self.node,
            has_service_login=False,
        )

    @property
    def in_use(self) -> Resources:
        return total(runner.grant.room for runner in self.runners.values() if runner.has_processes)

    def read(self, query: Query[Any]) -> Any:
        return bytes(query.size) if isinstance(query, messages.ReadSpool) else False

    def perform(self, action: Action) -> None:
        match action:
            case messages.Start(ident, grant):
                kind = _kind_of(grant)
                self.runners[ident] = kind(
                    ident, self.node, grant, self._environment, self._journal
                )
                self._highest = ident
                if grant.at_most_once:
                    self._highest_on_disk = ident
            case messages.Tell(order):
                self.runners[order.allocation].obey(order)
            case messages.Abandon(ident):
                self.runners[ident].abandon()
            case messages.Trim(ident, confirmed) if ident in self.runners:
                runner = self.runners[ident]
                del runner.entries[: confirmed - runner.trimmed]
                runner.trimmed = confirmed
            case messages.Flush(ident) if ident in self.runners:
                runner = self.runners[ident]
                runner.flushed = runner.trimmed + len(runner.entries)
            case messages.Discard(ident):
                self.runners.pop(ident, None)
            case messages.Heard(MeasureOrdered() as order) if self.post:
                self.post(messages.Say(measured(order)))

    def lose_agent(self) -> None:
        self.post = None
        for runner in self.runners.values():
            runner.orphaned = True
            runner.advance()

    def lose_power(self) -> None:
        """Call it with no agent. Whatever was not flushed is gone."""
        self._highest = self._highest_on_disk
        for runner in list(self.runners.values()):
            runner.end = None
            runner.kill()
            if runner.flushed is None:
                del self.runners[runner.id]
            else:
                del runner.entries[max(0, runner.flushed - runner.trimmed) :]

    def _recover(self) -> Recovered:
        for runner in self.runners.values():
            runner.orphaned = False
        found = [
            (r.grant, Journalled(r.id, r.trimmed, list(r.entries), r.end))
            for r in self.runners.values()
        ]
        return Recovered(max([self._highest, *self.runners]), found)

    def _journal(self, runner: Runner, entries: list[Entry]) -> None:
        first = runner.trimmed + len(runner.entries)
        runner.entries += entries
        if self.post:
            self.post(Journalled(runner.id, first, entries, runner.end))
