"""The live schedulers: what each has reported, and what each has been sent."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from runrig_shared.events.feeder import WindowChanged, WindowEntry
from runrig_shared.events.scheduler import WAITING, FitReport, Forecast, RoomReported
from runrig_shared.events.values import Needs
from runrig_shared.scheduling.resources import NO_RESOURCES, Resources, total


@dataclass
class Scheduler:
    name: str
    heard_at: float
    pools: dict[str, Resources] = field(default_factory=dict)
    largest: tuple[tuple[str, Resources], ...] = ()
    fits: dict[Needs, FitReport] = field(default_factory=dict)
    new_fits: list[FitReport] = field(default_factory=list)  # since the last recalculation
    forecasts: dict[int, tuple[Forecast, float]] = field(default_factory=dict)  # and when made
    window: dict[int, WindowEntry] = field(default_factory=dict)
    watched: Mapping[Needs, object] = field(default_factory=dict)
    shared_fields: dict[str, Any] = field(default_factory=lambda: {"schedulers": ()})

    def record(self, report: RoomReported, now: float) -> bool:
        """Keep a report. Return whether more than the forecasts has changed."""
        changed = bool(report.rooms) or report.snapshot or report.pools != self.pools
        self.pools, self.largest = report.pools, report.largest
        if report.snapshot:
            self.fits = {}
        fits = [fit for fit in report.rooms if fit.needs in self.watched]
        self.fits.update((fit.needs, fit) for fit in fits)
        self.new_fits += fits
        self.forecasts.update((f.job, (f, now)) for f in report.forecasts if f.job in self.window)
        return changed

    def update_window(
        self, entries: Sequence[WindowEntry], watch: Mapping[Needs, object], **shared_fields: Any
    ) -> WindowChanged | None:
        """Return the change from what it was last sent, if there is any."""
        order, sent = tuple(entry.job for entry in entries), self.window
        changed = tuple(e for e in entries if (old := sent.get(e.job)) is not e and old != e)
        added = dropped = tuple[Needs, ...]()
        if watch is not self.watched:
            added = tuple(needs for needs in watch if needs not in self.watched)
            dropped = tuple(needs for needs in self.watched if needs not in watch)
        is_same = order == tuple(sent) and shared_fields == self.shared_fields
        if is_same and not (changed or added or dropped):
            return None
        change = WindowChanged(
            # A scheduler that is new here may have been given up for dead, and kept old state.
            snapshot=not self.shared_fields["schedulers"],
            scheduler=self.name,
            order=order,
            entries=changed,
            watch=added,
            unwatch=dropped,
            **shared_fields,
        )
        for needs in dropped:
            self.fits.pop(needs, None)
        self.window = {entry.job: entry for entry in entries}
        self.watched, self.shared_fields = watch, shared_fields
        for job in list(self.forecasts):
            if job not in self.window or not self.window[job].permit:
                del self.forecasts[job]
        return change

    def snapshot(self) -> WindowChanged:
        return WindowChanged(
            snapshot=True,
            scheduler=self.name,
            order=tuple(self.window),
            entries=tuple(self.window.values()),
            watch=tuple(self.watched),
            **self.shared_fields,
        )


class Reports:
    """All the schedulers' reports, added up."""

    def __init__(self, schedulers: Collection[Scheduler]) -> None:
        self.schedulers = schedulers
        self.pools: dict[str, Resources] = {}
        for pool, room in (each for scheduler in schedulers for each in scheduler.pools.items()):
            self.pools[pool] = room.plus(self.pools.get(pool, NO_RESOURCES))
        self._capacities: dict[tuple[str, ...], Resources] = {}
        self._fits = [scheduler.fits for scheduler in schedulers]  # A snapshot replaces them.

    def continues(self, earlier: "Reports") -> bool:
        """Whether `take_changed` tells all that differs from some earlier reports."""
        same_fits = list(map(id, self._fits)) == list(map(id, earlier._fits))
        return same_fits and self.pools == earlier.pools

    def take_changed(self) -> list[Needs]:
        """The needs that have been reported on since the last call."""
        changed = [fit.needs for scheduler in self.schedulers for fit in scheduler.new_fits]
        for scheduler in self.schedulers:
            scheduler.new_fits = []
        return changed

    def capacity(self, pools: tuple[str, ...]) -> Resources:
        if pools not in self._capacities:
            self._capacities[pools] = total(self.pools.get(pool, NO_RESOURCES) for pool in pools)
        return self._capacities[pools]

    def fit(self, needs: Needs) -> FitReport | None:
        """How many such tasks fit. None until a scheduler has room for one, or all have spoken."""
        fits = [fit for each in self.schedulers if (fit := each.fits.get(needs))]
        all_reported = bool(fits) and len(fits) == len(self.schedulers)
        if needs.nodes:
            return _ranks_to_tasks(_add_up(needs, fits)) if all_reported else None
        if all_reported and len(fits) == 1:
            return fits[0]
        return _add_up(needs, fits) if all_reported or any(fit.free for fit in fits) else None

    def is_being_cleared(self, job: int) -> bool:
        """Whether room for the job is coming free, or work is being evicted for it."""
        return any(stage < WAITING for each, _ in self._forecasts(job) for stage, _ in each.options)

    def expected_wait(self, job: int, now: float) -> float | None:
        waits = [
            at + each.start - now for each, at in self._forecasts(job) if each.start is not None
        ]
        return max(0.0, min(waits)) if waits else None

    def gang_start(self, job: int, ranks: int) -> float | None:
        """When the last of the best places for a task's ranks should be free, if that is known."""
        best = sorted(
            (option, at is None, at or 0.0)
            for forecast, _ in self._forecasts(job)
            for option, at in zip(forecast.options, forecast.ready_at, strict=False)
        )[:ranks]
        known = len(best) == ranks and not any(unknown for _, unknown, _ in best)
        return max(at for *_, at in best) if known else None

    def _forecasts(self, job: int) -> list[tuple[Forecast, float]]:
        return [each.forecasts[job] for each in self.schedulers if job in each.forecasts]


def _add_up(needs: Needs, fits: Sequence[FitReport]) -> FitReport:
    unmarked, pools, refusals = Counter[str](), Counter[str](), Counter[str]()
    for fit in fits:
        unmarked.update(fit.unmarked)
        pools.update(fit.pools)
        refusals.update(fit.refusals)
    possible, free, unreserved = map(sum, zip(*(fit.nodes for fit in fits), strict=True))
    return FitReport(
        needs=needs,
        free=sum(fit.free for fit in fits),
        unmarked=unmarked,
        possible=sum(fit.possible for fit in fits),
        pools=pools,
        whole=total(fit.whole for fit in fits),
        refusals=refusals,
        versions=tuple(each for fit in fits for each in fit.versions),
        nodes=(possible, free, unreserved),
    )


def _ranks_to_tasks(fit: FitReport) -> FitReport:
    """Schedulers count ranks. This is exact as to whether one task fits, but may count too many."""
    ranks = fit.needs.nodes
    counts = zip((fit.possible, fit.free, sum(fit.unmarked.values())), fit.nodes, strict=True)
    possible, free, unmarked = (count // ranks if nodes >= ranks else 0 for count, nodes in counts)
    changes = {
        "possible": possible,
        "free": free,
        "unmarked": {fit.needs.pools[0]: unmarked} if unmarked else {},
        "pools": {pool: min(possible, -(-count // ranks)) for pool, count in fit.pools.items()},
        "whole": fit.whole.average(fit.possible or 1).times(ranks * possible),
    }
    return fit.model_copy(update=changes)
