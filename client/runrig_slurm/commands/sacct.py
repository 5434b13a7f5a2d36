"""The command `sacct`. It lists jobs, but never their steps."""

import math
import os

import runrig
from runrig_slurm import layout, messages, records, tables, units
from runrig_slurm.options import Parser
from runrig_slurm.records import Record
from runrig_slurm.tables import Field

PARSER = Parser(
    "[OPTIONS]",
    """jobs,j= user,u= uid= allusers,a name= partition,r= accounts,A= state,s= starttime,S=
    endtime,E= format,o= fields= brief,b noheader,n parsable,p parsable2,P delimiter= allocations,X
    clusters,M= allclusters,L helpformat,e local""",
    "verbose,v noconvert duplicates,D",
    {
        "name the fields with --format": "long,l",
        "": "nodelist,N= qos,q= truncate,T units= json yaml",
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


def _peak_memory(record: Record) -> str:
    return f"{task.peak_memory >> 10}K" if (task := record.ran) and task.peak_memory else ""


def _resources(record: Record) -> str:
    job, nodes = record.job, record.node_count
    gpus = f",gres/gpu={job.gpus * nodes}" if job.gpus else ""
    memory = f",mem={units.show_size(job.memory * nodes)}" if job.memory else ""
    return f"cpu={record.cpus}{gpus}{memory},node={nodes}"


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
    Field("ReqMem", lambda r: units.show_size((r.job.memory or 0) * r.node_count), 10),
    *(Field(name, _resources, 10) for name in ("AllocTRES", "ReqTRES")),
    Field("MaxRSS", _peak_memory, 10),
    Field("Submit", lambda r: units.show_moment(r.job.submitted, "Unknown"), 19),
    Field("Start", lambda r: units.show_moment(r.started, "Unknown"), 19),
    Field("End", lambda r: units.show_moment(r.ended, "Unknown"), 19),
    Field("Elapsed", lambda r: units.show_time(r.elapsed, True), 10),
    Field("ElapsedRaw", lambda r: int(r.elapsed), 10),
    Field("Timelimit", lambda r: r.time_limit(padded=True), 10),
    Field("CPUTime", lambda r: units.show_time(int(r.elapsed) * r.cpus, True), 10),
    Field("CPUTimeRAW", lambda r: int(r.elapsed) * r.cpus, 10),
    Field("TotalCPU", _cpu_time, 10),
    Field("WorkDir", lambda r: r.job.folder or "", 20),
]


def main(words: list[str]) -> int:
    given, rest = PARSER.read(words)
    if rest:
        raise messages.error(f"Unknown arguments: {' '.join(rest)}")
    if "helpformat" in given:
        print(*(field.title for field in FIELDS))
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
        tables.show_by_names(given.get("format", usual), FIELDS, within, given)
    return 0
