"""The command `sacct`. It lists jobs, but never their steps."""

import math
import os
from functools import partial

import runrig
from runrig_slurm import layout, messages, records, tables, units
from runrig_slurm.options import Parser
from runrig_slurm.records import Record
from runrig_slurm.tables import Field

PARSER = Parser(
    "[OPTIONS]",
    """jobs,j= user,u= uid= allusers,a name= partition,r= accounts,A= state,s= starttime,S=
    endtime,E= format,o= fields= brief,b noheader,n parsable,p parsable2,P delimiter= allocations,X
    clusters,M= allclusters,L helpformat,e local units=""",
    "verbose,v noconvert duplicates,D",
    {
        "name the fields with --format": "long,l",
        "": "nodelist,N= qos,q= truncate,T json yaml",
    },
    lists=("jobs", "format", "user", "name", "state"),
    aliases={"uid": "user", "accounts": "account", "fields": "format"},
)
USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"


def _cpu_time(record: Record) -> str:
    seconds = (task.cpu_time if (task := record.ran) else 0) or 0
    if seconds >= 3600 or not seconds:
        return units.show_time(seconds, True)
    return f"{int(seconds // 60):02}:{seconds % 60:06.3f}"


def _usage(record: Record, tasks: int = 1) -> str:
    """List what was measured, as Slurm's trackable resources. A GPU's use is a percentage."""
    if not (task := record.ran) or task.cpu_time is None:
        return ""
    parts = [f"cpu={units.show_time(task.cpu_time / tasks, True)}"]
    # A job's own peaks are those of its largest rank.
    gpu_memory = sum(rank["peak_gpu_memory"] or 0 for rank in task.ranks) or task.peak_gpu_memory
    memory = sum(rank["peak_memory"] or 0 for rank in task.ranks) or task.peak_memory
    if gpu_memory:
        parts.append(f"gres/gpumem={gpu_memory // tasks >> 20}M")
    if task.gpu_time is not None and task.duration:
        parts.append(f"gres/gpuutil={100 * task.gpu_time / task.duration / tasks:.0f}")
    if memory:
        parts.append(f"mem={memory // tasks >> 10}K")
    return ",".join(parts)


def _mean_cpu_time(record: Record) -> str:
    if not (task := record.ran) or task.cpu_time is None:
        return ""
    return units.show_time(task.cpu_time / int(record.task_count), True)


def _sizes(unit: str | None) -> list[Field[Record]]:
    """Make the fields that --units applies to."""
    size = partial(units.show_in_unit, unit=unit) if unit else units.show_size

    def peak(record: Record, tasks: int = 1) -> str:
        memory = (task.peak_memory or 0) // tasks if (task := record.ran) else 0
        return "" if not memory else size(memory) if unit else f"{memory >> 10}K"

    return [
        Field("ReqMem", lambda r: size((r.job.memory or 0) * r.node_count), 10),
        *(
            Field[Record](name, lambda r: r.resources(size), 10)
            for name in ("AllocTRES", "ReqTRES")
        ),
        Field("MaxRSS", peak, 10),
        Field("AveRSS", lambda r: peak(r, int(r.task_count)), 10),
        # Virtual memory is not measured. Slurm leaves these empty too, in a job's own row.
        *(Field[Record](name, lambda r: "", 10) for name in ("MaxVMSize", "AveVMSize")),
    ]


FIELDS: list[Field[Record]] = [
    Field("JobID", lambda r: r.id, -12),
    Field("JobIDRaw", lambda r: r.id, -12),  # Snakemake looks for an array's task by this
    Field("JobName", lambda r: r.job.name, 10),
    Field("Partition", lambda r: r.job.class_, 10),
    Field("Account", lambda r: r.job.project or "", 10),
    Field("User", lambda r: r.job.user, 9),
    Field("Cluster", lambda r: "runrig", 10),
    Field("QOS", lambda r: "normal", 10),
    Field("State", lambda r: r.state, 10),
    Field("ExitCode", lambda r: r.exit_code, 8),
    Field("Reason", lambda r: r.reason if r.state == "PENDING" else "None", 22),
    Field("Comment", lambda r: r.comment, 14),
    Field("NodeList", lambda r: r.nodes or "None assigned", 15),
    Field("NNodes", lambda r: r.node_count, 8),
    Field("NTasks", lambda r: r.task_count, 8),
    *(Field[Record](name, lambda r: r.cpus, 10) for name in ("AllocCPUS", "NCPUS")),
    Field("ReqCPUS", lambda r: r.cpus, 8),
    *(Field[Record](name, lambda r: r.node_count, 10) for name in ("AllocNodes", "ReqNodes")),
    Field("Submit", lambda r: units.show_moment(r.job.submitted, "Unknown"), 19),
    Field("Start", lambda r: units.show_moment(r.started, "Unknown"), 19),
    Field("End", lambda r: units.show_moment(r.ended, "Unknown"), 19),
    Field("Elapsed", lambda r: units.show_time(r.elapsed, True), 10),
    Field("ElapsedRaw", lambda r: int(r.elapsed), 10),
    Field("Timelimit", lambda r: r.time_limit(padded=True), 10),
    Field("CPUTime", lambda r: units.show_time(int(r.elapsed) * r.cpus, True), 10),
    Field("CPUTimeRAW", lambda r: int(r.elapsed) * r.cpus, 10),
    Field("TotalCPU", _cpu_time, 10),
    Field("AveCPU", _mean_cpu_time, 10),
    Field("TRESUsageInTot", _usage, 14),
    Field("TRESUsageInAve", lambda r: _usage(r, int(r.task_count)), 14),
    Field("WorkDir", lambda r: r.job.folder or "", 20),
]


def main(words: list[str]) -> int:
    given, rest = PARSER.read(words)
    if rest:
        raise messages.error(f"Unknown arguments: {' '.join(rest)}")
    if (unit := given.get("units", "").upper()) not in ("", *"KMGTP"):
        raise messages.error(f"Invalid unit type '{unit}'. Possible options are 'KMGTP'")
    fields = FIELDS + _sizes(unit)
    if "helpformat" in given:
        print(*(field.title for field in fields))
        return 0
    usual = "JobID,State,ExitCode" if "brief" in given else os.environ.get("SACCT_FORMAT", USUAL)
    since = layout.value(given, "starttime", units.moment)
    until = layout.value(given, "endtime", units.moment) or math.inf
    with runrig.Client() as client:
        is_for_all = given.keys() & {"allusers", "jobs"} or client.me().admin
        start = units.moment("today") if since is None else since
        found = records.find(client, given, None if is_for_all else client.me().name, start, [])
        within = (
            record
            for record in found
            if record.job.submitted <= until and (record.job.ended or math.inf) >= (since or 0)
        )
        tables.show_by_names(given.get("format", usual), fields, within, given)
    return 0
