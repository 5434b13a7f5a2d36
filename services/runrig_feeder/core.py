"""The feeder's core: from demand and reports of room to targets and the window."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from runrig_feeder import reasons, shares, window
from runrig_feeder.demands import Demands
from runrig_feeder.replicas import Replica, Reports
from runrig_feeder.shares import Deal
from runrig_shared import keys
from runrig_shared.config import Config, parse_config
from runrig_shared.core import Change, Core, Effects, Local, Now, Steps, earliest
from runrig_shared.events.base import Event, StreamEvent
from runrig_shared.events.feeder import ConfigChanged, ConfigShown, TargetsChanged, WaitExplained
from runrig_shared.events.gateway import ApplyConfig, ExplainWait, ShowConfig
from runrig_shared.events.orchestrator import DemandChanged
from runrig_shared.events.runtime import Heartbeat
from runrig_shared.events.scheduler import RoomReported

TURN = 1.0  # seconds for which the order among equals stands
EARMARK_AFTER = 0.5  # most waits are over sooner, and an earmark costs a commit
SCHEDULER_TIMEOUT = 2.5
PAUSE_PER_JOB = 1e-6  # with many jobs, changes are coalesced for longer

_BINDINGS = frozenset({keys.DEMAND, keys.ROOM})


@dataclass
class ConfigSaved(Change):
    text: str


class FeederCore(Core):
    def __init__(self, config_text: str, now: Now) -> None:
        self._config: Config = parse_config(config_text)
        self._config_changed = False
        self._demands = Demands(now.mono)
        self._replicas: dict[str, Replica] = {}
        self._blocked_since: dict[int, float] = {}
        self._dealt = Deal()
        self._targets = TargetsChanged()
        self._earmark_for: int | None = None
        self._stale = False
        self._turn_at = self._rest_until = now.mono

    def bindings(self) -> frozenset[str]:
        return _BINDINGS

    def streams(self) -> Iterable[str]:
        return keys.CONFIG, keys.TARGETS

    def snapshot(self, key: str) -> Steps[StreamEvent | None]:
        yield from ()
        if key == keys.CONFIG:
            return self._settings()
        if key == keys.TARGETS:
            return self._targets.model_copy(update={"snapshot": True})
        return next(
            (r.snapshot() for r in self._replicas.values() if keys.window(r.name) == key), None
        )

    def handle(self, event: Event | Local, now: Now) -> Effects:
        match event:
            case DemandChanged():
                self._demands.charge(self._reports().capacity, now.mono)
                self._take_demand(event)
            case RoomReported():
                self._replica(event.scheduler, now).take_report(event)
                self._stale = True
            case Heartbeat(service="scheduler", leaving=True):
                self._stale |= self._replicas.pop(event.sender, None) is not None
            case Heartbeat(service="scheduler"):
                self._replica(event.sender, now)
            case ExplainWait():
                found = reasons.why_waiting(
                    event.job, self._demands.by_job, self._reports(), self._dealt, self._earmark_for
                )
                yield WaitExplained(ask=event.ask, reasons=tuple(found))
            case ApplyConfig():
                self._config = parse_config(event.text)
                self._config_changed = True
                yield ConfigSaved(event.text)
                yield ConfigShown(ask=event.ask, text=self._config.as_toml())
            case ShowConfig():
                yield ConfigShown(ask=event.ask, text=self._config.as_toml())

    def settle(self, now: Now) -> Effects:
        if self._config_changed:
            self._config_changed = False
            yield self._settings()
        for replica in list(self._replicas.values()):
            if now.mono >= replica.heard_at + SCHEDULER_TIMEOUT:
                del self._replicas[replica.name]
                self._stale = True
        if self._demands.by_job and now.mono >= self._turn_at:
            self._next_turn(now)
        if self._stale and now.mono >= self._rest_until:
            self._stale = False
            self._rest_until = now.mono + PAUSE_PER_JOB * len(self._demands.by_job)
            yield from self._recalculate(now)

    def wake_at(self) -> float | None:
        return earliest(
            self._rest_until if self._stale else None,
            self._turn_at if self._demands.by_job else None,
            *(replica.heard_at + SCHEDULER_TIMEOUT for replica in self._replicas.values()),
        )

    def _settings(self) -> ConfigChanged:
        return ConfigChanged(
            snapshot=True,
            node_timeout=self._config.node_timeout,
            reserved_memory=self._config.reserved_memory,
            keep_finished=self._config.keep_finished,
        )

    def _reports(self) -> Reports:
        return Reports(self._replicas.values())

    def _replica(self, name: str, now: Now) -> Replica:
        if name not in self._replicas:
            self._replicas[name] = Replica(name, now.mono)
            self._stale = True
        self._replicas[name].heard_at = now.mono
        return self._replicas[name]

    def _take_demand(self, event: DemandChanged) -> None:
        known = self._demands.by_job
        gone = known.keys() - {d.job for d in event.jobs} if event.snapshot else event.gone
        for demand in event.jobs:
            before = known.get(demand.job)
            if before and (demand.placed != before.placed or demand.wanted <= demand.held):
                self._unblock(demand.job)
            self._demands.put(demand)
        for job in sorted(job for job in gone if job in known):
            self._unblock(job)
            self._demands.remove(job)
        self._stale = True

    def _unblock(self, job: int) -> None:
        self._blocked_since.pop(job, None)
        if self._earmark_for == job:
            self._earmark_for = None

    def _next_turn(self, now: Now) -> None:
        self._demands.charge(self._reports().capacity, now.mono)
        self._demands.advance()
        self._turn_at = now.mono + TURN
        self._stale |= any(each.wanted > each.held for each in self._demands.by_job.values())

    def _recalculate(self, now: Now) -> Effects:
        demands, reports = self._demands.by_job, self._reports()
        users, jobs = self._demands.users.served, self._demands.jobs
        contenders = list(
            self._demands.contenders(lambda needs: reports.possible(needs) + window.LOOK_AHEAD)
        )
        dealt = shares.deal(contenders, reports.capacity, reports.possible, users, jobs)
        self._dealt = dealt
        short = [
            job
            for job in dealt.due
            if reports.free(demands[job].needs) < dealt.targets[job] - demands[job].held
        ]
        self._choose_earmark(short, reports, now)

        # Nobody gives room up unless somebody lacks it.
        over = [d.job for d in contenders if short and d.held > dealt.targets[d.job]]
        targets = TargetsChanged(
            targets=tuple((job, dealt.targets[job]) for job in over), earmark_for=self._earmark_for
        )
        if targets != self._targets:
            self._targets = targets
            yield targets

        waiting = (d for d in contenders if d.wanted > d.held and reports.possible(d.needs))
        first = [self._earmark_for] if self._earmark_for else []
        ranked = chain(
            (demands[job] for job in (*first, *dealt.due)),
            shares.in_line(waiting, dealt, users, jobs),
        )
        replicas = [self._replicas[name] for name in sorted(self._replicas)]
        parts = window.divide(window.build(ranked, dealt, reports, self._earmark_for), replicas)
        watch = self._demands.watched()
        for replica in replicas:
            if change := replica.send(parts[replica.name], watch, tuple(parts)):
                yield change

    def _choose_earmark(self, short: list[int], reports: Reports, now: Now) -> None:
        """It goes to the job that has been due longest, and stays until that job starts."""
        blocked = [job for job in short if not reports.free(self._demands.by_job[job].needs)]
        for job in blocked:
            self._blocked_since.setdefault(job, now.mono)
        holder = self._earmark_for
        if holder is not None and reports.possible(self._demands.by_job[holder].needs):
            return
        ripe = [job for job in blocked if now.mono - self._blocked_since[job] >= EARMARK_AFTER]
        self._earmark_for = min(ripe, key=self._blocked_since.__getitem__, default=None)
