"""Jobs that take counted resources or whole nodes, book nodes, or wait for a time or a job."""

from collections.abc import Sequence
from random import Random

from runrig_shared.job.conditions import Condition
from runrig_shared.job.spec import JobSpec

OF_THE_CLUSTER = {"db": 3}
OF_A_NODE = (("scratch", 10),)


def with_waits(random: Random, spec: JobSpec, earlier: Sequence[int], wall: float) -> JobSpec:
    """Every class can use node0, so whatever is asked for can be had there."""
    pick, chance = random.choice, random.random
    uses = [("db", pick([1, 1, 2, 3]))] * (chance() < 0.7)
    uses += [("scratch", pick([3, 6, 10]))] * (chance() < 0.4)
    changes: dict[str, object] = {"uses": tuple(uses)}
    if not spec.ranks.nodes and not spec.tasks.driver:
        whole = {"exclusive": True, "job_class": "normal", "gpu_memory": None}
        changes |= pick([{}, {}, {"on": ("node0",)}, {"not_on": ("node1",)}, whole])
    waits: list[dict[str, object]] = [{}, {}, {"singleton": True}]
    waits.append({"begin": wall + random.uniform(0, 5)})
    if not (spec.tasks.open or spec.parents):
        waits.append({"every": pick(["1s", "5s"])})
    for parent in earlier[-2:]:
        task = Condition(parent, 1, pick(("success", "failure", "end")))
        waits += [{"after_failure": (parent,)}, {"after_start": (parent,)}, {"after_task": (task,)}]
    return spec.replace(**changes | pick(waits))


def booking(random: Random, wall: float) -> JobSpec:
    is_maintenance, node = random.random() < 0.5, random.choice([None, "node0", "node1"])
    return JobSpec.build(
        command=("6", "0", "0"),
        reservation=True,
        maintenance=is_maintenance,
        node=node,
        begin=wall + random.uniform(0, 8),
        time=random.choice([1.0, 3.0]),
    )


def is_endless(spec: JobSpec, wall: float) -> bool:
    """Whether it recurs, or begins long from now because the clock has been set back."""
    return bool(spec.policy.every) or (spec.policy.begin or 0) > wall + 60
