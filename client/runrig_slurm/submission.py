"""Turns the options that sbatch, srun and salloc share into the arguments of `Client.submit`."""

import os
import re
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import quote

import runrig
from runrig.answers import Task
from runrig_slurm import (
    dependencies,
    layout,
    messages,
    partitions,
    placement,
    script,
    units,
    variables,
)
from runrig_slurm.layout import value
from runrig_slurm.options import Given, check_cluster, listed

OPTIONS = f"""{layout.OPTIONS} {placement.OPTIONS} job-name,J= partition,p= qos,q= account,A=
time,t= chdir,D= dependency,d= begin,b= export= get-user-env? hold,H nice? signal= comment=
output,o= error,e= input,i= open-mode= kill-on-invalid-dep= clusters,M= quiet,Q
mail-type= mail-user= distribution,m= test-only"""
HARMLESS = """wckey= hint= cpu-bind= cpu_bind= mem-bind= gpu-bind= gres-flags= acctg-freq= profile=
verbose,v time-min= use-min-nodes cpu-freq= gpu-freq= switches= tmp= ntasks-per-core=
threads-per-core= wait-all-nodes= spread-job no-kill,k? oversubscribe,s contiguous prefer= network=
core-spec,S= thread-spec= extra-node-info,B= sockets-per-node= cores-per-socket=
ntasks-per-socket="""
REFUSED = {
    "use --nice, which orders your own jobs": "priority=",
    "use `runrig submit --image`": "container=",
    "": """deadline= overcommit,O gpus-per-socket= propagate? export-file= uid= gid= bb= bbf= reboot
    power= mcs-label= batch= cluster-constraint= delay-boot=""",
}
LEAST_MEMORY = 16 << 20
COMMAND = ("/bin/sh", "-c", 'eval "$RUNRIG_SLURM_START"', "slurm")
# These begin the arguments that follow `COMMAND`.
COMMENT, TASKS, SCRIPT = "comment=", "tasks=", "script="
MAIL = "mail"  # The destination that the mail options use.

_OCCASIONS = {"BEGIN": ["start"], "END": ["end"], "FAIL": ["failure"], "ALL": ["start", "end"]}
_OCCASIONS |= {"NONE": [], "TIME_LIMIT": ["failure"], "INVALID_DEPEND": ["failure"]}


class Arguments(placement.Placement, dependencies.Dependencies):
    """Those of `Client.submit` that all three commands give."""

    command: list[str]
    name: str
    env: dict[str, str]
    inherit_env: Literal["none"]
    chdir: str | None
    class_: str
    project: str | None
    cpus: int
    memory: int | None
    gpus: int | None
    time: int | None
    warn: str | None
    begin: str | None
    notify: list[str]
    notify_on: list[str]
    hold: bool
    priority: int
    nodes: int | None
    first_rank_only: bool


class Submission:
    """A job that runs a script on its first node. What is wrong with it goes into `causes`."""

    def __init__(self, client: runrig.Client, given: Given, causes: messages.Causes) -> None:
        self._given, self._cluster = given, placement.Cluster(client)
        self.shape = causes.attempt(layout.ONE_TASK, layout.of, given)
        self._partition = causes.attempt(None, _partition, self._cluster, given)
        self._limit = causes.attempt(None, value, given, "time", units.time_limit)
        self._begin = causes.attempt(None, value, given, "begin", units.future_moment)
        self._nice = causes.attempt(None, value, given, "nice", lambda text: int(text or 100))
        self._warn = causes.attempt(None, value, given, "signal", self._warning)
        self._placed = placement.of(self._cluster, given, self.shape, causes)
        self._after = causes.attempt(dependencies.Dependencies(), dependencies.of, client, given)
        self._mail = causes.attempt(([], []), _mail, self._cluster, given)
        causes.attempt(False, layout.is_cyclic, given)
        causes.attempt(None, check_cluster, given)
        if given.get("kill-on-invalid-dep", "yes").lower() != "yes":
            causes.add(messages.unsupported("--kill-on-invalid-dep=no"))
        if self._partition and 0 < (most := self._partition.max_time or 0) < (self._limit or 0):
            longest = f"{self._partition.name} allows {units.show_time(most)}"
            causes.add(messages.error(f"Requested time limit is invalid: the partition {longest}"))

    def arguments(self, name: str, text: str, words: list[str], path: str = "") -> Arguments:
        given, shape, user = self._given, self.shape, self._cluster.client.me().name
        assert self._partition
        partition, nodes = self._partition.name, len(shape.tasks)
        env = variables.inherited(export := given.get("export", "ALL"))
        env |= variables.defaults(shape, env) | variables.for_job(
            given, shape, name, partition, user
        )
        env["RUNRIG_SLURM_MISLEADING"] = " ".join(variables.unwanted(export, env))
        notes = {TASKS: str(sum(shape.tasks)), COMMENT: given.get("comment", ""), SCRIPT: path}
        return {
            **self._placed,
            **self._after,
            "command": [*COMMAND, *(key + quote(os.fsencode(note)) for key, note in notes.items())],
            "name": name,
            "env": env | script.packed(text, variables.past_a_shell(env), words),
            "inherit_env": "none",
            "chdir": given.get("chdir"),
            "class_": partition,
            "project": given.get("account"),
            "cpus": shape.cpus,
            "memory": shape.memory and max(shape.memory, LEAST_MEMORY),
            "gpus": shape.gpus or None,
            "time": self._limit,
            "warn": self._warn,
            "begin": datetime.fromtimestamp(self._begin, UTC).isoformat() if self._begin else None,
            "notify": self._mail[0],
            "notify_on": self._mail[1],
            "hold": "hold" in given,
            "priority": -(self._nice or 0),
            "nodes": nodes if nodes > 1 else None,
            "first_rank_only": nodes > 1,
        }

    def tell_forecast(self) -> None:
        """Answer --test-only. A job that is not submitted has no id, and no place in the queue."""
        assert self._partition
        shape, partition = self.shape, self._partition
        nodes = placement.forecast(self._cluster, shape, self._placed, partition.pools)
        when = units.show_moment(max(self._begin or 0, units.moment("now")), "")
        using = f"using {shape.cpus * len(shape.tasks)} processors on nodes {nodes}"
        messages.say(f"Job 0 to start at {when} {using} in partition {partition.name}")

    def _warning(self, text: str) -> str:
        if not (found := re.fullmatch(r"(?:([BR]{0,2}):)?(\w+)(?:@(\d{1,5}))?", text, re.ASCII)):
            raise ValueError(text)
        if "R" in (found[1] or ""):
            raise messages.unsupported("--signal=R:")
        before = int(found[3] or 60)
        if self._limit and before >= self._limit:  # submitit's defaults do this, at one minute.
            messages.say(f"--signal={text} would come before the start, so it comes half-way")
            before = self._limit // 2
        return f"{found[2]}@{before}s:{'main' if found[1] else 'steps'}"


def appends(given: Given) -> bool:
    if (mode := given.get("open-mode", "truncate")[:1].lower()) not in ("a", "t"):
        raise messages.error("Invalid --open-mode specification", status=255)
    return mode == "a"


def exit_status(task: Task) -> int:
    """Give a task's exit status as a shell would."""
    if task.state == "succeeded":
        return 0
    return task.exit_code or (128 + units.signal_number(task.signal) if task.signal else 1)


def _partition(cluster: placement.Cluster, given: Given) -> partitions.Partition:
    """A class stands for both a partition and a QOS. Only the partition says where a job runs."""
    known = {each.name: each for each in partitions.of(cluster.tables)}
    wanted, qos = listed(given, "partition"), given.get("qos", "normal")
    for name in (name for name in wanted if name not in known):
        raise messages.error(
            f"invalid partition specified: {name}",
            "Batch job submission failed: Invalid partition name specified",
        )
    if qos != "normal" and qos in (wanted or known):
        return known[qos]
    chosen = (
        known[wanted[0]] if wanted else next(each for each in known.values() if each.is_default)
    )
    if qos != "normal":
        messages.say(f"ignoring --qos={qos}: the class {chosen.name} sets its priority and limits")
    if len(wanted) > 1:
        messages.say(f"a job has one partition, so it is in {chosen.name}")
    return chosen


def _mail(cluster: placement.Cluster, given: Given) -> tuple[list[str], list[str]]:
    """Give the destinations to notify, and when. Only an administrator chooses addresses."""
    kinds, whom = [kind.upper() for kind in listed(given, "mail-type")], given.get("mail-user")
    occasions = [each for kind in kinds for each in _OCCASIONS.get(kind, ())]
    if others := [kind for kind in kinds if kind not in _OCCASIONS]:
        messages.say(f"ignoring --mail-type={','.join(others)}, which Runrig does not have")
    if not occasions:
        return [], []
    if whom and whom in (destinations := cluster.tables.get("notify", {})):
        return [whom], occasions
    if MAIL not in (destinations := cluster.tables.get("notify", {})):
        messages.say(f"ignoring --mail-type: the configuration's [notify] has no `{MAIL}`")
        return [], []
    if whom:
        messages.say(f"ignoring --mail-user: it must be one of {', '.join(destinations)}")
    return [MAIL], occasions
