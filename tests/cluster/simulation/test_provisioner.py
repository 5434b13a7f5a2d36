"""The provisioner, against a cloud whose starts fail or hang and whose nodes join late or die."""

import random
from dataclasses import dataclass

import pytest
from pydantic import TypeAdapter

from runrig_gateway.providers.provisioner import Provisioner, Start, State, Survey
from runrig_shared.config import parse_config
from runrig_shared.events.values import Needs, NodeInfo
from runrig_shared.events.views import Unmet, UnmetShown

STORED = TypeAdapter(State)
CONFIG = """
[providers.cloud]
kind = "command"
start = ["start"]
cpus = 4
max_nodes = {0}
idle_exit = "6s"
join_timeout = "20s"
[providers.site]
kind = "slurm"
time = "1h"
memory = "1G"
cpus = 2
max_nodes = {1}
idle_exit = "6s"
join_timeout = "20s"
"""
NEVER = float("inf")


class Crash(Exception):
    pass


@dataclass
class Machine:
    provider: object
    runs_at: float  # Until then it is in Slurm's queue.
    joins_at: float
    answer: tuple  # When its start ends, and with what error.
    state: str = "new"
    tasks: int = 0
    used: bool = False
    busy_at: float = 0.0


class World:
    def __init__(self, seed, trouble):
        self.random, self.trouble, self.now, self.waiting = random.Random(seed), trouble, 1.0, 0
        self.config = parse_config(CONFIG.format(*(self.random.randint(1, 4) for _ in "ab")))
        self.machines, self.stops, self.ever = {}, set(), []
        self.provisioner = Provisioner(State())
        self.save()

    def happens(self, chance):
        return self.random.random() < chance * self.trouble

    def save(self):
        self.stored = STORED.dump_python(self.provisioner.state)

    def may_crash(self, chance):
        if self.happens(chance):
            raise Crash

    def step(self):
        try:
            self.act()
        except Crash:
            self.provisioner, self.stops = Provisioner(STORED.validate_python(self.stored)), set()

    def act(self):
        self.now += 1 if self.trouble or self.machines else 30
        for machine in self.machines.values():
            self.live(machine)
        self.collect()
        actions = self.provisioner.survey(self.survey())
        self.may_crash(0.02)
        self.save()
        for action in actions:
            self.may_crash(0.05)
            if isinstance(action, Start):
                self.start(action.node)
            else:
                self.stops.add(action.node.name)

    def start(self, node):
        node.invitation = "made"
        self.save()
        self.may_crash(0.05)
        assert node.name not in self.ever, "a node was started twice"
        self.ever.append(node.name)
        is_queued = node.provider.kind == "slurm" and self.trouble
        runs_at = self.now + (self.random.choice([0, 5, 60]) if is_queued else 0)
        joins_at = runs_at + (self.random.choice([15, 30, NEVER]) if self.happens(0.3) else 2)
        error = "no" if self.happens(0.2) else None  # It may have made a machine all the same.
        answer = NEVER if self.happens(0.05) else self.now + 1, error
        self.machines[node.name] = Machine(node.provider, runs_at, joins_at, answer)
        own = [each for each in self.machines.values() if each.provider == node.provider]
        assert len(own) <= node.provider.max_nodes, "a provider passed its max_nodes"

    def live(self, machine):
        if machine.state == "new" and machine.joins_at <= self.now:
            machine.state, machine.busy_at = "up", self.now
        if machine.state != "up":
            return
        machine.tasks -= sum(self.random.random() < 0.1 for _ in range(machine.tasks))
        taken = min(self.waiting, machine.provider.cpus - machine.tasks)
        machine.tasks, self.waiting = machine.tasks + taken, self.waiting - taken
        if machine.tasks:
            machine.used, machine.busy_at = True, self.now
        if self.happens(0.01):
            self.lose(machine)
        elif self.now - machine.busy_at >= machine.provider.idle_exit:
            machine.state = "left"

    def lose(self, machine):
        self.waiting, machine.tasks, machine.state = self.waiting + machine.tasks, 0, "lost"

    def collect(self):
        provisioner, now = self.provisioner, self.now
        for name, node in provisioner.state.nodes.items():
            due, error = self.machines[name].answer if name in self.machines else (0, "cut off")
            if node.handle is None and due <= now:
                provisioner.started(name, name, error, now)
        for name in sorted(self.stops):
            error = "no" if self.happens(0.2) else None
            if not error and name in self.machines:
                self.lose(self.machines.pop(name))
            provisioner.stopped(name, error, now)
        self.stops.clear()
        jobs = ((name, each) for name, each in self.machines.items() if each.state in ("new", "up"))
        provisioner.listed("site", {name: each.runs_at <= now for name, each in jobs}, now - 2, now)

    def survey(self):
        nodes = {
            name: NodeInfo(
                id=name,
                name=name,
                state="up" if each.state == "up" else "lost",
                connected=each.state == "up",
                left=each.state == "left",
            )
            for name, each in self.machines.items()
            if each.state != "new"
        }
        pools = (self.config.pools.of_node("cloud-1"),)
        needs = Needs(user="ada", millicpus=1000, memory=1 << 20, pools=pools)
        unmet = UnmetShown(
            ask="a.b",
            groups=(Unmet(needs=needs, tasks=self.waiting, limit=0, jobs=(1,)),)[: self.waiting],
            busy=tuple(name for name, each in self.machines.items() if each.tasks),
            used=tuple(name for name, each in self.machines.items() if each.used),
        )
        return Survey(self.config, "ada", nodes, unmet, self.now)

    def settle(self):
        self.trouble = 0
        for _ in range(2000):
            self.step()
            if not (self.waiting or self.provisioner.state.nodes):
                break
        assert not self.waiting, "work was never given a node"
        assert not self.machines | self.provisioner.state.nodes, "a node leaked"


def run(seed):
    world = World(seed, trouble=1)
    for _ in range(100):
        world.waiting += world.random.choice([1, 5, 20]) if world.happens(0.04) else 0
        world.step()
    world.settle()
    return len(world.ever)


@pytest.mark.parametrize("seeds", [range(50), pytest.param(range(1000), marks=pytest.mark.long)])
def test_no_provider_passes_its_most_or_leaks_a_node(seeds):
    assert sum(map(run, seeds)) > 3 * len(seeds)


@pytest.mark.parametrize("tasks", [0, 1, 4, 5, 9, 1000])
def test_it_starts_only_the_nodes_that_the_work_fills(tasks):
    world = World(0, trouble=0)
    world.config, world.waiting = parse_config(CONFIG.format(3, 2)), tasks
    world.step()
    world.step()
    world.step()
    cloud = min(3, -(-tasks // 4))
    assert sorted(world.ever) == [
        *(f"cloud-{n + 1}" for n in range(cloud)),
        *(["site-1", "site-2"] if tasks > 12 else []),
    ]
    world.settle()


def test_starts_that_fail_come_ever_less_often():
    world, times = World(0, trouble=0), []
    world.config, world.waiting = parse_config(CONFIG.format(3, 0)), 100
    for world.now in range(1, 700):
        for action in world.provisioner.survey(world.survey()):
            if isinstance(action, Start):
                times.append(world.now)
                world.provisioner.started(action.node.name, "", "no", world.now)
            else:
                world.provisioner.stopped(action.node.name, None, world.now)
    assert times == [2, 2, 2, 7, 17, 37, 77, 157, 317, 637]
