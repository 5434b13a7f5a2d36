"""How long `runrig delete`, `runrig storage` and a refusal at the cap take on a full cluster."""

import contextlib
import os
import time

import pytest

import runrig
from benchmarks import report
from benchmarks.rig import cpu_seconds, rig

USERS = 4
# How many jobs each user has, by their number of tasks. Each task leaves three files of its own.
JOBS = {2500: 1, 50: 50, 1: 750}
WRITE = "read id < /proc/sys/kernel/random/uuid; for n in 1 2 3; do echo $id $n > out$n; done"


def fill(cluster):
    """Give each user's token and jobs."""
    url, users = cluster.get("/status")["url"], []
    for number in range(USERS):
        token = cluster.call("POST", "/users", {"name": f"user{number}"})["token"]
        with runrig.Client(url, token) as client:
            jobs = {
                tasks: client.submit_many(
                    [["/bin/sh", "-c", WRITE]] * count,
                    array=f"1-{tasks}" if tasks > 1 else None,
                    output="out*",
                )
                for tasks, count in JOBS.items()
            }
            for own in jobs.values():
                assert all(job.wait().state == "succeeded" for job in own)
        users.append((token, {tasks: [job.id for job in own] for tasks, own in jobs.items()}))
    os.sync()  # A file that has yet to reach the disk costs much less to delete.
    return users


@contextlib.contextmanager
def timed(cluster, times):
    """Append the seconds that pass, and the cluster's CPU seconds."""
    began, served = time.perf_counter(), sum(cpu_seconds(cluster.home).values())
    yield
    times.append((time.perf_counter() - began, sum(cpu_seconds(cluster.home).values()) - served))


def measure(cluster, users):
    times = {}

    def call(name, token, *request):
        with timed(cluster, times.setdefault(name, [])):
            return cluster.call(*request, token=token)

    def delete(name, token, job):
        assert call(name, token, "POST", "/jobs/delete", {"jobs": [job]})["freed"]

    for token, jobs in users:
        call("storage, of a user", token, "GET", "/storage")
        call("storage, of everyone", None, "GET", "/storage")
        delete("delete a job of one task", token, jobs[1].pop())
        call("delete --unused", token, "POST", "/storage/delete-unused", {})
    (cluster.cwd / "in").write_bytes(os.urandom(2 << 20))
    for number, (token, jobs) in enumerate(users):
        text = f'[storage]\nper_user = "{2049 + number}K"'  # A new cap makes it count afresh.
        cluster.call("PUT", "/config", {"text": text})
        with (
            runrig.Client(cluster.get("/status")["url"], token) as client,
            contextlib.chdir(cluster.cwd),
            timed(cluster, times.setdefault("a refusal at the cap", [])),
            pytest.raises(runrig.Refused, match="would pass the cap"),
        ):
            client.submit(["true"], input="in")
        delete("delete a job of one task, with a cap", token, jobs[1].pop())
    cluster.call("PUT", "/config", {"text": ""})
    for token, jobs in users:
        delete(f"delete a job of {max(JOBS):,} tasks", token, jobs[max(JOBS)].pop())
    rows = [
        (name, *(report.spread(each, 2) for each in zip(*pairs, strict=True)))
        for name, pairs in times.items()
    ]
    tasks = USERS * sum(tasks * count for tasks, count in JOBS.items())
    title = f"{tasks:,} tasks in {USERS * sum(JOBS.values()):,} jobs: median (range)"
    report.table(title, ("request", "seconds", "CPU of the cluster"), rows)
    slowest = max(took for name, pairs in times.items() if "delete" in name for took, _ in pairs)
    report.target("the slowest deletion, seconds", slowest, at_most=5)


def main():
    with rig() as system:
        measure(system.cluster, fill(system.cluster))
