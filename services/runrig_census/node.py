"""What the census keeps about a node, and what it tells the others."""

from runrig_shared import ways
from runrig_shared.config import Config
from runrig_shared.events.agent import Machine
from runrig_shared.events.apps import Pace
from runrig_shared.events.base import Model
from runrig_shared.events.values import NodeInfo, NodeState


class NodeRecord(Model):
    id: str
    name: str
    owner: str
    machine: Machine | None = None  # None until its agent first speaks
    drained: str = ""  # each of these is a reason, or empty
    lost: str = "its agent has not connected yet"
    quarantined: str = ""
    quarantined_at: float = 0.0
    agent_stopped: bool = False
    left_idle: bool = False  # it holds nothing, so its silence is no fault
    removed_at: float | None = None

    def offered_memory(self, reserved: int) -> int:
        if self.machine is None:
            return 0
        memory = self.machine.memory
        return memory if self.machine.memory_given else max(memory - reserved, memory // 2)

    def info(self, config: Config, paces: tuple[tuple[str, str, Pace], ...] = ()) -> NodeInfo:
        (state, reason), pool = self._state(), config.pools.of_node(self.name)
        if (machine := self.machine) is None:
            return NodeInfo(
                id=self.id, name=self.name, state=state, reason=reason, connected=False, pool=pool
            )
        return NodeInfo(
            id=self.id,
            name=self.name,
            state=state,
            reason=reason,
            connected=not (self.lost or self.agent_stopped),
            capacity=ways.capacity(
                machine.millicpus, self.offered_memory(config.reserved_memory), machine.gpus
            ),
            only_for=None if machine.takes_all_users else self.owner,
            enforcement=machine.enforcement,
            labels=machine.labels,
            pool=pool,
            host=machine.host,
            gpus=machine.gpus,
            cached=machine.cached,
            cramped=machine.cramped,
            paces=paces,
        )

    def _state(self) -> tuple[NodeState, str]:
        if self.removed_at is not None:
            return "removed", ""
        if self.lost:
            return "lost", self.lost
        if self.quarantined:
            return "quarantined", self.quarantined
        if self.drained or self.agent_stopped:
            stopped = "its agent left, as it had no work" if self.left_idle else ""
            return "draining", self.drained or stopped or "its agent has stopped"
        if self.machine and self.machine.trouble:
            return "draining", self.machine.trouble
        return "up", ""
