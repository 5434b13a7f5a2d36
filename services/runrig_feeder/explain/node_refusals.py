"""Says why nodes refuse a job, from the schedulers' counts of each filter's refusals."""

from collections.abc import Iterator

from runrig_feeder.inputs.schedulers import Reports
from runrig_shared.events.scheduler import FitReport
from runrig_shared.events.values import Reason
from runrig_shared.scheduling import explain


def lasting(fit: FitReport) -> Iterator[Reason]:
    return explain.lasting(fit.needs, fit.refusals)


def of_app_versions(fit: FitReport) -> Iterator[Reason]:
    refused: dict[tuple[str, str], tuple[int, tuple[str, ...]]] = {}
    for version, cause, count, names in fit.versions:  # Each scheduler has named its own nodes.
        before, named = refused.get((version, cause), (0, ()))
        refused[version, cause] = (before + count, (*named, *names))
    for (version, cause), (count, names) in sorted(refused.items()):
        who = explain.some_of(sorted(names), count)
        yield Reason.public("version-refused", f"{version} is refused by {who}: {cause}.")


def impossible(fit: FitReport, reports: Reports) -> Iterator[Reason]:
    nodes = [node for scheduler in reports.schedulers for node in scheduler.largest]
    return explain.impossible(fit.needs, fit.refusals, nodes, usable=fit.nodes[0])
