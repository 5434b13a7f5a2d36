"""The feeder's part of `runrig why`: why a job that could start has no more room."""

from collections import Counter
from collections.abc import Iterator, Mapping

from runrig_feeder.replicas import Reports
from runrig_feeder.shares import Deal
from runrig_shared import explain
from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.scheduler import RoomForNeeds
from runrig_shared.events.values import Reason
from runrig_shared.units import plural

STARTING = Reason(code="starting", text="It is being placed.")

_REFUSALS = {
    "folder": "{nodes} without the folder {needs.folder}: give --chdir a folder that the nodes "
    "have, or use --sandbox",
    "account": "{nodes} that will run only its owner's tasks, as its agent is not root and has no "
    "--shared-account",
    "size": "{nodes} too small for a task of {needs}",
    "failed-there": "{nodes} avoided for now, as its tasks failed there",
    "draining": "{nodes} draining",
    "quarantined": "{nodes} in quarantine",
    "lost": "{nodes} lost",
    "earmark": "{nodes} with the free room earmarked",
    "busy": "{nodes} without enough free room",
}
_PASSING = ("earmark", "busy")


def why_waiting(
    job: int, demands: Mapping[int, Demand], reports: Reports, dealt: Deal, earmark_for: int | None
) -> Iterator[Reason]:
    if not reports.replicas:
        yield Reason(code="no-scheduler", text="No scheduler is running: `runrig up` starts one.")
        return
    room = reports.room_for(demands[job].needs) if job in demands else None
    if room is None or room.free:
        yield STARTING
    elif not room.possible:
        yield from _impossible(room, reports)
    else:
        yield from _no_room(demands[job], demands, room, dealt, earmark_for)
        yield from _refusals(room, skip=_PASSING)


def _impossible(room: RoomForNeeds, reports: Reports) -> Iterator[Reason]:
    if not room.refusals:
        yield explain.NO_NODES
        return
    nodes = [node for replica in reports.replicas for node in replica.largest]
    too_big = bool(nodes) and not any(size.holds(room.needs.room_on(size)) for _, size in nodes)
    if too_big or (
        nodes and "size" in room.refusals and not room.refusals.keys() & {"folder", "account"}
    ):
        yield explain.too_big(room.needs, nodes)
        yield from _refusals(room, skip=("size",))
    else:
        for reason in _refusals(room, skip=()):
            yield Reason(code=reason.code, text=f"No node can take it. {reason.text}")


def _no_room(
    demand: Demand,
    demands: Mapping[int, Demand],
    room: RoomForNeeds,
    dealt: Deal,
    earmark_for: int | None,
) -> Iterator[Reason]:
    held: Counter[str] = Counter()
    for other in demands.values():
        held[other.needs.user] += other.held
    holders = ", ".join(f"{user} has {count:,}" for user, count in held.most_common(3) if count)
    busy = f"No node has room free for a task of {demand.needs}"
    busy += f" (of the running tasks, {holders})." if holders else "."

    if earmark_for == demand.job:
        yield Reason(code="earmark", text=f"{busy} Room is earmarked for it as running tasks end.")
    elif earmark_for is not None and "earmark" in room.refusals:
        yield Reason(
            code="earmarked",
            text=f"The free room is earmarked for job {earmark_for}, which has waited longer.",
        )
    elif demand.job in dealt.due:
        ahead = dealt.due.index(demand.job)
        place = f"after {plural(ahead, 'other job')}" if ahead else "next"
        yield Reason(code="busy", text=f"{busy} It is due room {place}, as running tasks end.")
    else:
        yield Reason(code="busy", text=busy)
        share = f"{plural(demand.held, 'task')} at once" if demand.held else "none for now"
        yield Reason(
            code="share",
            text=f"Room is shared equally among users, then their jobs. Its share is {share}.",
        )


def _refusals(room: RoomForNeeds, skip: tuple[str, ...]) -> Iterator[Reason]:
    for code, words in _REFUSALS.items():
        if (count := room.refusals.get(code)) and code not in skip:
            text = words.format(nodes=plural(count, "node"), needs=room.needs)
            yield Reason(code=code, text=f"There {'is' if count == 1 else 'are'} {text}.")
