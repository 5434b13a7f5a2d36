"""What the census keeps about a node, and what it tells the other services."""

from typing import Any

from pydantic import Field

from runrig_census.nodes import vetting
from runrig_census.speeds.fleet import Caps
from runrig_shared import routing_keys
from runrig_shared.config import Config
from runrig_shared.events.agent import Machine
from runrig_shared.events.apps import Pace
from runrig_shared.events.base import Model
from runrig_shared.events.untrusted import Volunteer
from runrig_shared.events.values import NodeInfo
from runrig_shared.job.states import NodeState
from runrig_shared.scheduling import device_choices


class NodeRecord(Model):
    id: str
    name: str
    owner: str
    team: str = ""
    approved: bool = True
    machine: Machine | None = None  # None until its agent first speaks
    drained: str = ""  # Each of these three is a reason, or empty.
    lost: str = "its agent has not connected yet"
    quarantined: str = ""
    quarantined_at: float = 0.0
    agent_stopped: bool = False
    left_idle: bool = False  # It holds nothing, so its silence is no fault.
    retires_at: float | None = None
    removed_at: float | None = None
    labels: dict[str, str | None] = Field(default_factory=dict)  # These override its agent's.

    def offered_memory(self, config: Config) -> int:
        if self.machine is None:
            return 0
        memory = self.machine.memory
        if not self.machine.memory_given:
            memory = max(memory - config.reserved_memory, memory // 2)
        untrusted = routing_keys.is_untrusted(self.id)
        return min(memory, config.untrusted.max_memory) if untrusted else memory

    def pool(self, config: Config) -> str:
        """An untrusted node chooses its own name, which must not choose its pool."""
        untrusted = routing_keys.is_untrusted(self.id)
        return config.untrusted.pool if untrusted else config.pools.of_node(self.name)

    def info(
        self,
        config: Config,
        caps: Caps,
        paces: tuple[tuple[str, str, Pace], ...],
        volunteer: Volunteer | None,
    ) -> NodeInfo:
        state, reason = self.state()
        known: dict[str, Any] = {
            "id": self.id,
            "name": self.name,
            "state": state,
            "reason": reason,
            "drained": bool(self.drained),
            "pool": self.pool(config),
            "owner": self.owner,
            "team": self.team,
            "volunteer": volunteer,
        }
        if (machine := self.machine) is None:
            return NodeInfo(**known, connected=False)
        if volunteer:
            machine = vetting.capped(machine, config.untrusted, caps)
        return NodeInfo(
            **known,
            left=self.left_idle,
            retires_at=self.retires_at,
            connected=not (self.lost or self.agent_stopped),
            capacity=device_choices.capacity(
                machine.millicpus, self.offered_memory(config), machine.gpus
            ).with_counted(() if volunteer else machine.resources.items()),
            only_for=None if machine.takes_all_users else self.owner,
            enforcement=machine.enforcement,
            container_runtime=machine.container_runtime,
            labels={k: v for k, v in (machine.labels | self.labels).items() if v is not None},
            host=machine.host,
            gpus=machine.gpus,
            cached=machine.cached,
            disk_full=machine.disk_full,
            paces=paces,
        )

    def state(self) -> tuple[NodeState, str]:
        if self.removed_at is not None:
            return "removed", ""
        if self.lost:
            return "lost", self._after_drain(self.lost)
        if not self.approved:
            return "unapproved", self._after_drain(
                f"it waits for `runrig node approve {self.name}`"
            )
        if self.quarantined:
            return "quarantined", self._after_drain(self.quarantined)
        if self.drained or self.agent_stopped:
            stopped = "its agent left, as it had no work" if self.left_idle else ""
            return "draining", self.drained or stopped or "its agent has stopped"
        if self.machine and self.machine.trouble:
            return "draining", self.machine.trouble
        return "up", ""

    def _after_drain(self, reason: str) -> str:
        """A drain outlasts the node's other troubles, so they must not hide it."""
        return f"{self.drained}; {reason}" if self.drained else reason
