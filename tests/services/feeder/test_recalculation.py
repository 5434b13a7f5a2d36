"""A recalculation that redoes only what has changed gives the answers of one from scratch."""

import random

import pytest

from runrig_feeder.core import FeederCore, Stored
from runrig_feeder.fairshare.claims import Claims
from runrig_feeder.inputs.schedulers import Reports
from runrig_shared.config import parse_config
from runrig_shared.config.shares import Counters
from runrig_shared.events.orchestrator import Demand, DemandChanged, Held, RunTime, UsageTotalled
from runrig_shared.events.runtime import Heartbeat
from runrig_shared.events.scheduler import FitReport, RoomReported
from runrig_shared.events.values import Needs
from runrig_shared.scheduling.resources import total
from runrig_shared.service.core import Now
from tests.support.events import G, room

OTHER_CONFIG = parse_config("")
USERS = [f"u{number}" for number in range(7)]
TREES = [
    "",
    "shares.tree = { u0 = 3, u1 = 1, u2 = 0, default = 2 }",
    'shares.tree = { a = 2, b = 1, "a/u0" = 1, "a/u1" = 4, "a/u2" = 2, "b/u3" = 1, "b/u4" = 1 }',
    'shares.tree = { a = 1, "a/b" = 5, "a/c" = 3, "a/b/u0" = 1, "a/b/u1" = 1, "a/c/default" = 1 }',
]
LIMITS = ["", "", "", "cap = 9", 'cap = "40%"', "per_user = { cpus = 7 }"]


def some_config(pick):
    lines = [pick.choice(TREES), f'queue.overdue_after = "{pick.choice(["5s", "2d"])}"']
    lines += ['queue.order = "arrival"'] * (pick.random() < 0.05)
    lines += ["[pools.inner]", 'parent = "default"', 'nodes = ["x"]']
    for name in ("normal", "other", "inside"):
        lines += [f"[classes.{name}]", pick.choice(LIMITS), f"weight = {pick.randint(1, 3)}"]
        lines += ["preempt = true"] * (pick.random() < 0.4)
        lines += ["priority = 8"] * (pick.random() < 0.2)
        lines += ['pool = "inner"'] * (name == "inside")
    return "\n".join([*lines, "[classes.fixed]", 'policy = "fixed-share"'])


class World:
    """Jobs come, grow, shrink and go at random, whatever the feeder says."""

    def __init__(self, seed):
        self.pick = pick = random.Random(seed)
        self.config, self.now = some_config(pick), Now(0.0, 0.0)
        self.jobs, self.last_job, self.used, self.reported = {}, 1000, {}, {}
        self.pools = {"default": room(pick.choice([4, 24, 150]))}
        self.classes = pick.choice([["normal"], ["normal"], ["normal"] * 3 + ["other", "fixed"]])
        if pick.random() < 0.25:
            self.pools["inner"], self.classes = room(8), [*self.classes, "inside"]
        self.sizes = pick.sample(
            [(1, 1), (1, 3), (2, 1), (3, 3), (4, 2), (0, 1)], pick.randint(1, 4)
        )
        self.most_jobs, self.waste = pick.choice([3, 12, 40]), pick.choice([1, 1, 0.8])

    def step(self):
        pick = self.pick
        seconds = pick.uniform(0.06, 0.2) if pick.random() < 0.9 else pick.uniform(1, 2)
        mono = self.now.mono + seconds
        # Usage is taken not to decay within a turn.
        self.now = Now(mono=mono, wall=mono if seconds >= 1 else self.now.wall)
        events = [Heartbeat(service="scheduler", sender="s")]
        changes = [self.arrive, self.resize, self.end, self.use, self.report, self.move]
        weights = [9 * (len(self.jobs) < self.most_jobs), 9, 2, 1, 4, 1]
        for change in pick.choices(changes, weights, k=pick.choice([1, 1, 1, 4])):
            events.append(change() if self.jobs else self.arrive())
        return events if self.reported else [*events, self.report()]

    def arrive(self):
        pick, self.last_job = self.pick, self.last_job + 1
        job_class, (cpus, gigabytes) = pick.choice(self.classes), pick.choice(self.sizes)
        pools = ("inner",) if job_class == "inside" else tuple(self.pools)
        user = pick.choice(USERS)
        needs = Needs(user=user, millicpus=cpus * 1000, memory=gigabytes * G, pools=pools)
        return self.put(
            Demand(
                job=self.last_job,
                needs=needs,
                wanted=pick.choice([1, 1, 3, 500]),
                job_class=job_class,
                priority=pick.choice([0] * 9 + [2]),
                time_limit=pick.choice([None, 600]),
                since=self.now.wall,
            )
        )

    def resize(self):
        pick, old = self.pick, self.some_job()
        size, pool = old.needs.room_on(room(1)), pick.choice(old.needs.pools)
        most = min(old.wanted, old.held + self.free(old.needs.pools).count(size))
        held = pick.randint(0, min(most, old.held + 6))
        fields = {"held": held, "placed": old.placed + max(0, held - old.held)}
        staying = (Held(pool if pick.random() < 0.95 else "", held, size.times(held)),)
        fields |= {"staying": staying if held else (), "finishing": held == old.wanted}
        return self.put(old.model_copy(update=fields))

    def move(self):
        return self.put(self.some_job().model_copy(update={"priority": self.pick.randint(0, 1)}))

    def end(self):
        old = self.jobs.pop(self.some_job().job)
        seconds = self.pick.expovariate(0.01)
        ran = RunTime(user=old.needs.user, name="", time_limit=old.time_limit, seconds=seconds)
        return DemandChanged(gone=(old.job,), ran=(ran,))

    def use(self):
        user = self.pick.choice(USERS)
        self.used[user] = self.used.get(user, 0) + self.pick.uniform(10, 100)
        return UsageTotalled(totals=((user, "", Counters(size=self.used[user])),))

    def report(self):
        if self.pick.random() < 0.03:
            self.pools = self.pools | {"default": room(self.pick.randint(4, 150))}
        fits = []
        for needs in dict.fromkeys(each.needs for each in self.jobs.values()):
            size = needs.room_on(room(1))
            pools = {pool: int(self.pools[pool].count(size) * self.waste) for pool in needs.pools}
            possible = sum(pools.values())
            free = min(possible, self.free(needs.pools).count(size))
            counts = {"free": free, "unmarked": {"default": free}, "possible": possible}
            if (fit := FitReport(needs=needs, pools=pools, **counts)) != self.reported.get(needs):
                fits.append(fit)
        self.reported = {fit.needs: fit for fit in fits} or self.reported
        return RoomReported(scheduler="s", pools=self.pools, rooms=tuple(fits))

    def some_job(self):
        return self.pick.choice(list(self.jobs.values()))

    def free(self, pools):
        held = (each for job in self.jobs.values() for each in job.staying if each.pool in pools)
        return total(self.pools[pool] for pool in pools).minus(total(each.room for each in held))

    def put(self, demand):
        self.jobs[demand.job] = demand
        return DemandChanged(jobs=(demand,))


def answers(core, events, now):
    """What it publishes, and what `runrig why` goes by."""
    for event in events:
        list(core.handle(event, now))
    published = [each.model_dump() for each in core.settle(now) if hasattr(each, "TYPE")]
    order = core._sharing.permits.order
    return published, [(c.job, c.granted, c.due, c.owed, round(c.debt, 6)) for c in order]


def check(seed):
    world = World(seed)
    kept, fresh = (FeederCore(Stored(world.config), world.now) for _ in range(2))
    for step in range(80):
        events = [*world.step(), DemandChanged()]
        fresh._sharing.claims = Claims(OTHER_CONFIG, Reports(()))  # It cannot go on from these.
        found, expected = (answers(core, events, world.now) for core in (kept, fresh))
        assert found == expected, f"seed {seed}, step {step}"


@pytest.mark.parametrize(
    "seeds", [range(15), pytest.param(range(15, 100), marks=pytest.mark.long)], ids=["few", "many"]
)
def test_it_gives_the_answers_of_one_from_scratch(seeds):
    for seed in seeds:
        check(seed)
