"""Runs a batch of messages through a core, commits its changes, and returns what to publish.

The engine has no clock, socket or task of its own, so a test can drive it as the runtime does.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from runrig_shared import errors, routing_keys
from runrig_shared.events.agent import NodeHeartbeat
from runrig_shared.events.base import Event, Reply, Request, StreamEvent
from runrig_shared.events.runtime import (
    HEARTBEAT_INTERVAL,
    DeadLetter,
    Heartbeat,
    ListRecent,
    RecentListed,
    Refused,
    SnapshotWanted,
    StreamCheck,
    StreamMark,
)
from runrig_shared.messaging.codec import Envelope, Message, Undecodable, decode, encode
from runrig_shared.messaging.streams import StreamReader
from runrig_shared.service import untrusted_filter
from runrig_shared.service.core import (
    Action,
    Change,
    Connected,
    Core,
    Local,
    LogLine,
    Now,
    Query,
    Steps,
    Stopping,
    earliest,
)
from runrig_shared.service.metrics import Samples
from runrig_shared.service.recent_messages import RecentMessages
from runrig_shared.service.store import Store

T = TypeVar("T")

NODE_CHECK_INTERVAL = 3.0
UNTRUSTED_CHECK_INTERVAL = 30.0  # There may be thousands. Each checks at once when it connects.
DEAD_LETTER_BYTES = 16 << 10

# These would crowd out the recent messages that `runrig events` shows.
_ROUTINE = (Heartbeat, NodeHeartbeat, StreamCheck, ListRecent, RecentListed)


@dataclass(frozen=True)
class Service:
    """What the runtime needs to know to run a service."""

    name: str
    sender: str  # The name again, or NAME-SUFFIX for one of several copies.
    build: Callable[[Now], Core]  # Loads the core from the store, at the start and after a fault.
    store: Store = field(default_factory=Store)
    follows: tuple[str, ...] = ()  # The services whose streams it reads.
    node: str | None = None  # Set if the service is an agent.
    has_service_login: bool = True  # False for an agent that may use only its node's keys.


@dataclass
class Output:
    messages: list[Message] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)  # These answer the service's own requests.
    log_lines: list[LogLine] = field(default_factory=list)


@dataclass
class _Batch:
    """Effects that wait for the commit."""

    changes: list[Change] = field(default_factory=list)
    events: list[tuple[Event, str]] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    log_lines: list[LogLine] = field(default_factory=list)
    snapshots: dict[str, None] = field(default_factory=dict)  # An ordered set of streams' keys.
    cause: str = ""  # The id of the event being handled.


_Input = tuple[Message, Envelope] | Local


class Engine:
    def __init__(
        self,
        service: Service,
        pid: int = 0,
        measure: Callable[[], Samples] = dict,
        aligned: bool = False,
    ) -> None:
        """`aligned` puts heartbeats on whole seconds, so all services wake an idle machine once."""
        self.service = service
        self.core: Core | None = None
        self.problem = ""
        self.counters: Counter[str] = Counter()
        self.bindings: frozenset[str] = frozenset()
        self.untrusted_filter = untrusted_filter.UntrustedFilter()
        self._log = logging.getLogger(f"runrig.{service.name}")
        self._pid, self._measure, self._aligned = pid, measure, aligned
        self._epoch = 0
        self._sent = 0
        self._stream_numbers: dict[str, int] = {}
        self._reader = StreamReader()
        self._recent = RecentMessages()
        self._core_bindings: frozenset[str] | None = None
        self._heartbeat_at = 0.0
        self._retry_at = 0.0
        self._must_resync = True
        self._leaving = False

    def wake_at(self) -> float:
        own = self.core.wake_at() if self.core else self._retry_at
        due = earliest(self._heartbeat_at, own, self.untrusted_filter.wake_at())
        assert due is not None
        return due

    def step(self, inputs: Sequence[Message | Local], now: Now) -> Output:
        out = Output()
        pending = deque([self._decode(inputs, now, out)])
        while pending:
            batch = pending.popleft()
            try:
                self._run(batch, now, out)
            except errors.Superseded:
                raise
            except errors.StoreError as error:
                self._discard_core(str(error), now.mono + HEARTBEAT_INTERVAL)
                self._refuse(batch, now, out)
            except Exception as error:
                self._log.exception("a handler failed; rebuilding from the store")
                # With no input to blame, the same fault would come again at once.
                self._discard_core(f"a handler failed: {error!r}", now.mono + (0 if batch else 1))
                if len(batch) > 1:  # Run them singly, to find the one at fault and keep the others.
                    pending.extendleft([item] for item in reversed(batch))
                elif batch and not isinstance(batch[0], Local):
                    message, _ = batch[0]
                    self._dead_letter(message, self.problem, now, out)
                    self._refuse(batch, now, out)
                    if message.key.startswith(untrusted_filter.PREFIX):  # Rebuilding is costly.
                        self.untrusted_filter.count(routing_keys.subject(message.key), "malformed")
        self._send_upkeep(now, out)
        return out

    def to_message(self, event: Event, now: Now, cause: str = "", seq: int = 0) -> Message:
        self._sent += 1
        sender = self.service.sender
        ident = f"{sender}:{self._epoch}:{self._sent}"
        message = encode(Envelope(event, sender, ident, cause, self._epoch, seq, now.wall))
        if not isinstance(event, _ROUTINE):
            self._recent.add(message)
        return message

    def _decode(self, inputs: Sequence[Message | Local], now: Now, out: Output) -> list[_Input]:
        batch: list[_Input] = []
        for item in inputs:
            if isinstance(item, Local):
                self._must_resync |= isinstance(item, Connected)
                self._leaving |= isinstance(item, Stopping)
                batch.append(item)
                continue
            self.counters["received"] += 1
            if (envelope := self._decode_one(item, now, out)) is None:
                continue
            event = envelope.event
            if item.key.startswith("from.") and not isinstance(event, _ROUTINE):
                self._recent.add(item)  # Nobody can ask an agent for its recent messages.
            if isinstance(event, Reply):
                out.replies.append(event)
            elif isinstance(event, ListRecent):
                reply = RecentListed(ask=event.ask, messages=self._recent.messages())
                out.messages.append(self.to_message(reply, now, envelope.id))
            else:
                batch.append((item, envelope))
        return batch

    def _decode_one(self, message: Message, now: Now, out: Output) -> Envelope | None:
        if message.key.startswith(untrusted_filter.PREFIX):
            if (envelope := self.untrusted_filter.admit(message, now.mono)) is None:
                self.counters["turned_away"] += 1
            return envelope
        try:
            return decode(message)
        except Undecodable as error:
            self._dead_letter(message, str(error), now, out)
            return None

    def _run(self, inputs: list[_Input], now: Now, out: Output) -> None:
        batch = _Batch()
        if self.core is None:
            if now.mono < self._retry_at:
                self._refuse(inputs, now, out)
                return
            self.core = self._build(now)
            self._rebind()
            batch.snapshots = dict.fromkeys(self.core.streams())
        core = self.core
        if now.mono >= self._heartbeat_at:
            self.service.store.check()
        for item in inputs:
            if isinstance(item, Local):
                self._collect_effects(core.handle(item, now), batch)
            else:
                self._handle(core, item[1], now, batch)
        self._collect_effects(core.settle(now), batch)
        snapshots = self._snapshots(core, batch)
        if batch.changes:
            self.service.store.write(batch.changes)
        self.service.store.commit()

        self.problem = ""
        # Replies go last. Whoever asked for work then waits for it, so its orders are more urgent.
        batch.events.sort(key=lambda each: isinstance(each[0], Reply))
        for event, cause in [*snapshots, *batch.events]:
            out.messages.append(self.to_message(event, now, cause, self._next_stream_number(event)))
        out.actions += batch.actions
        out.log_lines += batch.log_lines

    def _build(self, now: Now) -> Core:
        store = self.service.store
        self._epoch = store.next_epoch(max(self._epoch + 1, int(now.wall * 1000)))
        core = self.service.build(now)
        store.commit()
        self._stream_numbers = {}
        self._reader = StreamReader()
        self._must_resync = True
        return core

    def _handle(self, core: Core, envelope: Envelope, now: Now, batch: _Batch) -> None:
        event, batch.cause = envelope.event, envelope.id
        if isinstance(event, SnapshotWanted):
            batch.snapshots.update(dict.fromkeys(event.streams))
            if not event.streams:
                self._heartbeat_at = now.mono
        elif isinstance(event, StreamCheck):
            number = self._stream_numbers.get(routing_keys.to_node(event.node))
            if (event.epoch, event.seq) != (self._epoch, number):
                batch.events.append((StreamMark(node=event.node), batch.cause))
        elif isinstance(event, StreamEvent) and not self._listens_to(event.key):
            pass  # It was on its way when the key was unbound.
        elif self._reader.accept(envelope) and not isinstance(event, StreamMark):
            if isinstance(event, Heartbeat) and event.service in self.service.follows:
                self._reader.check_heartbeat(event, self._listens_to)
            try:
                self._collect_effects(core.handle(event, now), batch)
            except errors.Refused as refusal:
                if not isinstance(event, Request):
                    raise
                reply = Refused(
                    ask=event.ask, code=refusal.code, message=str(refusal), cause=refusal.cause
                )
                batch.events.append((reply, batch.cause))
            self._rebind()

    def _collect_effects(self, steps: Steps[T], batch: _Batch) -> T:
        answer = None
        while True:
            try:
                effect = steps.send(answer)
            except StopIteration as stop:
                result: T = stop.value
                return result
            answer = None
            if isinstance(effect, Change):
                batch.changes.append(effect)
            elif isinstance(effect, Action):
                batch.actions.append(effect)
            elif isinstance(effect, LogLine):
                batch.log_lines.append(effect)
            elif isinstance(effect, Query):
                if batch.changes:
                    self.service.store.write(batch.changes)
                    batch.changes = []
                answer = self.service.store.read(effect)
            else:
                batch.events.append((effect, batch.cause))

    def _snapshots(self, core: Core, batch: _Batch) -> list[tuple[Event, str]]:
        """The snapshots that were asked for, and one to open each stream that is new."""
        for event, _ in batch.events:
            if isinstance(event, StreamEvent) and event.key not in self._stream_numbers:
                batch.snapshots[event.key] = None
        snapshots = (self._collect_effects(core.snapshot(key), batch) for key in batch.snapshots)
        return [(snapshot, batch.cause) for snapshot in snapshots if snapshot]

    def _next_stream_number(self, event: Event) -> int:
        if not isinstance(event, StreamEvent):
            return 0
        key = event.key
        if key not in self._stream_numbers and not routing_keys.is_to_node(key):
            self._heartbeat_at = 0.0  # Readers learn of a new stream from the heartbeat.
        self._stream_numbers[key] = number = self._stream_numbers.get(key, 0) + 1
        return number

    def _discard_core(self, problem: str, retry_at: float) -> None:
        if problem != self.problem:
            self._log.error("%s", problem)
        self.counters["faults"] += 1
        self.core, self.problem, self._retry_at = None, problem, retry_at
        self.service.store.rollback()

    def _refuse(self, inputs: list[_Input], now: Now, out: Output) -> None:
        for item in inputs:
            if not isinstance(item, Local) and isinstance(request := item[1].event, Request):
                message = f"the {self.service.name} cannot answer: {self.problem}"
                reply = Refused(ask=request.ask, code="unavailable", message=message)
                out.messages.append(self.to_message(reply, now, item[1].id))

    def _dead_letter(self, message: Message, reason: str, now: Now, out: Output) -> None:
        self._log.warning("dead letter on %s: %s", message.key, reason)
        self.counters["dead_letters"] += 1
        letter = DeadLetter(
            reader=self.service.sender,
            reason=reason[:1000],
            original_key=message.key,
            body=message.body[:DEAD_LETTER_BYTES],
            node=self.service.node,
        )
        out.messages.append(self.to_message(letter, now))

    def _listens_to(self, key: str) -> bool:
        return key in self.bindings or f"{key.partition('.')[0]}.*" in self.bindings

    def _rebind(self) -> None:
        wanted = self.core.bindings() if self.core else self._core_bindings or frozenset()
        if wanted is self._core_bindings or wanted == self._core_bindings:
            return
        service = self.service
        own = []
        if service.has_service_login:
            own += [routing_keys.inbox(service.name), routing_keys.inbox(service.sender)]
            own.append(routing_keys.reply(f"{service.sender}.*"))
        if not service.node:
            own += map(routing_keys.heartbeat, service.follows)
        self._core_bindings, self.bindings = wanted, wanted.union(own)
        self._reader.forget(lambda _, key: not self._listens_to(key))
        self._must_resync = True

    def _send_upkeep(self, now: Now, out: Output) -> None:
        """Add the heartbeats, requests for snapshots and reports of offences that are due."""
        self._rebind()
        service, node = self.service, self.service.node
        events: list[Event] = []
        if self._must_resync:
            self._must_resync, self._heartbeat_at = False, now.mono
            for owner in service.follows:
                if node:
                    self._reader.need_snapshot(owner, routing_keys.to_node(node))
                else:
                    events.append(SnapshotWanted(owner=owner))
        if now.mono >= self._heartbeat_at or self._leaving:
            events += self._heartbeats(now)
        for owner, streams in self._reader.snapshots_to_request(now.mono).items():
            events.append(SnapshotWanted(owner=owner, streams=tuple(streams), node=node))
        if offences := self.untrusted_filter.report(now.mono):
            events.append(offences)
        out.messages += (self.to_message(event, now) for event in events)

    def _heartbeats(self, now: Now) -> list[Event]:
        service, node = self.service, self.service.node
        if service.has_service_login:
            self._heartbeat_at = now.mono + HEARTBEAT_INTERVAL
            if self._aligned:
                self._heartbeat_at -= self._heartbeat_at % HEARTBEAT_INTERVAL
        elif routing_keys.is_untrusted(node or ""):
            self._heartbeat_at = now.mono + UNTRUSTED_CHECK_INTERVAL
        else:
            self._heartbeat_at = now.mono + NODE_CHECK_INTERVAL
        events: list[Event] = []
        if node:
            for owner in service.follows:
                epoch, seq = self._reader.position(owner, routing_keys.to_node(node))
                events.append(StreamCheck(owner=owner, node=node, epoch=epoch, seq=seq))
        if service.has_service_login:
            heartbeat = Heartbeat(
                service=service.name,
                sender=service.sender,
                epoch=self._epoch,
                pid=self._pid,
                problem=self.problem,
                leaving=self._leaving,
                streams={
                    key: n
                    for key, n in self._stream_numbers.items()
                    if not routing_keys.is_to_node(key)
                },
                counters=dict(self.counters),
                metrics=self._measure(),
            )
            events.append(heartbeat)
        return events
