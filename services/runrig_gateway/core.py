"""The gateway's core: it stores output from agents, and passes other events to the service."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from runrig_shared import limits, routing_keys
from runrig_shared.events.agent import Chunk, ObjectHashed, OutputDropped, OutputSent
from runrig_shared.events.base import Event
from runrig_shared.events.feeder import ConfigChanged
from runrig_shared.events.gateway import OutputStored, Receipt
from runrig_shared.events.orchestrator import (
    ComparisonWanted,
    JobsAdvanced,
    JobsEnded,
    NotificationWanted,
)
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
        routing_keys.CONFIG,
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


class Addition(NamedTuple):
    log: Log
    offset: int
    data: bytes
    whole: bool = False  # It is all of its stream.


class Appended(NamedTuple):
    size: int  # of the log
    refused: str = ""  # why nothing was added
    waits: bool = False  # for its user's storage to be counted


@dataclass
class Append(Query[dict[Log, Appended]]):
    """Add what is new in these, durably."""

    additions: list[Addition]


@dataclass
class SizeOf(Query[int]):
    log: Log


@dataclass
class Drop(Change):
    log: Log


@dataclass
class Heard(Action):
    """Pass an event on to the parts of the gateway that need a clock, requests or threads."""

    event: (
        JobsEnded
        | JobsAdvanced
        | Heartbeat
        | OffencesSeen
        | ComparisonWanted
        | NotificationWanted
        | ObjectHashed
        | ConfigChanged
    )


@dataclass
class Grew(Action):
    """Tell live readers that a chunk has been stored."""

    log: Log
    chunk: Chunk


@dataclass
class Vet(Action):
    """Find out whether an untrusted node holds the attempt that it sent this for."""

    node: str
    chunk: Chunk


@dataclass
class Park(Action):
    """Keep a chunk until it is known whether its user has room for it."""

    node: str
    chunk: Chunk


@dataclass
class Vouched(Local):
    """The answer to `Park`, and to `Vet` if the node does hold the attempt."""

    node: str
    chunk: Chunk
    max_output: int


@dataclass
class Congested(Local):
    """Nodes are to keep only this share of the usual output on its way."""

    share: float


@dataclass
class TooMuch(Action):
    """Count an offence: an untrusted node has sent more output than its job allows."""

    node: str


class GatewayCore(Core):
    def __init__(self) -> None:
        self._arrived: list[tuple[Log, Chunk]] = []  # A batch's chunks share their syncs.
        self._share = 1.0

    def bindings(self) -> frozenset[str]:
        return _BINDINGS

    def handle(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case (
                JobsEnded()
                | JobsAdvanced()
                | Heartbeat()
                | OffencesSeen()
                | ComparisonWanted()
                | NotificationWanted()
                | ObjectHashed()
                | ConfigChanged()
            ):
                yield Heard(event)
            case OutputSent() if routing_keys.is_untrusted(event.node):
                yield from (Vet(event.node, chunk) for chunk in event.chunks)
            case OutputSent():
                self._arrived += ((_log(event.node, chunk), chunk) for chunk in event.chunks)
            case Vouched():
                yield from _append_within(event.node, event.chunk, event.max_output)
            case OutputDropped() if not routing_keys.is_untrusted(event.node):
                # An untrusted node may not drop output, which may have been compared already.
                dropped = _log(event.node, event)
                self._arrived = [(log, chunk) for log, chunk in self._arrived if log != dropped]
                yield Drop(dropped)
            case Congested():
                self._share = event.share
            case Connected():
                yield from (SnapshotWanted(owner=service) for service in (*SERVICES, "agent"))

    def settle(self, now: Now) -> Effects:
        arrived, self._arrived = self._arrived, []
        if arrived:
            yield from _append(arrived, self._share)


def _append(arrived: list[tuple[Log, Chunk]], share: float = 1.0) -> Effects:
    # An untrusted node's log is sealed before it is compared, so it needs a file of its own.
    additions = [
        Addition(
            log, chunk.offset, chunk.data, chunk.whole and not routing_keys.is_untrusted(log.node)
        )
        for log, chunk in arrived
    ]
    appended = yield from read(Append(additions))
    receipts: dict[str, dict[tuple[int, Log], Receipt]] = defaultdict(dict)
    for log, chunk in arrived:
        size, refused, waits = appended[log]
        if waits:
            yield Park(log.node, chunk)
            continue
        receipts[log.node][chunk.allocation, log] = _receipt(chunk, size, refused)
        if not refused:
            yield Grew(log, chunk)
    for node, found in receipts.items():
        yield OutputStored.of(node, list(found.values()), share)


def _append_within(node: str, chunk: Chunk, max_output: int) -> Effects:
    """Store a chunk if both streams stay within the limit.

    Any excess is discarded but still confirmed, or the agent would hold its result back for ever.
    The comparison then finds that result unreadable.
    """
    log = _log(node, chunk)
    other = log._replace(stream="stderr" if chunk.stream == "stdout" else "stdout")
    end = chunk.offset + len(chunk.data)
    if end + (yield from read(SizeOf(other))) <= max_output + 2 * ROOM_FOR_THE_MARK:
        yield from _append([(log, chunk)])
        return
    yield TooMuch(node)
    if end <= limits.MAX_OUTPUT + ROOM_FOR_THE_MARK:  # no agent goes further
        yield OutputStored.of(node, [_receipt(chunk, end)])


def _receipt(chunk: Chunk, size: int, refused: str = "") -> Receipt:
    return Receipt(
        allocation=chunk.allocation,
        job=chunk.job,
        task=chunk.task,
        attempt=chunk.attempt,
        stream=chunk.stream,
        size=size,
        refused=refused,
    )


def _log(node: str, part: Chunk | OutputDropped) -> Log:
    return Log(part.job, part.task, part.attempt, node, part.stream)
