"""What one recalculation costs the feeder, after each kind of change, at three sizes."""

import itertools
import random
import time
from collections import Counter
from statistics import median

from benchmarks import report
from runrig_cluster.process.gc_tuning import tune_garbage_collector
from runrig_feeder.core import FeederCore, Stored
from runrig_shared.config.shares import Counters
from runrig_shared.events.orchestrator import Demand, DemandChanged, Held, UsageTotalled
from runrig_shared.events.runtime import Heartbeat
from runrig_shared.events.scheduler import FitReport, RoomReported
from runrig_shared.events.values import Needs
from runrig_shared.scheduling.resources import Resources
from runrig_shared.service.core import Now

ROUNDS = 9
NODE = Resources(16_000, 64 << 30)
SIZES = [
    Resources(c * 1000, g << 30) for c, g in ((1, 2), (1, 8), (2, 4), (4, 16), (8, 16), (16, 64))
]
BEAT = Heartbeat(service="scheduler", sender="s")


class Feeder:
    """A full cluster. Each user has ten waiting jobs of three sizes, and three are sweeps."""

    def __init__(self, users, preempt):
        pick, nodes = random.Random(users), 5 * users
        tree = {f"g{group}": pick.randint(1, 9) for group in range(users // 20 or 1)}
        tree |= {f"g{user // 20}/u{user}": pick.randint(1, 9) for user in range(users)}
        tree["g0/default"] = 1
        config = f"classes.normal.preempt = {str(preempt).lower()}\n[shares.tree]\n"
        config += "".join(f'"{path}" = {shares}\n' for path, shares in tree.items())
        self.now, self.pick, self.users, self.used = 0.0, pick, users, Counter()
        self.core = FeederCore(Stored(config), Now(0.0, 0.0))
        self.demands, left = [], NODE.times(nodes)
        for user in range(users):
            sizes = pick.sample(SIZES, 3)
            for number in range(10):
                size, sweep = pick.choice(sizes), number < 3
                held = min(left.count(size), 28_000 // size.millicpus) * sweep
                left = left.minus(size, held)
                demand = Demand(
                    job=len(self.demands) + 1,
                    needs=Needs(user=f"u{user}", millicpus=size.millicpus, memory=size.memory),
                    held=held,
                    wanted=held + (5000 if sweep else 1),
                    staying=(Held("default", held, size.times(held)),) if held else (),
                    time_limit=3600,
                )
                self.demands.append(demand)
        self.used.update({f"u{user}": pick.expovariate(1e-6) for user in range(users)})
        self.step(DemandChanged(jobs=tuple(self.demands)), self.usage())
        self.jobs = itertools.count(len(self.demands) + 1)
        rooms = []
        for needs in {demand.needs for demand in self.demands}:
            possible = nodes * NODE.count(needs.room_on(NODE))
            rooms.append(
                FitReport(needs=needs, free=0, possible=possible, pools={"default": possible})
            )
        self.pools, self.rooms = {"default": NODE.times(nodes)}, rooms
        self.step(RoomReported(scheduler="s", pools=self.pools, rooms=tuple(rooms)))

    def step(self, *events, seconds=60):
        self.now += seconds
        now = Now(self.now, self.now)
        for event in (BEAT, *events):
            list(self.core.handle(event, now))
        return list(self.core.settle(now))

    def usage(self):
        for demand in self.demands:
            self.used[demand.needs.user] += 60 * demand.held * demand.needs.millicpus / 1000
        totals = [(user, "", Counters(size=size)) for user, size in self.used.items()]
        return UsageTotalled(totals=tuple(totals))

    def task_ends(self):
        old = self.pick.choice([each for each in self.demands if each.held > 1])
        size, held = old.needs.room_on(NODE), old.held - 1
        staying = (Held("default", held, size.times(held)),)
        new = old.model_copy(update={"held": held, "wanted": old.wanted - 1, "staying": staying})
        self.demands[old.job - 1] = new
        return DemandChanged(jobs=(new,))

    def job_arrives(self):
        like = self.pick.choice([each for each in self.demands if each.wanted == 1])
        return DemandChanged(jobs=(like.model_copy(update={"job": next(self.jobs)}),))

    def user_arrives(self):
        """A user whose whole demand is met, so that everybody else's share shrinks."""
        user, size = f"new{next(self.jobs)}", SIZES[0]
        needs = Needs(user=user, millicpus=size.millicpus, memory=size.memory)
        return DemandChanged(jobs=(Demand(job=next(self.jobs), needs=needs, wanted=1),))

    def room_frees(self):
        """One CPU, for every user who has tasks of that size."""
        small = [fit for fit in self.rooms if fit.needs.memory == SIZES[0].memory]
        rooms = [fit.model_copy(update={"free": 1, "unmarked": {"default": 1}}) for fit in small]
        return RoomReported(scheduler="s", pools=self.pools, rooms=tuple(rooms))

    def recalculate(self, change):
        """CPU milliseconds from one change to the targets and the window."""
        self.step(RoomReported(scheduler="s", pools=self.pools, rooms=tuple(self.rooms)))
        # The others come within the turn that has just begun.
        event, seconds = change(self), 60 if change is Feeder.usage else 0.9
        sharing, began = self.core._sharing, time.thread_time()
        order = sharing.permits.order
        self.step(event, seconds=seconds)
        took = time.thread_time() - began
        assert sharing.permits.order is not order
        return 1000 * took


CHANGES = {
    "a task ends": Feeder.task_ends,
    "a job arrives": Feeder.job_arrives,
    "room comes free": Feeder.room_frees,
    "a user arrives": Feeder.user_arrives,
    "a new turn, with all users' usage": Feeder.usage,
}


def main():
    tune_garbage_collector()  # as in a service
    rows, figures = [], {}
    for preempt in (False, True):
        feeders = [Feeder(users, preempt) for users in (2, 100, 1000)]
        for name, change in CHANGES.items():
            rounds = [[each.recalculate(change) for each in feeders] for _ in range(ROUNDS)]
            *smaller, whole = zip(*rounds, strict=True)
            figures[preempt, name] = median(whole)
            cells = [report.spread(each, 1) for each in (*smaller, whole)]
            rows.append(("yes" if preempt else "no", name, *cells))
    header = ("eviction", "change", "20 jobs", "1,000", "10,000 jobs, 1,000 users, 5,000 nodes")
    report.table(f"One recalculation in the feeder, ms: median (range) of {ROUNDS}", header, rows)
    for preempt, most in ((False, 50), (True, 70)):
        for name in list(CHANGES)[:3]:
            words = "with eviction" if preempt else "with no eviction"
            report.target(f"ms, when {name}, {words}", figures[preempt, name], at_most=most)
