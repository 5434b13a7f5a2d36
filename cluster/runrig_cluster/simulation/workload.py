"""What users do: jobs of every kind, and the commands that change them."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Literal

from runrig_cluster.simulation import waiting_work
from runrig_cluster.simulation.cluster import SimulatedCluster
from runrig_cluster.simulation.faults import NODE_TIMEOUT
from runrig_cluster.simulation.nodes.runner import INITIALISING, Behaviour
from runrig_cluster.simulation.promises.broken import require
from runrig_cluster.simulation.promises.checker import Promises
from runrig_cluster.simulation.promises.items import printed_by
from runrig_shared import routing_keys
from runrig_shared.events import gateway as asks
from runrig_shared.events.agent import Iteration, IterationsReported
from runrig_shared.events.apps import AppVersion
from runrig_shared.events.base import Reply
from runrig_shared.events.feeder import WaitExplained
from runrig_shared.events.hardware import Gpu
from runrig_shared.events.monitor import ContractBroken
from runrig_shared.events.orchestrator import BatchAccepted, ItemsTaken, JobsAccepted
from runrig_shared.events.values import Caller, Edge
from runrig_shared.events.views import JobExplained
from runrig_shared.job.assign_target import AssignTarget
from runrig_shared.job.grant import Grant, Identity
from runrig_shared.job.index_ranges import Runs
from runrig_shared.job.options import Replication
from runrig_shared.job.spec import JobSpec

ADMIN = Caller(user="admin", admin=True)
LONGEST = 6.0  # No task takes more seconds.
CLASSES = ("normal", "normal", "normal", "capped", "urgent", "fixed")
GPUS = tuple(
    Gpu(uuid=f"GPU-{name}", vendor="nvidia", name=name, memory=gigabytes << 30)
    for name, gigabytes in (("small", 8), ("big", 24))
)
GPU_NEEDS = (
    {"gpus": 1},
    {"gpus": 2},
    {"gpus": 1, "require": (("model", "big"),)},
    {"gpus": 1, "gpu_memory": 8 << 30},
)

VOLUNTEERS = ("eve", "fay", "gus", "gus")  # The owners of nodes 1 to 4, where there are any.
CHEAT = "u1"
VALIDATOR = AppVersion(app="check", platform="any", number=1, files="0" * 64, main="check")
REPLICATIONS = (
    Replication(quorum=1),
    Replication(quorum=2),
    Replication(quorum=2, target=3),
    Replication(quorum=3),
    Replication(adaptive=True),
    Replication(adaptive=True),
    Replication(quorum=2, validator=VALIDATOR.app),
    Replication(adaptive=True, validator=VALIDATOR.app),
)

_COMMANDS = ["cancel", "cancel-some", "hold", "retry", "why", "why", "drain"]
_COMMANDS += ["update", "configure", "withdraw"]


def random_config(random: Random) -> str:
    """Every class can use the first node, so all work can finish under any of these."""
    pick = random.choice
    return f"""
        cluster.node_timeout = "{NODE_TIMEOUT}s"
        pools.inner = {{ parent = "default", nodes = ["node{pick([1, 2, 9])}"] }}
        classes.normal = {{ preempt = {pick(["true", "false"])}, grace = "1s", weight = 300 }}
        classes.capped = {{ parent = "normal", weight = 100, cap = {pick([1, 2])} }}
        classes.urgent = {{ priority = 7, per_user = {{ cpus = 2 }} }}
        classes.fixed = {{ policy = "fixed-share" }}
        classes.whole = {{ policy = "reserve" }}
        shares.tree = {{ ann = {pick([0, 1, 5])}, {pick(["bob", "default"])} = 1 }}
        drivers = {{ memory = "{pick([300, 600])}M", slice = "{pick([100, 300])}M" }}
        resources.db = {waiting_work.OF_THE_CLUSTER["db"]}
        queue.overdue_after = "{pick(["2s", "2d"])}"
        untrusted = {{ trust_after = 2, daily_quota = 0, assign = true, validator_memory = "100M" }}
    """


def behaviour(
    broken_node: str | None, node: str, grant: Grant, task: int, attempt: int
) -> Behaviour:
    """The command holds the usual seconds, the rate of failure, and the size of the output.

    A worker's goes on with the first two for its start. A driver's ends with a number of items.
    """
    if grant.item_inputs:
        return Behaviour(0.05)
    command = grant.spec.execution.command
    words = command[-1].split() if grant.spec.role.drives else command
    seconds, failing, output = map(float, (*words[3:], 0) if task == INITIALISING else words[:3])
    luck = zlib.crc32(f"{grant.job} {task} {attempt}".encode()) + 389 * (grant.rank or 0)
    seconds = min(LONGEST, seconds * (8 if luck % 23 == 0 else 0.5 + luck % 100 / 100))
    succeeds = luck % 997 / 997 >= failing and node != broken_node
    if grant.spec.role.drives:
        printed = "\n".join(printed_by(command[-1])).encode()
        return Behaviour(seconds, succeeds, printed=printed)
    if grant.spec.execution.env:  # A replicated task always has output, so that it can be wrong.
        cheats = node == CHEAT and (grant.job + task) % 4 == 0
        return Behaviour(seconds, succeeds, int(output) + 1 if cheats else int(output))
    return Behaviour(seconds, succeeds, int(output) if luck % 3 == 0 else 0)


class Workload:
    def __init__(self, cluster: SimulatedCluster, promises: Promises, ranks: bool) -> None:
        self._has_ranks = ranks
        self._cluster, self._promises, self._random = cluster, promises, cluster.world.random
        self._acknowledged: list[int] = []
        self._open: list[int] = []
        self._calls: list[tuple[int, int]] = []  # The jobs and tasks of Executors' calls.
        self._keys = 0
        self._shape: Runs = ()  # The indices of its pipelines.
        self._has_volunteers = any(routing_keys.is_untrusted(p.name) for p in cluster.machines)
        if self._has_volunteers:
            cluster.ask(asks.AddApp(versions=(VALIDATOR,), user="admin"))

    def submit(self, waits: bool = False) -> None:
        pick, chance = self._random.choice, self._random.random
        seconds, requeue = pick([0.005, 0.05, 0.5, 2.0]), chance() > 0.25
        tasks = pick([1, 1, 3, 8] if seconds > 0.1 else [1, 10, 40])
        parents = tuple(self._acknowledged[-1:]) if chance() < 0.3 else ()
        strictly = chance() < 0.5
        spec = JobSpec.build(
            command=(str(seconds), str(pick([0, 0, 0, 0.2, 1])), str(pick([0, 10, 9000]))),
            indices=((1, tasks, 1),),
            millicpus=pick([500, 1000, 1000, 2000]),
            memory=pick([None, None, 1 << 30]),
            max_running=pick([None, None, 1, 2]),
            retries=pick([0, 0, 1, 2]) if requeue else 0,
            requeue=requeue,
            max_failures=pick([None, None, 2]),
            after=parents if strictly else (),
            after_any=() if strictly else parents,
            time=pick([None, None, 3.0]),
            job_class=pick(CLASSES),
            priority=pick([0, 0, 1]),
        )
        if self._has_volunteers and chance() < 0.8:
            spec = self._replicated(spec)
        elif self._has_ranks and chance() < 0.7:
            spec = self._with_ranks(spec)
        elif chance() < 0.3:
            spec = spec.replace(**pick(GPU_NEEDS))
        elif chance() < 0.15:
            whole = {"job_class": "whole", "millicpus": 1000, "memory": None}
            spec = spec.replace(**whole | {"reservation": chance() < 0.5})
        if not (spec.role.reservation or spec.is_broadcast):
            spec = self._with_items(spec)
        if waits and not (spec.role.reservation or spec.has_replicas):
            spec = waiting_work.with_waits(self._random, spec, self._acknowledged, self._wall)
        self._send(pick(["ann", "bob", "cy"]), spec)

    def book(self) -> None:
        self._send("ann", waiting_work.booking(self._random, self._wall))

    @property
    def _wall(self) -> float:
        return self._cluster.orchestrator.now.wall

    def submit_alike(self) -> None:
        """Submit a small job like the last, which may then be placed with no scheduler."""
        seconds, failing = self._random.choice([(0.05, 0), (0.05, 0.5), (1.0, 0)])
        command = (str(seconds), str(failing), "10")
        self._send("ann", JobSpec.build(command=command, indices=((1, 1, 1),), retries=1))

    def submit_line(self) -> None:
        """Submit many like jobs, most of them brief, and change some while they are under way."""
        random, pick = self._random, self._random.choice
        common = {"job_class": pick(CLASSES), "priority": pick([0, 0, 1]), "retries": pick([0, 1])}
        failing, limit = pick(["0", "0", "0.05"]), pick([None, None, 3.0])
        specs = [
            JobSpec.build(
                command=(pick(["0.005"] * 30 + ["0.1", "2.5"]), failing, pick(["10", "9000"])),
                env=pick([{}, {}, {"OWN": str(number)}]),
                stdout=pick([None, None, f"out-{number}"]),
                after_any=(-1,) if number and random.random() < 0.05 else (),
                time=limit,
                **({"inputs": f"{number:064}", "outputs": (f"{number}.txt",)} if limit else {}),
                **common,
            )
            for number in range(pick([5, 20, 40]))
        ]

        def change_some(jobs: list[int]) -> None:
            for job in random.choices(jobs, k=random.randint(0, 5)):
                self._cluster.world.after(random.uniform(0, 0.5), partial(self._command, job))

        self._send_batch(pick(["ann", "ann", "bob"]), specs, change_some)

    def submit_stages(self) -> None:
        """Submit a pipeline. It is much like the last, so the cache has some of its results."""
        pick, chance = self._random.choice, self._random.random
        self._shape = self._shape or (pick([(1, 1, 1), (1, 5, 1), (0, 90, 10), (1, 25, 1)]),)

        def stage(name: str, **options: object) -> JobSpec:
            command = ("0.05", "0.1" if name == "b" else "0", "9000", name, pick("1112"))
            own = {"retries": pick([0, 2]), "max_running": pick([None, None, 1])}
            spec = JobSpec.build(command=command, outputs=("out",), cache=chance() < 0.85, **own)
            return spec.replace(**options)

        side = stage("side", after_each=(-2, -1), outputs=(), cache=False)
        if self._has_volunteers or self._has_ranks:
            side = (self._with_ranks if self._has_ranks else self._replicated)(side)
            side = side.replace(indices=((1, 1, 1),), open=False, assign=None)
        elif chance() < 0.5:
            side = side.replace(worker=True, command=("0.005", "0", "10", "0.02", "0"))
        specs = (
            stage("a", indices=self._shape, sweep=True),
            stage("b", after_each=(-1,), input_from=((-1, ""),)),
            stage("c", after_each=(-2,), input_from=((-1, "a"), (-2, "b"))),
            stage("merge", input_from=((-3, pick(["", "all"])),)),
            side,
        )
        self._send_batch(pick(["ann", "ann", "ann", "bob"]), specs)

    def _send_batch(
        self, user: str, specs: Sequence[JobSpec], then: Callable[[list[int]], None] | None = None
    ) -> None:
        jobs = tuple(asks.NewJob(job_key=self._key(), spec=spec) for spec in specs)

        def accepted(reply: Reply) -> None:
            if isinstance(reply, BatchAccepted):
                for new, job in zip(jobs, reply.jobs, strict=True):
                    self._promises.acknowledged(new.job_key, job)
                    self._acknowledged.append(job.id)
                if then:
                    then([job.id for job in reply.jobs])

        identity = Identity(user=user, account=user)
        self._cluster.ask(asks.SubmitBatch(identity=identity, jobs=jobs), accepted)

    def submit_calls(self, key: str | None = None) -> None:
        """Open an Executor's job. Its items take the values of earlier ones, in any such job."""
        pick = self._random.choice
        command = (
            pick(["0.005", "0.3"]),
            pick(["0", "0", "0.1"]),
            pick(["10", "9000"]),
            "0.02",
            "0",
        )
        kind = {"worker": True, "function": True, "open": True, "sweep": True, "indices": ()}
        spec = JobSpec.build(command=command, retries=pick([0, 2]), **kind)
        if key:  # A run may have several jobs. No client asks for results, so each seems dead.
            spec = spec.replace(executor_key=key, executor_run=pick("abcd"))
        self._send("ann", spec)

    def _parents(self, job: int, count: int) -> tuple[Edge, ...]:
        """Some are the latest calls, which may still be running or waiting."""
        calls, pick = self._calls, self._random.choice
        if not (calls and self._promises.specs[job].tasks.function):
            return ()
        places = sorted(self._random.choices(range(count), k=pick([count, 2 * count])))
        return tuple((place, *pick(calls[pick([-3, 0]) :])) for place in places)

    def _send(self, user: str, spec: JobSpec) -> None:
        key = self._key()
        request = asks.SubmitJob(identity=Identity(user=user, account=user), job_key=key, spec=spec)
        self._cluster.ask(request, partial(self._accepted, key))

    def _replicated(self, spec: JobSpec) -> JobSpec:
        pick = self._random.choice
        # A job whose known tasks all took longer than its deadline would rightly wait for ever.
        tight = LONGEST if float(spec.execution.command[0]) > 0.5 else 4.0
        rules = replace(pick(REPLICATIONS), deadline=pick([tight, 15.0]))
        indices = ((1, pick([2, 12, 30]), 1),)
        spec = spec.replace(untrusted=True, requeue=True, env={"REPLICATED": "1"}, indices=indices)
        if self._random.random() < 0.15:
            each = AssignTarget(scope="all", each=True)
            return spec.replace(open=True, indices=(), assign=each, deadline=rules.deadline)
        return spec.replace(replication=rules)

    def _with_ranks(self, spec: JobSpec) -> JobSpec:
        """The ranks take at most 2 CPUs in all, which every class allows."""
        pick = self._random.choice
        nodes, millicpus = pick([(1, 1000), (2, 1000), (2, 1000), (2, 500), (3, 600), (3, 600)])
        nodes = min(nodes, len(self._cluster.machines) - 1)  # One may be in the inner pool.
        changes: dict[str, object] = {"nodes": nodes, "millicpus": millicpus}
        changes["first_rank_only"] = self._random.random() < 0.25
        if model := pick(["", "", "fixed:1s", "lu:n=1000,nb=100"]):
            changes |= {"contract": model, "on_violation": (action := pick(("cancel", "migrate")))}
            if action == "migrate":
                changes |= {"checkpoint": "state", "requeue": True}
        return spec.replace(**changes)

    def break_a_contract(self) -> None:
        """Send slow reports, or the monitor's event, about an attempt that may have ended."""
        specs, runs = self._promises.specs, self._promises.runs.values()
        if watched := [each[-1] for each in runs if each and specs[each[-1].job].ranks.contract]:
            run = self._random.choice([run for run in watched if not run.outcome] or watched)
            action = specs[run.job].ranks.on_violation
            where = {"job": run.job, "task": run.task, "attempt": run.attempt}
            if self._random.random() < 0.5:
                slow = tuple(Iteration(number, 30.0, waited=0.0) for number in range(5))
                reports = {"node": run.node, "rank": run.grant.rank, "first": 0, "iterations": slow}
                self._cluster.publish(IterationsReported.model_validate(where | reports))
                return
            fields = {"action": action, "reason": "it is slow", "avoid": (run.node,)}
            self._cluster.publish(ContractBroken.model_validate(where | fields))

    def _with_items(self, spec: JobSpec) -> JobSpec:
        """Some jobs have workers, and some are open or have a driver."""
        pick, chance = self._random.choice, self._random.random
        changes: dict[str, object] = {}
        if chance() < 0.35 and not (spec.policy.untrusted or spec.ranks.nodes):
            start = (str(pick([0.02, 0.5, 2.0])), str(pick([0, 0, 0, 0.4])))
            changes |= {"worker": True, "command": (*spec.execution.command, *start)}
        if chance() < 0.4:
            changes |= {"open": True, "indices": (), "sweep": True, "backlog": pick([2, 1000])}
            if chance() < 0.6:
                items = pick([0, 3, 8] if float(spec.execution.command[0]) > 0.1 else [5, 80])
                changes["driver"] = f"{pick([0.1, 3.0])} {pick([0, 0, 0.3])} {items}"
        return spec.replace(**changes)

    def _add(self, job: int) -> None:
        key = self._key()
        items = tuple(f"{key} {number}" for number in range(self._random.choice([1, 2, 6])))
        pages, close = (asks.ItemPage(first=1, items=items),), self._random.random() < 0.2

        def taken(reply: Reply) -> None:
            if isinstance(reply, ItemsTaken) and reply.first:
                self._promises.items.acknowledged(job, reply.first, items)
                if self._promises.specs[job].tasks.function:
                    self._calls += ((job, reply.first + n) for n in range(len(items)))

        request = asks.AddItems(caller=ADMIN, job=job, items_key=key, pages=pages, close=close)
        parents = self._parents(job, len(items))
        keys: tuple[str, ...] = ()
        if self._promises.specs[job].tasks.executor_key:
            keys = tuple(self._random.choice("0123") * 64 for _ in items)
            parents = parents[:: self._random.choice([1, 3])]
        self._cluster.ask(request.model_copy(update={"parents": parents, "call_keys": keys}), taken)

    def run_a_command(self) -> None:
        if self._acknowledged:
            self._command(self._random.choice(self._acknowledged))

    def _command(self, job: int) -> None:
        ask = self._cluster.ask
        match self._random.choice(_COMMANDS):
            case "update":
                job_class, time = self._random.choice(CLASSES), self._random.choice([None, 2.0])
                ask(asks.UpdateJobs(caller=ADMIN, jobs=(job,), job_class=job_class, time=time))
            case "configure":
                ask(asks.ApplyConfig(text=random_config(self._random)))
            case "cancel":
                ask(asks.ControlJobs(caller=ADMIN, action="cancel", jobs=(job,)))
            case "cancel-some":
                tasks = ((2, 30, 3),)
                self._promises.stages.cancelled_in_part.add(job)
                ask(asks.ControlJobs(caller=ADMIN, action="cancel", jobs=(job,), tasks=tasks))
            case "withdraw":
                self._promises.stages.cancelled_in_part.add(job)
                ask(asks.WithdrawItems(caller=ADMIN, job=job, tasks=((2, 9, 2),)))
            case "hold":
                ask(asks.ControlJobs(caller=ADMIN, action="hold", jobs=(job,)))
            case "retry":
                key, whole = self._key(), bool(self._shape)
                again = asks.RetryJob(caller=ADMIN, job=job, job_key=key, dependents=whole)
                ask(again, partial(self._accepted, key))
            case "why":
                ask(asks.ExplainJob(job=job), self._explained)
            case "drain":
                self._control(self._random.choice(list(self._cluster.machines)).name, "drain")

    def unblock_all(self) -> None:
        """Close open jobs, and undo holds and drains, which a late repeat may have made again."""
        if live := tuple(job for job in self._promises.specs if job not in self._promises.ended):
            self._cluster.ask(asks.ControlJobs(caller=ADMIN, action="release", jobs=live))
            specs = self._promises.specs
            if endless := tuple(j for j in live if waiting_work.is_endless(specs[j], self._wall)):
                self._cluster.ask(asks.ControlJobs(caller=ADMIN, action="cancel", jobs=endless))
            for job in set(self._open).intersection(live):
                self._cluster.ask(asks.AddItems(caller=ADMIN, job=job, items_key="", close=True))
            for agent in self._cluster.machines:
                self._control(agent.name, "resume")

    def _control(self, node: str, action: Literal["drain", "resume"]) -> None:
        self._cluster.ask(asks.ControlNode(action=action, node=node))

    def _key(self) -> str:
        self._keys += 1
        return f"key{self._keys}"

    def _accepted(self, key: str, reply: Reply) -> None:
        if isinstance(reply, JobsAccepted):
            self._promises.acknowledged(key, reply.jobs[0])
            self._acknowledged.append(job := reply.jobs[0].id)
            if reply.jobs[0].open and not self._promises.specs[job].tasks.driver:
                self._open.append(job)
                most = 12 if self._promises.specs[job].tasks.function else 4
                for _ in range(self._random.randint(0, most)):
                    self._cluster.world.after(self._random.uniform(0, 4), partial(self._add, job))

    def _explained(self, reply: Reply) -> None:
        require(isinstance(reply, JobExplained), f"an acknowledged job is unknown: {reply}")
        assert isinstance(reply, JobExplained)
        silent = f"job {reply.job.id} cannot say why it is {reply.job.state}"
        if reply.wants_room:
            self._cluster.ask(
                asks.ExplainWait(job=reply.driver_job or reply.job.id, like=reply.like),
                lambda why: require(isinstance(why, WaitExplained) and why.reasons, silent),
            )
        else:
            require(reply.reasons, silent)
