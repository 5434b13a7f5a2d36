"""Builds the paragraphs of KEY=VALUE that `scontrol show` prints."""

import math
import os
import time
from collections.abc import Iterator

import runrig
from runrig_slurm import messages, partitions, placement, records, units
from runrig_slurm.commands import sinfo, squeue
from runrig_slurm.messages import Failure
from runrig_slurm.options import VERSION
from runrig_slurm.records import Record

LARGEST_ARRAY = 4_000_001  # Slurm's own greatest, which tools may count on


def show(client: runrig.Client, what: str, name: str) -> Iterator[list[str]]:
    kinds = {"config": _config, "jobids": _jobs, "jobs": _jobs, "nodenames": _nodes}
    kinds |= {"nodes": _nodes, "partitionnames": _partitions, "partitions": _partitions}
    kinds |= {"reservations": _reservations}
    for kind, describe in kinds.items():
        if what and kind.startswith(what.lower()):
            return describe(client, name)
    raise messages.error(f"`show {what}` is not supported by Runrig")


def _config(client: runrig.Client, name: str) -> Iterator[list[str]]:
    client.status()
    settings = {"ClusterName": "runrig", "MaxArraySize": LARGEST_ARRAY}
    settings |= {"MinJobAge": f"{squeue.KEPT_FOR} sec", "SLURM_VERSION": VERSION}
    yield from ([f"{key:23} = {value}"] for key, value in settings.items())


def _jobs(client: runrig.Client, name: str) -> Iterator[list[str]]:
    found = list(records.find(client, {"jobs": name}, None, time.time() - squeue.KEPT_FOR, []))
    if name and not found:
        raise Failure("slurm_load_jobs error: Invalid job id specified")
    yield from map(_job, found) if found else [["No jobs in the system"]]


def _job(record: Record) -> list[str]:
    job, task = record.job, record.task
    array = f" ArrayJobId={job.id} ArrayTaskId={record.indices}" if job.sweep else ""
    attempts = task.attempts if task else 0
    restarts = attempts if record.state == "PENDING" else max(0, attempts - 1)
    moments = (("Submit", job.submitted), ("Start", record.started), ("End", record.ended))
    return [
        f"JobId={record.own_id}{array} JobName={job.name}",
        f"UserId={job.user} Nice={-job.priority} Account={job.project or '(null)'} QOS=normal",
        f"JobState={record.state} Reason={record.reason} Dependency={squeue.dependency(record)}",
        f"Requeue={job.requeue:d} Restarts={restarts} BatchFlag=1 ExitCode={record.exit_code}",
        f"RunTime={units.show_time(record.elapsed, True)} TimeLimit={record.time_limit(True)}",
        " ".join(f"{what}Time={units.show_moment(at, 'Unknown')}" for what, at in moments),
        f"Partition={job.class_}",
        f"ReqNodeList={units.show_hosts(job.on) or '(null)'} "
        f"ExcNodeList={units.show_hosts(job.not_on) or '(null)'}",
        f"NodeList={record.nodes}",
        f"NumNodes={record.node_count} NumCPUs={record.cpus} NumTasks={record.task_count}",
        f"MinMemoryNode={record.memory}",
        f"Licenses={record.licences or '(null)'}",
        f"Command={record.script or '(null)'}",
        f"WorkDir={job.folder or '(null)'}",
        *([f"Comment={record.comment}"] if record.comment else []),
        f"StdErr={_path(record, job.stderr)}",
        f"StdIn={_path(record, job.stdin)}",
        f"StdOut={_path(record, job.stdout)}",
    ]


def _path(record: Record, pattern: str | None) -> str:
    values = {"job": record.job.id, "index": record.spans[0][0], "attempt": 1, "rank": 0}
    path = (pattern or os.devnull).format(**values, node=[*units.hosts(record.nodes), "%N"][0])
    return os.path.join(record.job.folder or "", path)


def _partitions(client: runrig.Client, name: str) -> Iterator[list[str]]:
    nodes = [node for node in client.nodes() if node.trusted]
    if not (found := [each for each in partitions.list_all(client) if name in ("", each.name)]):
        raise Failure(f"Partition {name} not found")
    for each in found:
        own = [node for node in nodes if node.pool in each.pools]
        usual, most = (
            at and units.show_time(at, True) for at in (each.default_time, each.max_time)
        )
        cpus, gpus = sum(int(node.cpus) for node in own), sum(len(node.gpus) for node in own)
        memory = units.show_size(sum(node.memory for node in own))
        yield [
            f"PartitionName={each.name}",
            f"Default={'YES' if each.is_default else 'NO'}",
            f"DefaultTime={usual or 'NONE'} MaxNodes=UNLIMITED MaxTime={most or 'UNLIMITED'}",
            f"Nodes={units.show_hosts(node.name for node in own) or '(null)'}",
            f"State=UP TotalCPUs={cpus} TotalNodes={len(own)}",
            f"TRES=cpu={cpus},mem={memory},node={len(own)}" + (f",gres/gpu={gpus}" if gpus else ""),
        ]


def _reservations(client: runrig.Client, name: str) -> Iterator[list[str]]:
    cluster = placement.Cluster(client)
    found = [each for each in cluster.reservations() if name in ("", each.name, str(each.id))]
    if name and not found:
        raise Failure(f"Reservation {name} not found")
    for each in found:
        start, nodes = each.begin or each.started, cluster.nodes_of(each)
        end = start + each.time if start and each.time else None
        times = f"StartTime={units.show_moment(start, 'Unknown')}"
        yield [
            f"ReservationName={each.name} {times} EndTime={units.show_moment(end, 'Unknown')}",
            f"Nodes={units.show_hosts(nodes) or ('ALL' if each.maintenance else '(null)')}",
            f"Flags={'MAINT' if each.maintenance else ''} Users={each.user}",
            f"State={'ACTIVE' if start and start <= time.time() else 'INACTIVE'}",
        ]
    if not found:
        yield ["No reservations in the system"]


def _nodes(client: runrig.Client, name: str) -> Iterator[list[str]]:
    known = partitions.list_all(client)
    nodes = {node.name: node for node in client.nodes(used=True)}
    for wanted in units.hosts(name) or nodes:
        if (node := nodes.get(wanted)) is None or node.used is None:
            raise Failure(f"Node {wanted} not found")
        yield [
            f"NodeName={node.name}",
            f"CPUAlloc={math.ceil(node.used.cpus)} CPUTot={int(node.cpus)}",
            f"AvailableFeatures={sinfo.features(node)}",
            f"Gres={f'gpu:{len(node.gpus)}' if node.gpus else '(null)'}",
            f"RealMemory={node.memory >> 20} AllocMem={node.used.memory >> 20}",
            f"State={sinfo.state_of(node).upper()}",
            f"Partitions={','.join(each.name for each in known if node.pool in each.pools)}",
            *([f"Reason={sinfo.reason(node)}"] if node.reason else []),
        ]
