"""The feeder's core: from demand and reports of room to targets and the window."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from runrig_feeder.apps import Apps
from runrig_feeder.explain import shares, why
from runrig_feeder.inputs.demand import Demands
from runrig_feeder.inputs.schedulers import Reports, Scheduler
from runrig_feeder.preemption.shrink_targets import shrink_targets
from runrig_feeder.queue import window, window_split
from runrig_feeder.recalculation import Sharing
from runrig_feeder.usage.ledger import Accounts, Ledger
from runrig_feeder.usage.run_time_prediction import History, Predictor
from runrig_shared import routing_keys
from runrig_shared.config import parse_config
from runrig_shared.errors import Refused
from runrig_shared.events import feeder, gateway
from runrig_shared.events.base import Event, Request, StreamEvent
from runrig_shared.events.orchestrator import DemandChanged, UsageTotalled
from runrig_shared.events.runtime import Heartbeat
from runrig_shared.events.scheduler import RoomReported
from runrig_shared.service.core import (
    Change,
    Core,
    Effects,
    Local,
    LogLine,
    Now,
    Query,
    Steps,
    Stopping,
    earliest,
    read,
)
from runrig_shared.service.metrics import Samples

TURN = 1.0  # seconds for which the order among equals stands
SCHEDULER_TIMEOUT = 2.5
PAUSE_PER_JOB = 1e-6  # With many jobs, changes are coalesced for longer.
IDLE_PAUSE = 0.05  # While no job wants more, a recalculation would only hold up the work.

_BINDINGS = frozenset({routing_keys.DEMAND, routing_keys.ROOM, routing_keys.USAGE})


@dataclass
class Stored:
    """What the core starts from."""

    config: str = ""
    version: int = 0
    accounts: Accounts = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)
    apps: list[feeder.AppRecord] = field(default_factory=list)


@dataclass
class ConfigSaved(Change):
    version: int
    text: str


@dataclass
class EarlierConfig(Query[str | None]):
    version: int


@dataclass
class UsageReport(Query[feeder.UsageShown]):
    request: gateway.ShowUsage


class FeederCore(Core):
    def __init__(self, stored: Stored, now: Now) -> None:
        self._text, self._version = stored.config, stored.version
        self._config = parse_config(stored.config)
        self._apps = Apps(stored.apps)
        self._demands = Demands()
        predictor = Predictor(stored.histories.items())
        self._ledger = Ledger(stored.accounts, predictor, self._config.shares, now)
        self._sharing = Sharing(self._config, predictor)
        self._window = window.Window()
        self._schedulers: dict[str, Scheduler] = {}
        self._targets = feeder.TargetsChanged()
        self._stale = self._forecasts_changed = False
        self._turn_at = self._pause_ends_at = self._idle_pause_ends_at = now.mono

    def bindings(self) -> frozenset[str]:
        return _BINDINGS

    def streams(self) -> Iterable[str]:
        return routing_keys.CONFIG, routing_keys.APPS, routing_keys.TARGETS

    def snapshot(self, key: str) -> Steps[StreamEvent | None]:
        yield from ()
        if key == routing_keys.CONFIG:
            return feeder.ConfigChanged(snapshot=True, text=self._text)
        if key == routing_keys.APPS:
            return self._apps.snapshot()
        if key == routing_keys.TARGETS:
            return self._targets.model_copy(update={"snapshot": True})
        readers = (s for s in self._schedulers.values() if routing_keys.window(s.name) == key)
        return next((scheduler.snapshot() for scheduler in readers), None)

    def samples(self) -> Samples:
        return {"demands": len(self._demands.by_job), "schedulers": len(self._schedulers)}

    def handle(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case DemandChanged():
                self._update_demand(event)
            case RoomReported():
                scheduler = self._heard_from(event.scheduler, now)
                if event.pools != scheduler.pools:
                    self._sharing.evictions.cluster_version += 1
                self._stale |= scheduler.record(event, now.mono)
                self._forecasts_changed |= bool(event.forecasts) and len(self._schedulers) > 1
            case UsageTotalled():
                self._ledger.record(event, now)
            case Heartbeat(service="scheduler", leaving=True):
                self._stale |= self._schedulers.pop(event.sender, None) is not None
            case Heartbeat(service="scheduler"):
                self._heard_from(event.sender, now)
            case Stopping():
                yield from self._ledger.save(now)
            case Request():
                yield from self._answer(event, now)

    def settle(self, now: Now) -> Effects:
        for scheduler in list(self._schedulers.values()):
            if now.mono >= scheduler.heard_at + SCHEDULER_TIMEOUT:
                del self._schedulers[scheduler.name]
                self._stale = True
        if self._demands.unsatisfied and now.mono >= self._turn_at:
            self._sharing.next_turn(now.mono)
            self._turn_at, self._stale = now.mono + max(TURN, self._sharing.long_pause), True
        if self._stale and now.mono >= self.recalculates_at:
            self._stale = False
            reports = Reports(list(self._schedulers.values()))
            self._sharing.recalculate(self._config, self._demands, reports, self._ledger.usage, now)
            self._pause_ends_at = now.mono + self._pause()
            self._idle_pause_ends_at = now.mono + IDLE_PAUSE
            yield from self._publish()
        elif self._forecasts_changed and not self._stale:
            yield from self._publish()
        if (save_at := self._ledger.wake_at()) is not None and save_at <= now.mono:
            yield from self._ledger.save(now)

    def wake_at(self) -> float | None:
        return earliest(
            self.recalculates_at if self._stale else None,
            self._turn_at if self._demands.unsatisfied else None,
            self._ledger.wake_at(),
            *(scheduler.heard_at + SCHEDULER_TIMEOUT for scheduler in self._schedulers.values()),
        )

    @property
    def recalculates_at(self) -> float:
        """The earliest time for the next recalculation."""
        if self._demands.unsatisfied:
            return self._pause_ends_at
        return max(self._pause_ends_at, self._idle_pause_ends_at)

    def _pause(self) -> float:
        return PAUSE_PER_JOB * len(self._demands.by_job) + self._sharing.pause

    def _answer(self, request: Request, now: Now) -> Effects:
        match request:
            case gateway.ExplainWait():
                reports = Reports(self._schedulers.values())
                found = why.why_waiting(
                    request.job, request.like, self._demands, reports, self._sharing, now
                )
                yield feeder.WaitExplained(ask=request.ask, reasons=tuple(found))
            case gateway.NameWaits():
                reports = Reports(self._schedulers.values())
                codes = why.codes(request.jobs, self._demands, reports, self._sharing)
                yield feeder.WaitsNamed(ask=request.ask, codes=tuple(codes))
            case gateway.ApplyConfig():
                if request.text != self._text:
                    yield from self._apply(request.text, now)
                yield from self._show_config(request.ask, self._version)
            case gateway.ShowConfig():
                yield from self._show_config(request.ask, request.version)
            case gateway.AddApp() | gateway.DeprecateApp() | gateway.ListApps():
                yield from self._apps.answer(request, self._config.plan_classes, now.wall)
            case gateway.ShowShares():
                usage = self._ledger.usage
                yield feeder.SharesShown(
                    ask=request.ask,
                    version=self._version,
                    half_life=usage.settings.half_lives.size,
                    branches=tuple(shares.branch_views(usage, self._demands, now.wall)),
                )
            case gateway.ShowUsage():
                yield from self._ledger.save(now)
                yield (yield from read(UsageReport(request)))

    def _apply(self, text: str, now: Now) -> Effects:
        config = parse_config(text)
        for job, demand in self._demands.by_job.items():
            name = demand.job_class
            if name in self._config.classes.by_name and name not in config.classes.by_name:
                raise Refused(
                    "conflict",
                    f"the class {name} is in use, by job {job} for one: let its jobs end, or "
                    f"move them with `runrig update {job} --class NAME`",
                )
        self._apps.check_config(self._config.plan_classes, config.plan_classes)
        self._text, self._config, self._stale = text, config, True
        self._version += 1
        self._sharing.evictions.cluster_version += 1
        self._ledger.configure(config.shares, now)
        yield ConfigSaved(self._version, text)
        yield LogLine("configuration applied", {"version": self._version})
        yield feeder.ConfigChanged(snapshot=True, text=text)  # It must go before the reply.

    def _show_config(self, ask: str, wanted: int | None) -> Effects:
        version, config = self._version, self._config
        if wanted is not None and wanted != version:
            if (text := (yield from read(EarlierConfig(wanted)))) is None:
                raise Refused("not-found", f"version {wanted} is not kept: the latest is {version}")
            version, config = wanted, parse_config(text)
        yield feeder.ConfigShown(ask=ask, text=config.as_toml(), version=version)

    def _heard_from(self, name: str, now: Now) -> Scheduler:
        if name not in self._schedulers:
            self._schedulers[name] = Scheduler(name, now.mono)
            self._stale = True
        self._schedulers[name].heard_at = now.mono
        return self._schedulers[name]

    def _update_demand(self, event: DemandChanged) -> None:
        known = self._demands.by_job
        gone = known.keys() - {d.job for d in event.jobs} if event.snapshot else event.gone
        if gone or any(demand.job not in known for demand in event.jobs):
            self._sharing.evictions.cluster_version += 1
        for demand in event.jobs:
            self._demands.put(demand)
        for job in sorted(job for job in gone if job in known):
            self._demands.remove(job)
            self._sharing.evictions.forget(job)
        for ran in event.ran:
            self._ledger.predictor.learn(ran)
        self._demands.count_unlisted(event.unlisted, event.snapshot)
        self._stale |= bool(event.jobs or gone or event.ran or event.snapshot)

    def _publish(self) -> Effects:
        claims, permits = self._sharing.claims, self._sharing.permits
        self._forecasts_changed = False
        targets, surplus = shrink_targets(claims, permits)
        if targets != self._targets:
            self._targets = targets
            yield targets
        schedulers = [self._schedulers[name] for name in sorted(self._schedulers)]
        entries = self._window.build(claims, permits)
        self._stale |= self._window.is_refilling
        parts, watch = window_split.split(entries, schedulers), self._demands.watched()
        shared: dict[str, object] = {"schedulers": tuple(parts), "surplus": surplus}
        shared |= {"backfill": self._config.queue.backfill, "sizes": window.task_sizes(entries)}
        for scheduler in schedulers:
            if change := scheduler.update_window(parts[scheduler.name], watch, **shared):
                yield change
