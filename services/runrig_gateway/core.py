"""The gateway's side of the bus: takes output from agents, and hears who is alive."""

from dataclasses import dataclass
from typing import NamedTuple

from runrig_shared import keys
from runrig_shared.core import Action, Change, Connected, Core, Effects, Local, Now, Query, read
from runrig_shared.events.agent import OutputDropped, OutputSent
from runrig_shared.events.base import Event
from runrig_shared.events.gateway import OutputStored
from runrig_shared.events.orchestrator import JobsAdvanced, JobsEnded
from runrig_shared.events.runtime import Heartbeat, OffencesSeen, SnapshotWanted
from runrig_shared.events.values import Stream

SERVICES = ("gateway", "orchestrator", "feeder", "scheduler", "census")

_BINDINGS = frozenset(
    {keys.JOBS_ENDED, keys.OFFENCES, keys.heartbeat("*"), keys.from_node("*", "gateway")}
)


class Log(NamedTuple):
    """One stream of one attempt. With the node in its name, no node can write another's."""

    job: int
    task: int
    attempt: int
    node: str
    stream: Stream


@dataclass
class Append(Query[int | None]):
    """Add what is new in `data`, durably, and give the log's size; None if the disk refused."""

    log: Log
    offset: int
    data: bytes


@dataclass
class Drop(Change):
    log: Log


@dataclass
class Heard(Action):
    """News for requests that are waiting."""

    event: JobsEnded | JobsAdvanced | Heartbeat | OutputSent | OffencesSeen


class GatewayCore(Core):
    def bindings(self) -> frozenset[str]:
        return _BINDINGS

    def handle(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case JobsEnded() | JobsAdvanced() | Heartbeat() | OffencesSeen():
                yield Heard(event)
            case OutputSent():
                size = yield from read(Append(_log(event), event.offset, event.data))
                if size is not None:
                    where = event.model_dump(exclude={"job", "offset", "data"})
                    yield OutputStored(**where, size=size)
                    yield Heard(event)
            case OutputDropped():
                yield Drop(_log(event))
            case Connected():
                yield from (SnapshotWanted(owner=service) for service in (*SERVICES, "agent"))


def _log(event: OutputSent | OutputDropped) -> Log:
    return Log(event.job, event.task, event.attempt, event.node, event.stream)
