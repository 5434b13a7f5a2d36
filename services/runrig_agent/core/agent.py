"""The agent's core: carries out orders, and reports until it is heard."""

from runrig_agent.core import messages
from runrig_agent.core.held_allocation import HeldAllocation
from runrig_agent.core.idle_exit import IdleExit
from runrig_agent.core.messages import Journalled, Progressed, Recovered
from runrig_agent.core.output_upload import Shipping, Source
from runrig_agent.core.pacing import BRISK, FRUGAL
from runrig_agent.core.use_reports import UseReports
from runrig_agent.ipc.entry import spool_name
from runrig_shared import routing_keys
from runrig_shared.events.agent import PROTOCOL, Machine, NodeHeartbeat, Results, ResultsReported
from runrig_shared.events.base import Event
from runrig_shared.events.census import MeasureOrdered, NodeDismissed, NodeWelcomed
from runrig_shared.events.gateway import ExecOrdered, HashOrdered, OutputStored
from runrig_shared.events.monitor import IterationsTaken
from runrig_shared.events.orchestrator import Order, OrdersGiven
from runrig_shared.events.runtime import SnapshotWanted
from runrig_shared.job.states import STREAMS
from runrig_shared.scheduling.resources import Resources, total
from runrig_shared.service.core import (
    Connected,
    Core,
    Effects,
    Local,
    Now,
    Stopping,
    earliest,
    read,
)
from runrig_shared.service.metrics import Samples
from runrig_shared.units import format_size

UNWELCOMED_INTERVAL = 0.5
DEPARTING = "its agent is leaving, as it has no work"
REPORTS_PER_EVENT = 12  # Each is a megabyte at most, and RabbitMQ takes messages up to 16.


class Dismissed(Local):
    """The gateway says that the node was removed, which the census could not tell it."""


def _concerns_runner(held: HeldAllocation, order: Order) -> bool:
    """Most orders only confirm results, and all of them repeat a changed time limit."""
    new_limit = order.time_limit not in (None, held.time_limit)
    moves = order.positions or order.recall or order.stop or order.close or order.peers
    return bool(moves or order.signals or new_limit or order.read_to > held.read_to)


def _reserved(held: HeldAllocation) -> int:
    """An allocation that takes no room may still have a memory limit."""
    return held.grant.room.memory or held.grant.memory_limit or 0


class AgentCore(Core):
    def __init__(
        self,
        node: str,
        machine: Machine,
        recovered: Recovered,
        now: Now,
        idle_exit: float | None = None,
        retires_at: float | None = None,
    ) -> None:
        """From `retires_at` it takes no work, and leaves as soon as what it has is gone."""
        self._retires_at, self._is_retiring = retires_at, False
        self._node, self._machine = node, machine
        self._bindings = frozenset({routing_keys.to_node(node)})
        self._held: dict[int, HeldAllocation] = {}
        self._highest = recovered.highest
        self._untrusted = routing_keys.is_untrusted(node)
        self._pacing = FRUGAL if self._untrusted else BRISK
        self._shipping = Shipping(node, self._pacing)
        self._use = UseReports(node, self._held)
        self._unwelcomed_interval = UNWELCOMED_INTERVAL
        self._quiet_until = 0.0
        self._deferred = False  # Reports are waiting for the quiet time to end.
        self._welcome = NodeWelcomed(node=node, interval=0, memory=0)
        self._beat_at = now.mono
        self._has_snapshot = False  # A snapshot says which results are confirmed already.
        self._dismissed = False
        self._idle_exit = IdleExit(idle_exit)
        self._adopted = {journalled.allocation for _, journalled in recovered.allocations}
        self._left_running: set[int] = set()  # These do not delay an idle exit.
        for grant, journalled in recovered.allocations:
            ident, first = journalled.allocation, journalled.first
            self._held[ident] = HeldAllocation(
                ident, grant, self._pacing, confirmed=first, sent=first
            )
            self._use.follow(self._held[ident], since=now.wall)
            self._take_journal(journalled)

    def bindings(self) -> frozenset[str]:
        return self._bindings

    def samples(self) -> Samples:
        return {"allocations": len(self._held)}

    def handle(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case Journalled():
                self._take_journal(event)
            case OrdersGiven() if not self._dismissed:
                yield from self._take_orders(event, now)
            case Progressed():
                yield from self._take_progress(event)
            case messages.UseRead():
                self._use.take_reading(event, now)
            case messages.GpusSeen():
                if self._use.take_look(event, now):
                    self._beat_at = now.mono
            case OutputStored():
                self._shipping.take_receipts(event, now)
            case messages.Say():
                yield event.event
            case MeasureOrdered() | ExecOrdered() | HashOrdered() | IterationsTaken() if (
                not self._untrusted
            ):
                yield messages.Heard(event)
            case _:
                yield from self._take_node_event(event, now)

    def _take_node_event(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case NodeWelcomed():
                self._welcome, self._beat_at = event, min(self._beat_at, now.mono + event.interval)
                self._idle_exit.take_welcome(now.mono)
            case messages.MachineChanged():
                self._machine, self._beat_at = event.machine, now.mono
            case messages.Inspected():
                self._idle_exit.after, self._left_running = 0, self._adopted - {event.allocation}
            case Connected():
                yield from self._take_connection(now)
            case NodeDismissed() | Dismissed():
                self._dismissed = True
                for held in self._held.values():
                    yield from self._give_up(held)
            case Stopping():
                yield self._heartbeat(now, leaving=True)
                self._beat_at = now.mono + UNWELCOMED_INTERVAL

    def settle(self, now: Now) -> Effects:
        for held in [held for held in self._held.values() if held.gone and held.end]:
            del self._held[held.id]
            if self._use.forget(held.id, now):
                self._beat_at = now.mono
            yield messages.Discard(held.id)
        if self._dismissed and not self._held:
            yield messages.Leave()
        yield from self._start_waiting()
        self._deferred = now.mono < self._quiet_until
        if self._has_snapshot and not self._deferred:
            self._quiet_until = now.mono + self._pacing.gap
            yield from self._use.report(now)
            yield from self._shipping.ship(now)
            yield from self._report(now)
        if self._retires_at and self._retires_at <= now.mono and not self._is_retiring:
            self._is_retiring, self._idle_exit.after, self._beat_at = True, 0, now.mono
            self._idle_exit.stay()
        if self._idle_exit.after is not None:
            yield from self._depart_if_idle(now)
        if now.mono >= self._beat_at:
            yield from self._beat(now)

    def wake_at(self) -> float | None:
        due = earliest(
            self._beat_at,
            self._idle_exit.wake_at(),
            None if self._is_retiring else self._retires_at,
        )
        if not self._has_snapshot:
            return due
        if self._deferred:
            return earliest(due, self._quiet_until)
        again = (held.send_again_at for held in self._held.values() if not held.gone)
        return earliest(due, self._shipping.wake_at(), self._use.wake_at(), *again)

    def _take_connection(self, now: Now) -> Effects:
        self._beat_at, self._unwelcomed_interval = now.mono, UNWELCOMED_INTERVAL
        if self._untrusted:  # The services must hear it is back before its results.
            yield from self._beat(now)
        self._shipping.rewind()
        for held in self._held.values():
            held.rewind()
        if not self._has_snapshot:  # The first request went out before the link was up.
            yield self._snapshot_wanted()

    def _beat(self, now: Now) -> Effects:
        wait = self._unwelcomed_interval
        self._beat_at = now.mono + (self._interval() or wait)
        longer = UNWELCOMED_INTERVAL if self._interval() else 2 * wait
        self._unwelcomed_interval = min(longer, self._pacing.longest_unwelcomed)
        yield self._heartbeat(now)

    def _interval(self) -> float:
        """The census answers a heartbeat whose interval is 0, which shows that it has heard."""
        idle_exit = self._idle_exit
        return 0 if idle_exit.announced and not idle_exit.heard else self._welcome.interval

    def _heartbeat(self, now: Now, leaving: bool = False) -> NodeHeartbeat:
        machine = self._use.with_idle_gpus(self._machine)
        if (self._idle_exit.announced or self._is_retiring) and not machine.trouble:
            trouble = "its lifetime is ending" if self._is_retiring else DEPARTING
            machine = machine.model_copy(update={"trouble": trouble})
        return NodeHeartbeat(
            protocol=PROTOCOL,
            node=self._node,
            machine=machine,
            interval=self._interval(),
            memory=self._welcome.memory,
            leaving=leaving,
            retires_in=self._retires_at and max(0.0, self._retires_at - now.mono),
            idle=leaving and self._idle_exit.cleared and not self._held,
        )

    def _snapshot_wanted(self) -> SnapshotWanted:
        return SnapshotWanted(owner="orchestrator", streams=tuple(self._bindings), node=self._node)

    def _depart_if_idle(self, now: Now) -> Effects:
        idle_exit = self._idle_exit
        announced = idle_exit.announced
        if self._held.keys() - self._left_running:
            idle_exit.stay()
        elif idle_exit.idle(now.mono):
            yield self._snapshot_wanted()
        if idle_exit.announced != announced:
            self._beat_at = now.mono
        if idle_exit.done:
            yield messages.Depart()

    def _take_orders(self, event: OrdersGiven, now: Now) -> Effects:
        if event.snapshot:
            if not self._has_snapshot:
                self._idle_exit.stay()  # Until now it could not have been given work.
            self._has_snapshot = True
            named = {order.allocation for order in event.orders}
            self._idle_exit.take_snapshot()
            for held in self._held.values():
                if held.id not in named:
                    yield from self._give_up(held)
        for order in event.orders:
            if order.grant and order.allocation not in self._held:
                held = HeldAllocation(order.allocation, order.grant, self._pacing)
                self._held[order.allocation] = held
                self._use.follow(held)
                if order.allocation > self._highest and not order.confirmed:
                    held.waiting_orders = []
                else:  # It was started here once, and its folder has been lost.
                    held.end, held.confirmed, held.sent = "lost", order.confirmed, order.confirmed
            if order.allocation in self._held:
                yield from self._obey(self._held[order.allocation], order, now)

    def _obey(self, held: HeldAllocation, order: Order, now: Now) -> Effects:
        if order.gone:
            yield from self._give_up(held)
            return
        if done := held.confirm(order.confirmed, now.mono):
            spools: list[str] = []
            for entry in done:
                if entry.spooled:
                    yield from self._shipping.confirm(held.id, entry)
                    spools += (spool_name(entry.task, entry.attempt, s) for s in entry.spooled)
            yield messages.Trim(held.id, held.confirmed, spools)
        if held.waiting_orders is not None:
            held.waiting_orders.append(order)
        elif not held.end and _concerns_runner(held, order):
            held.time_limit, held.read_to = order.time_limit, max(held.read_to, order.read_to)
            yield messages.Tell(order)

    def _give_up(self, held: HeldAllocation) -> Effects:
        if held.gone:
            return
        held.gone = True
        for entry in held.entries[: held.sent - held.confirmed]:
            yield from self._shipping.confirm(held.id, entry)
        self._shipping.forget(held.id)
        if held.waiting_orders is not None:
            held.waiting_orders, held.end = None, "closed"
        elif not held.end:
            yield messages.Abandon(held.id)

    def _start_waiting(self) -> Effects:
        """The orchestrator frees a lost node's room, but here it is not free until it is empty."""
        blocked = False  # Only an allocation that takes no room may overtake one that waits.
        for held in self._held.values():
            if held.waiting_orders is None:
                continue
            live = [h for h in self._held.values() if h.waiting_orders is None and not h.end]
            stale = [other for other in live if other.gone]
            if any(held.grant.room[:3]) and (stale or blocked or self._untrusted):
                wanted = total(Resources(*each.grant.room[:2]) for each in (*live, held))
                in_use = {uuid for other in stale for uuid in other.grant.gpus}
                fits = self._capacity().holds(wanted)
                if blocked or (stale and not fits) or in_use.intersection(held.grant.gpus):
                    blocked = True
                    continue
                if not fits:  # It exceeds the owner's offer, so its tasks go back unstarted.
                    held.waiting_orders, held.end = None, "closed"
                    continue
            self._highest = max(self._highest, held.id)
            yield messages.Start(held.id, held.grant)
            yield from map(messages.Tell, held.waiting_orders)
            held.waiting_orders = None

    def _capacity(self) -> Resources:
        offered = self._machine.memory
        return Resources(self._machine.millicpus, min(offered, self._welcome.memory or offered))

    def _take_journal(self, journalled: Journalled) -> None:
        if held := self._held.get(journalled.allocation):
            for entry in held.take(journalled):
                if entry.spooled and not held.gone:
                    self._shipping.offer_final(held.id, held.grant, entry)

    def _take_progress(self, progress: Progressed) -> Effects:
        held = self._held.get(progress.allocation)
        if held is None or held.gone or held.end:
            return
        held.progress = progress
        for stream, size in zip(STREAMS, progress.spooled, strict=True):
            if size and self._pacing.live:
                source = Source(held.id, progress.task, progress.attempt, stream)
                self._shipping.offer(source, held.grant, size)
        yield from self._relieve_memory_pressure()

    def _relieve_memory_pressure(self) -> Effects:
        """A task with no limit may pass what it reserved, until the node runs short."""
        running = [(held, held.progress) for held in self._held.values() if held.progress]
        held, worst = max(running, key=lambda pair: pair[1].memory - _reserved(pair[0]))
        if worst.memory <= _reserved(held):
            return
        used = sum(progress.memory for _, progress in running)
        if used > self._capacity().memory or (yield from read(messages.MemoryIsShort())):
            held.progress = None
            reserved = format_size(_reserved(held))
            detail = (
                f"it used {format_size(worst.memory)}, past the {reserved} that it reserved, "
                "and the node ran short: ask for more with --memory"
            )
            yield messages.KillForMemory(held.id, worst.task, detail)

    def _report(self, now: Now) -> Effects:
        wanted = [held for held in self._held.values() if not held.gone]
        for held in wanted:
            if held.send_again_at is not None and held.send_again_at <= now.mono:
                held.rewind()
                held.repeats += 1
                yield messages.Flush(held.id)
        if self._pacing.unconfirmed is not None:
            yield from self._report_within(self._pacing.unconfirmed, wanted, now)
            return
        reports: list[Results] = []
        for held in wanted:
            while results := held.report(self._shipping.shipped, now.mono):
                reports.append(results)
        for start in range(0, len(reports), REPORTS_PER_EVENT):
            part = tuple(reports[start : start + REPORTS_PER_EVENT])
            yield ResultsReported(node=self._node, results=part)

    def _report_within(self, most: int, wanted: list[HeldAllocation], now: Now) -> Effects:
        """Send one message that keeps to the limit on unconfirmed bytes. The rest follow later."""
        reports, left = [], most - sum(held.unconfirmed for held in wanted)
        for held in wanted:
            before = held.unconfirmed
            if results := held.report(self._shipping.shipped, now.mono, left):
                reports.append(results)
                left -= held.unconfirmed - before
        if reports:
            yield ResultsReported(node=self._node, results=tuple(reports))
