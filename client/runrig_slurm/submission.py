"""Turns the options that sbatch and srun share into the arguments of `Client.submit`."""

import os
import re
from typing import Literal, TypedDict
from urllib.parse import quote

import runrig
from runrig.answers import Task
from runrig_slurm import ids, layout, messages, partitions, script, units, variables
from runrig_slurm.layout import value
from runrig_slurm.options import Given, check_cluster, listed

OPTIONS = f"""{layout.OPTIONS} job-name,J= partition,p= account,A= time,t= chdir,D= constraint,C=
dependency,d= export= hold,H nice? signal= comment= output,o= error,e= input,i= open-mode=
kill-on-invalid-dep= clusters,M= quiet,Q"""
HARMLESS = """mail-type= mail-user= wckey= hint= cpu-bind= cpu_bind= mem-bind= gpu-bind= gres-flags=
acctg-freq= profile= verbose,v time-min= use-min-nodes cpu-freq= gpu-freq= switches= tmp=
ntasks-per-core= threads-per-core= wait-all-nodes= spread-job no-kill,k? oversubscribe,s"""
REFUSED = {
    "give the nodes a label, and use --constraint": "nodelist,w= exclude,x= nodefile,F= prefer=",
    "use a partition, which is a class": "qos,q=",
    "use `runrig reserve`, and `runrig submit --reserved`": "reservation=",
    "submit it with --hold, and release it then": "begin,b=",
    "use --nice, which orders your own jobs": "priority=",
    "": """deadline= licenses,L= distribution,m= overcommit,O contiguous core-spec,S= thread-spec=
    extra-node-info,B= sockets-per-node= cores-per-socket= ntasks-per-socket= gpus-per-socket=
    mincpus= propagate? get-user-env? export-file= uid= gid= container= bb= bbf= network= reboot
    power= mcs-label= batch= cluster-constraint= delay-boot= test-only""",
}
LEAST_MEMORY = 16 << 20
COMMAND = ("/bin/sh", "-c", 'eval "$RUNRIG_SLURM_START"', "slurm")
COMMENT, TASKS = "comment=", "tasks="  # These begin the arguments that follow `COMMAND`.


class Arguments(TypedDict):
    """Those of `Client.submit` that both commands give."""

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
    require: dict[str, str]
    time: int | None
    warn: str | None
    hold: bool
    priority: int
    nodes: int | None
    first_rank_only: bool
    after: list[int]
    after_any: list[int]


def arguments(
    client: runrig.Client, given: Given, name: str, text: str, words: list[str]
) -> Arguments:
    """Describe a job that runs the script `text` on its first node."""
    shape, user = layout.of(given), client.me().name
    partition = _partition(client, given)
    env = variables.inherited(export := given.get("export", "ALL"))
    env |= variables.defaults(shape, env) | variables.for_job(given, shape, name, partition, user)
    env["RUNRIG_SLURM_MISLEADING"] = " ".join(variables.unwanted(export, env))
    if given.get("kill-on-invalid-dep", "yes").lower() != "yes":
        raise messages.error("--kill-on-invalid-dep=no is not supported by Runrig")
    check_cluster(given)
    limit, nodes = value(given, "time", units.time_limit), len(shape.tasks)
    comment = quote(os.fsencode(given.get("comment", "")))
    return {
        "command": [*COMMAND, f"{TASKS}{sum(shape.tasks)}", COMMENT + comment],
        "name": name,
        "env": env | script.packed(text, variables.past_a_shell(env), words),
        "inherit_env": "none",
        "chdir": given.get("chdir"),
        "class_": partition,
        "project": given.get("account"),
        "cpus": shape.cpus,
        "memory": shape.memory and max(shape.memory, LEAST_MEMORY),
        "gpus": shape.gpus or None,
        "require": _constraints(given.get("constraint", ""), shape.model),
        "time": limit,
        "warn": value(given, "signal", lambda text: _warning(text, limit)),
        "hold": "hold" in given,
        "priority": -(value(given, "nice", lambda text: int(text or 100)) or 0),
        "nodes": nodes if nodes > 1 else None,
        "first_rank_only": nodes > 1,
        "after": _dependencies(given, "afterok"),
        "after_any": _dependencies(given, "afterany"),
    }


def appends(given: Given) -> bool:
    if (mode := given.get("open-mode", "truncate")[:1].lower()) not in ("a", "t"):
        raise messages.error("Invalid --open-mode specification", status=255)
    return mode == "a"


def exit_status(task: Task) -> int:
    """Give a task's exit status as a shell would."""
    if task.state == "succeeded":
        return 0
    return task.exit_code or (128 + units.signal_number(task.signal) if task.signal else 1)


def _partition(client: runrig.Client, given: Given) -> str:
    known = partitions.list_all(client)
    wanted = given.get("partition") or next(each.name for each in known if each.is_default)
    if "," in wanted:
        raise messages.error(
            f"--partition={wanted}: a choice of several is not supported by Runrig"
        )
    if all(each.name != wanted for each in known):
        raise messages.error(
            f"invalid partition specified: {wanted}",
            "Batch job submission failed: Invalid partition name specified",
        )
    return wanted


def _constraints(text: str, gpu_model: str) -> dict[str, str]:
    """A feature is a label: KEY=VALUE, or KEY alone for KEY=true."""
    if re.search(r"[][|()*]", text):
        raise messages.error(f"--constraint={text} is not supported by Runrig: it has only A&B")
    parts = (word.partition("=") for word in re.split("[&,]", text) if word)
    labels = {key: wanted or "true" for key, _, wanted in parts}
    return labels | {"model": gpu_model} if gpu_model else labels


def _warning(text: str, limit: int | None) -> str | None:
    if not (found := re.fullmatch(r"(?:([BR]{0,2}):)?(\w+)(?:@(\d{1,5}))?", text, re.ASCII)):
        raise ValueError(text)
    if "R" in (found[1] or ""):
        raise messages.error("--signal=R: is not supported by Runrig")
    before = int(found[3] or 60)
    if limit and before >= limit:  # submitit's defaults do this, with a limit of one minute.
        messages.say(f"--signal={text} would come before the start, so it comes half-way")
        before = limit // 2
    return f"{found[2]}@{before}s:{'main' if found[1] else 'steps'}"


def _dependencies(given: Given, wanted: str) -> list[int]:
    found: list[int] = []
    for word in listed(given, "dependency"):
        kind, *jobs = ("afterany", word) if word.isdecimal() else word.split(":")
        if kind not in ("afterok", "afterany") or "?" in word:
            what = "? (either)" if "?" in word else kind
            raise messages.error(
                f"--dependency={what} is not supported by Runrig: it has afterok and afterany"
            )
        try:
            named = [ids.parse(job) for job in jobs or [""]]
        except ValueError:
            raise messages.error("Batch job submission failed: Job dependency problem") from None
        if any(each.tasks for each in named):
            raise messages.error("--dependency on part of an array is not supported by Runrig")
        found += (each.job for each in named if kind == wanted)
    return found
