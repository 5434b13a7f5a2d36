"""The metrics that services report. A sample's key is `NAME:LABEL-VALUE:LABEL-VALUE...`.

No label holds a name that a job chose, so the number of series does not grow with the work.
"""

from bisect import bisect_left
from itertools import accumulate
from typing import Literal, NamedTuple

Samples = dict[str, float]


class Metric(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()


METRICS = {
    "healthy": Metric("gauge", "1 if the service is heard from, and reports no problem."),
    "process_cpu_seconds": Metric("counter", "CPU time of the process that runs the service."),
    "process_memory_bytes": Metric("gauge", "Resident memory of that process."),
    "events_received": Metric("counter", "Events taken from the bus."),
    "events_published": Metric("counter", "Events put on the bus."),
    "events_turned_away": Metric("counter", "Events from untrusted nodes that were refused."),
    "dead_letters": Metric("counter", "Events that could not be decoded or handled."),
    "faults": Metric("counter", "Times that the service was rebuilt from its store."),
    "batch_seconds": Metric("histogram", "Time to handle and commit one batch of events."),
    "jobs": Metric("gauge", "Jobs that have not ended.", ("state",)),
    "tasks": Metric("gauge", "Tasks that have not ended.", ("state",)),
    "jobs_ended": Metric("counter", "Jobs that have ended.", ("state",)),
    "attempts_ended": Metric("counter", "Attempts that have ended.", ("outcome",)),
    "job_wait_seconds": Metric("histogram", "Time from a job's submission to its first room."),
    "cpus": Metric("gauge", "CPUs that nodes offer.", ("use",)),
    "memory_bytes": Metric("gauge", "Memory that nodes offer.", ("use",)),
    "gpus": Metric("gauge", "GPUs that nodes offer.", ("use",)),
    "idle_gpus": Metric("gauge", "GPUs that tasks hold, and have left idle for a minute."),
    "resources": Metric("gauge", "Counted resources, such as licences.", ("resource", "use")),
    "reservations": Metric("gauge", "Reservations of whole nodes.", ("kind", "when")),
    "pipelines": Metric("gauge", "Pipelines that have not ended."),
    "allocations": Metric("gauge", "Allocations that the orchestrator or an agent has."),
    "demands": Metric("gauge", "Jobs that hold room or want some."),
    "schedulers": Metric("gauge", "Replicas that the feeder deals the window to."),
    "window_entries": Metric("gauge", "Jobs in a scheduler's window."),
    "shards": Metric("gauge", "Shards of nodes that a scheduler has."),
    "proposals": Metric("counter", "Proposals that were answered.", ("verdict",)),
    "nodes": Metric("gauge", "Nodes.", ("state",)),
    "contracts": Metric("gauge", "Attempts that are being watched."),
    "provider_nodes": Metric("gauge", "A provider's nodes.", ("provider", "phase")),
    "provider_max_nodes": Metric("gauge", "The most nodes that it may have.", ("provider",)),
    "provider_healthy": Metric(
        "gauge", "1 unless it fails to start or stop a node.", ("provider",)
    ),
    "object_store_healthy": Metric("gauge", "1 unless the latest request to the store failed."),
    "object_store_unmoved": Metric("gauge", "Files that have yet to move to the store."),
    "result_tables": Metric("counter", "Tables of results that were read."),
    "results_read": Metric("counter", "Successful tasks' results in those tables.", ("outcome",)),
    "http_requests": Metric("counter", "Requests that were answered.", ("route", "status")),
    "http_seconds": Metric("counter", "Time spent on requests, waiting included.", ("route",)),
}


class Histogram:
    def __init__(self, *bounds: float) -> None:
        self._bounds, self._counts, self._sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def samples(self, name: str) -> Samples:
        keys = (f"{name}:{bound}" for bound in (*map(float, self._bounds), "+Inf"))
        return dict(zip(keys, accumulate(self._counts), strict=True)) | {f"{name}:sum": self._sum}
