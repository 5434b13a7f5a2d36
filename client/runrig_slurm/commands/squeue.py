"""The command `squeue`."""

import time
from collections.abc import Callable
from typing import Any

import runrig
from runrig_slurm import dependencies, messages, records, tables, units
from runrig_slurm.options import Parser, listed
from runrig_slurm.records import Record
from runrig_slurm.tables import Field

PARSER = Parser(
    "[OPTIONS]",
    """jobs,j? job? user,u= users= me name,n= partition,p= partitions= account,A= states,t= state=
    format,o= Format,O= long,l noheader,h array,r all,a sort,S= clusters,M= only-job-state local""",
    "verbose,v hide noconvert array-unique",
    {
        "use `runrig why`": "start",
        "": "iterate,i= steps,s? nodelist,w= qos,q= reservation,R= licenses,L= json yaml",
    },
    aliases={"job": "jobs", "users": "user", "partitions": "partition", "states": "state"},
    variables="""SLURM_{CLUSTERS} SQUEUE_{ACCOUNT ALL ARRAY NAMES=name FORMAT FORMAT2=Format
    LICENSES PARTITION QOS SORT STATES=state USERS=user}""",
)
KEPT_FOR = 300  # seconds after its end, as by MinJobAge

USUAL = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"


def _gres(record: Record) -> str:
    return f"gres:gpu:{record.job.gpus}" if record.job.gpus else "N/A"


def dependency(record: Record) -> str:
    job, kinds = record.job, {"success": "afterok", "end": "afterany", "failure": "afternotok"}
    words = [f"{kind}:{n}" for kind, name in dependencies.KINDS.items() for n in getattr(job, name)]
    for parent, task, until in (each.split(":") for each in job.after_task):
        words.append(f"{kinds[until]}:{parent}_{task}")
    waiting = (f"{word}(unfulfilled)" for word in (*words, *["singleton"] * job.singleton))
    return ",".join(waiting) if record.reason == "Dependency" else "(null)"


def _rank(record: Record) -> int:
    """Slurm's priority is positive, and 0 means held. It orders only one user's jobs here."""
    return 1_000_001 + record.job.priority


def _start(record: Record) -> str:
    begin = record.job.begin if record.state == "PENDING" else None
    return units.show_moment(record.started or begin, "N/A")


_FIELDS: dict[str, tuple[str, str, Callable[[Record], object]]] = {
    "i": ("jobarrayid", "JOBID", lambda r: r.id),
    "A": ("jobid", "JOBID", lambda r: r.own_id),
    "F": ("arrayjobid", "ARRAY_JOB_ID", lambda r: r.job.id),
    "K": ("arraytaskid", "ARRAY_TASK_ID", lambda r: r.indices if r.job.sweep else "N/A"),
    "j": ("name", "NAME", lambda r: r.job.name),
    "u": ("username", "USER", lambda r: r.job.user),
    "a": ("account", "ACCOUNT", lambda r: r.job.project or "(null)"),
    "P": ("partition", "PARTITION", lambda r: r.job.class_),
    "q": ("qos", "QOS", lambda r: "normal"),
    "t": ("statecompact", "ST", lambda r: records.CODES[r.state]),
    "T": ("state", "STATE", lambda r: r.state),
    "r": ("reason", "REASON", lambda r: r.reason),
    "R": ("reasonlist", "NODELIST(REASON)", lambda r: _where(r)),
    "N": ("nodelist", "NODELIST", lambda r: r.nodes),
    "D": ("numnodes", "NODES", lambda r: r.node_count),
    "C": ("numcpus", "CPUS", lambda r: r.cpus),
    "m": ("minmemory", "MIN_MEMORY", lambda r: r.memory),
    "b": ("tres-per-node", "TRES_PER_NODE", _gres),
    "M": ("timeused", "TIME", lambda r: units.show_time(r.elapsed)),
    "l": ("timelimit", "TIME_LIMIT", Record.time_limit),
    "L": ("timeleft", "TIME_LEFT", lambda r: r.time_limit(less=r.elapsed)),
    "V": ("submittime", "SUBMIT_TIME", lambda r: units.show_moment(r.job.submitted, "N/A")),
    "S": ("starttime", "START_TIME", _start),
    "e": ("endtime", "END_TIME", lambda r: units.show_moment(r.ended, "N/A")),
    "E": ("dependency", "DEPENDENCY", dependency),
    "k": ("comment", "COMMENT", lambda r: r.comment or "(null)"),
    "y": ("nice", "NICE", lambda r: -r.job.priority),
    "Z": ("workdir", "WORK_DIR", lambda r: r.job.folder or "(null)"),
    "c": ("mincpus", "MIN_CPUS", lambda r: r.cpus // r.node_count),
    "Q": ("prioritylong", "PRIORITY", lambda r: 0 if r.job.state == "held" else _rank(r)),
    "W": ("licenses", "LICENSES", lambda r: r.licences or "(null)"),
    "n": ("reqnodes", "REQ_NODES", lambda r: units.show_hosts(r.job.on)),
    "x": ("excnodes", "EXC_NODES", lambda r: units.show_hosts(r.job.not_on)),
    "o": ("command", "COMMAND", lambda r: r.script or "(null)"),
    "\x01": ("tres-alloc", "TRES_ALLOC", Record.resources),  # Only --Format has it.
}
FIELDS = {letter: Field(title, read) for letter, (_, title, read) in _FIELDS.items()}
_BY_NUMBER: dict[str, Callable[[Record], Any]] = {
    **dict.fromkeys("iA", lambda r: (r.job.id, r.spans[0][0])),
    "M": lambda r: r.elapsed,
    "Q": lambda r: r.job.priority,
    "t": lambda r: list(records.CODES).index(r.state),
}


def main(words: list[str]) -> int:
    given, rest = PARSER.read(words)
    if rest and "jobs" not in given:
        raise messages.error(f"Unrecognized option: {rest[0]}")
    given["jobs"] = ",".join([given.get("jobs", ""), *rest])
    letters = {name: letter for letter, (name, _, _) in _FIELDS.items()}
    text = tables.as_letters(given["Format"], letters) if "Format" in given else given.get("format")
    table = tables.Formatted(text or (LONG if "long" in given else USUAL), FIELDS)
    since = time.time() - KEPT_FOR if "state" in given else None
    given.setdefault("state", ",".join(records.LIVE))
    with runrig.Client() as client:
        missing: list[int] = []
        user = client.me().name if "me" in given else None
        found = list(records.find(client, given, user, since, missing))
        if missing and "," not in given["jobs"].strip(","):
            raise messages.Failure("slurm_load_jobs error: Invalid job id specified")
        if "array" in given:
            found = [each for record in found for each in record.each_task()]
        for word in reversed(listed(given, "sort") or ["t"]):
            if (letter := word.lstrip("+-")) not in FIELDS:
                raise messages.error(f"--sort={word} is not supported by Runrig")
            found.sort(
                key=_BY_NUMBER.get(letter) or (lambda r: str(FIELDS[letter].read(r))),
                reverse=word[0] == "-",
            )
        table.show(found, given)
    return 0


def _where(record: Record) -> str:
    is_reason = record.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
    return f"({record.reason})" if is_reason else record.nodes
