"""Says why nodes refuse a job, from the schedulers' counts of each filter's refusals."""

from collections.abc import Iterator

from runrig_feeder.inputs.schedulers import Reports
from runrig_shared.events.scheduler import FitReport
from runrig_shared.events.values import Reason
from runrig_shared.scheduling import explain

# Any other refusal may hide a node that is big enough, so the task's size is not the whole cause.
_BESIDE_SIZE = {"size", "exact-size", "name", "not-on", "failed-there", "has-its-task"}
_BESIDE_SIZE |= {"busy", "earmark", "draining", "quarantined", "lost"}


def lasting(fit: FitReport, skip: str = "") -> Iterator[Reason]:
    """The refusals that no task's end would lift."""
    for code in explain.REFUSALS:
        if (nodes := fit.refusals.get(code)) and code != skip:
            yield explain.refused(code, nodes, fit.needs)


def of_app_versions(fit: FitReport) -> Iterator[Reason]:
    refused: dict[tuple[str, str], tuple[int, tuple[str, ...]]] = {}
    for version, cause, count, names in fit.versions:  # Each scheduler has named its own nodes.
        before, named = refused.get((version, cause), (0, ()))
        refused[version, cause] = (before + count, (*named, *names))
    for (version, cause), (count, names) in sorted(refused.items()):
        who = explain.some_of(sorted(names), count)
        yield Reason.public("version-refused", f"{version} is refused by {who}: {cause}.")


def impossible(fit: FitReport, reports: Reports) -> Iterator[Reason]:
    """Why a task would not fit even if all nodes were empty."""
    nodes = [node for scheduler in reports.schedulers for node in scheduler.largest]
    too_big = not any(size.holds(fit.needs.room_on(size)) for _, size in nodes)
    if usable := fit.nodes[0]:
        yield explain.too_few(fit.needs.nodes, usable)
        yield from lasting(fit)
    elif not fit.refusals:
        yield explain.NO_NODES
    elif nodes and (too_big or ("size" in fit.refusals and fit.refusals.keys() <= _BESIDE_SIZE)):
        yield explain.too_big(fit.needs, nodes)
        yield from lasting(fit, skip="size")
    else:
        for reason in lasting(fit):
            text, public = (f"No node can take it. {t}" for t in (reason.text, reason.public_text))
            yield Reason(code=reason.code, text=text, public_text=public)
