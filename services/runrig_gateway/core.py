"""The gateway's core: it stores output from agents, and passes other events to the service."""

from dataclasses import dataclass
from typing import NamedTuple

from runrig_shared import limits, routing_keys
from runrig_shared.events.agent import OutputDropped, OutputSent
from runrig_shared.events.base import Event
from runrig_shared.events.gateway import OutputStored
from runrig_shared.events.orchestrator import ComparisonWanted, JobsAdvanced, JobsEnded
from runrig_shared.events.runtime import Heartbeat, OffencesSeen, SnapshotWanted
from runrig_shared.job.states import Stream
from runrig_shared.service.core import (
    Action,
    Change,
    Connected,
    Core,
    Effects,
    Local,
    Now,
    Query,
    read,
)

SERVICES = ("gateway", "orchestrator", "feeder", "scheduler", "census", "monitor")
ROOM_FOR_THE_MARK = 1 << 10  # for the line that says where output was cut off

_BINDINGS = frozenset(
    {
        routing_keys.JOBS_ENDED,
        routing_keys.OFFENCES,
        routing_keys.heartbeat("*"),
        routing_keys.from_node("*", "gateway"),
    }
)


class Log(NamedTuple):
    """One stream of one attempt. With the node in its name, no node can write another's."""

    job: int
    task: int
    attempt: int
    node: str
    stream: Stream


class Appended(NamedTuple):
    size: int  # of the log
    refused: str = ""  # why nothing was added


@dataclass
class Append(Query[Appended]):
    """Add what is new in `data`, durably."""

    log: Log
    offset: int
    data: bytes


@dataclass
class SizeOf(Query[int]):
    log: Log


@dataclass
class Drop(Change):
    log: Log


@dataclass
class Heard(Action):
    """Pass an event on to the parts of the gateway that need a clock, requests or threads."""

    event: JobsEnded | JobsAdvanced | Heartbeat | OutputSent | OffencesSeen | ComparisonWanted


@dataclass
class Vet(Action):
    """Find out whether an untrusted node holds the attempt that it sent this for."""

    chunk: OutputSent


@dataclass
class Vouched(Local):
    """The answer to `Vet`, if the node does hold the attempt."""

    chunk: OutputSent
    max_output: int


@dataclass
class TooMuch(Action):
    """Count an offence: an untrusted node has sent more output than its job allows."""

    node: str


class GatewayCore(Core):
    def bindings(self) -> frozenset[str]:
        return _BINDINGS

    def handle(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case JobsEnded() | JobsAdvanced() | Heartbeat() | OffencesSeen() | ComparisonWanted():
                yield Heard(event)
            case OutputSent() if routing_keys.is_untrusted(event.node):
                yield Vet(event)
            case OutputSent():
                yield from _append(event)
            case Vouched():
                yield from _append_within(event.chunk, event.max_output)
            case OutputDropped() if not routing_keys.is_untrusted(event.node):
                # An untrusted node may not drop output, which may have been compared already.
                yield Drop(_log(event))
            case Connected():
                yield from (SnapshotWanted(owner=service) for service in (*SERVICES, "agent"))


def _append(chunk: OutputSent) -> Effects:
    size, refused = yield from read(Append(_log(chunk), chunk.offset, chunk.data))
    yield _receipt(chunk, size, refused)
    if not refused:
        yield Heard(chunk)


def _append_within(chunk: OutputSent, max_output: int) -> Effects:
    """Store a chunk if both streams stay within the limit.

    Any excess is discarded but still confirmed, or the agent would hold its result back for ever.
    The comparison then finds that result unreadable.
    """
    other = _log(chunk)._replace(stream="stderr" if chunk.stream == "stdout" else "stdout")
    end = chunk.offset + len(chunk.data)
    if end + (yield from read(SizeOf(other))) <= max_output + 2 * ROOM_FOR_THE_MARK:
        yield from _append(chunk)
        return
    yield TooMuch(chunk.node)
    if end <= limits.MAX_OUTPUT + ROOM_FOR_THE_MARK:  # no agent goes further
        yield _receipt(chunk, end)


def _receipt(chunk: OutputSent, size: int, refused: str = "") -> OutputStored:
    source = chunk.model_dump(exclude={"job", "offset", "data", "final"})
    return OutputStored(**source, size=size, refused=refused)


def _log(event: OutputSent | OutputDropped) -> Log:
    return Log(event.job, event.task, event.attempt, event.node, event.stream)
