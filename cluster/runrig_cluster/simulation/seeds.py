"""Runs one seed: a workload under faults, then a calm in which all work must finish.

python -m runrig_cluster.simulation.seeds FIRST [COUNT]
"""

import logging
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from runrig_cluster.simulation import waiting_work, workload
from runrig_cluster.simulation.cluster import SimulatedCluster
from runrig_cluster.simulation.environment.world import Network, World
from runrig_cluster.simulation.faults import NODE_TIMEOUT, Faults
from runrig_cluster.simulation.nodes.runner import NodeEnvironment
from runrig_cluster.simulation.promises.broken import PromiseBroken
from runrig_cluster.simulation.promises.checker import Promises
from runrig_shared.scheduling.resources import Resources

STORM = 8.0  # For so many seconds, jobs come and faults strike.
CALM = 600.0
_WORK = {0: "lines", 7: "calls", 10: "lines", 17: "durable calls"}  # By the seed, modulo 20.
_WORK |= dict.fromkeys((11, 12, 18), "waiting")


def run_seed(seed: int) -> tuple[int, int, float]:
    """Return its steps, runs and end, which a replay repeats, or raise `PromiseBroken`."""
    world, promises = World(seed), Promises()
    random = world.random
    broken_node = "n1" if random.random() < 0.15 else None
    behaviour = partial(workload.behaviour, broken_node)
    environment = NodeEnvironment(lambda: world.now, world.after, behaviour, promises.started)
    config = workload.random_config(random)
    ranks, schedulers = seed % 4 == 3 and seed % 3 != 2, random.choice([1, 1, 2, 3])
    cluster = SimulatedCluster(world, config, 3 if ranks else schedulers, environment)
    try:
        promises.watch(cluster)
        promises.counted = waiting_work.OF_THE_CLUSTER
        work = "stages" if seed % 5 == 4 else _WORK.get(seed % 20)
        counted = waiting_work.OF_A_NODE if work == "waiting" else ()
        if ranks:
            cluster.add_monitor()
        volunteers = workload.VOLUNTEERS if seed % 3 == 2 else ()
        for number in range(1 if volunteers else random.randint(*((3, 5) if ranks else (1, 3)))):
            cpus = random.choice([1, 2, 4]) if number else 2
            gpus = workload.GPUS[: random.choice([0, 1]) if number else None]
            room = Resources(cpus * 1000, cpus << 30).with_counted(counted)
            cluster.add_node(f"node{number}", room, gpus)
        for number, owner in enumerate(volunteers, 1):
            cluster.add_node(f"node{number}", Resources(2000, 2 << 30), volunteer=owner)
        _storm_and_calm(cluster, promises, ranks, work)
    except PromiseBroken as broken:
        raise PromiseBroken(f"seed {seed}, at {world.now:.3f} s: {broken}") from None
    finally:
        cluster.close()
    return world.steps, sum(map(len, promises.runs.values())), world.now


def _storm_and_calm(
    cluster: SimulatedCluster, promises: Promises, ranks: bool, work: str | None
) -> None:
    world, random = cluster.world, cluster.world.random
    users, faults = workload.Workload(cluster, promises, ranks), Faults(cluster)
    promises.nodes_may_be_lost = harsh = random.random() < 0.7
    world.network = Network(
        latency=random.choice([0.001, 0.02]),
        loss=random.choice([0, 0.02, 0.2]) if harsh else 0,
        repeats=random.choice([0, 0.05, 0.3]),
        disorder=random.choice([0, 0.05, 0.3]),
    )
    kinds = faults.harmless_to_tasks() + (2 * faults.harmful() if harsh else [])
    kinds = random.sample(kinds, random.randint(1, 5))  # A few kinds find more bugs than all.
    actions = [(users.run_a_command, 6), (lambda: random.choice(kinds)(), 8)]
    is_quiet = not ranks and random.random() < 0.15
    if work == "stages":
        actions += [(users.submit, 1), (users.run_a_command, 4), *[(users.submit_stages, 2)] * 2]
    elif work == "durable calls":
        actions += [(users.submit, 1), *[(partial(users.submit_calls, "study"), 2)] * 4]
    elif work == "lines":
        actions += [(users.submit, 1), *[(users.submit_line, 2)] * 2]
    elif work == "calls":
        actions += [(users.submit, 2), *[(users.submit_calls, 2)] * 2]
    elif work == "waiting":
        actions += [*[(partial(users.submit, waits=True), 4)] * 3, (users.book, 3)]
    elif is_quiet:
        actions += [(users.submit, 1), (users.submit_alike, 30)]
    else:
        actions += [(users.submit, 6)]
    for action, most in actions:
        for _ in range(random.randint(1, most)):
            world.after(random.uniform(0, STORM), action)
    for _ in range(6 if ranks else 0):
        world.after(random.uniform(0, STORM), users.break_a_contract)
    world.run_until(STORM + random.choice([0, 0, 2 * NODE_TIMEOUT]))

    faults.heal()
    while left := promises.unfinished():
        if world.now > CALM:
            raise PromiseBroken(f"long after the last fault, {left}")
        users.unblock_all()
        world.run_until(world.now + 2)


def _try(seed: int) -> str | None:
    try:
        run_seed(seed)
    except PromiseBroken as broken:
        return str(broken)
    return None


def main(first: int, count: int = 1) -> None:
    if count > 1:
        logging.disable()
    with ProcessPoolExecutor(min(count, len(os.sched_getaffinity(0)))) as pool:
        failed = 0
        for failure in filter(None, pool.map(_try, range(first, first + count), chunksize=10)):
            print(failure, flush=True)
            failed += 1
    print(f"{count - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
