"""The window: a bounded list of what should start next, and each scheduler's part of it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from runrig_feeder.replicas import Replica, Reports
from runrig_feeder.shares import Deal
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.values import Needs

# Two bounds, so that jobs with no room now cannot crowd out jobs that would fit.
MAX_FITTING = 1024
MAX_BLOCKED = 128
LOOK_AHEAD = 4  # entries for equal needs beyond the room free now, ready for the next that frees


def build(
    ranked: Iterable[Demand], dealt: Deal, reports: Reports, earmark_for: int | None
) -> list[WindowEntry]:
    entries: dict[int, WindowEntry] = {}
    listed: Counter[Needs] = Counter()
    places = {True: MAX_FITTING, False: MAX_BLOCKED}
    for demand in ranked:
        needs, job = demand.needs, demand.job
        free = reports.free(needs)
        fits = listed[needs] < free
        if job in entries or listed[needs] >= free + LOOK_AHEAD or not places[fits]:
            continue
        most = min(demand.wanted - demand.held, reports.possible(needs))
        count = min(most, max(dealt.targets[job] - demand.held, job == earmark_for))
        places[fits] -= 1
        listed[needs] += 1
        entries[job] = WindowEntry(
            job=job,
            needs=needs,
            count=count,
            extra=most - count,
            placed=demand.placed,
            earmark=job == earmark_for,
        )
    return list(entries.values())


def divide(
    entries: Sequence[WindowEntry], replicas: Sequence[Replica]
) -> Mapping[str, Sequence[WindowEntry]]:
    """Deal each entry among the replicas, earliest first, by the room that they report.

    What fits nowhere goes to none. So when room comes free on any replica, the feeder says who
    gets it, and the order holds however many there are.
    """
    if len(replicas) == 1:
        return {replicas[0].name: entries}
    spent: Counter[str] = Counter()  # millicpus, by replica
    parts: dict[tuple[int, str], Counter[str]] = {}
    for kind in ("count", "extra"):
        for entry in entries:
            parts[entry.job, kind] = _spread(entry, getattr(entry, kind), replicas, spent)

    windows: dict[str, list[WindowEntry]] = {replica.name: [] for replica in replicas}
    for entry in entries:
        counts, extras = parts[entry.job, "count"], parts[entry.job, "extra"]
        keeper = _keeper(entry, replicas) if entry.earmark else None
        if keeper and not counts:
            counts[keeper] = 1
        for name in counts + extras:
            part = {"count": counts[name], "extra": extras[name], "earmark": name == keeper}
            windows[name].append(entry.model_copy(update=part))
    return windows


def _spread(
    entry: WindowEntry, count: int, replicas: Sequence[Replica], spent: Counter[str]
) -> Counter[str]:
    if not count:
        return Counter()
    size = entry.needs.millicpus
    free = {
        replica.name: report.free + -spent[replica.name] // size
        for replica in replicas
        if (report := replica.rooms.get(entry.needs))
    }
    # First to whoever had it, who may have proposed it already. Then jobs start from different
    # replicas in turn, so that each does its part of the work.
    had = {replica.name for replica in replicas if entry.job in replica.window}
    names, first = list(free), entry.job % max(1, len(free))
    part: Counter[str] = Counter()
    for name in sorted(names[first:] + names[:first], key=lambda name: name not in had):
        if (some := min(count, free[name])) > 0:
            part[name] = some
            count -= some
            spent[name] += some * size
    return part


def _keeper(entry: WindowEntry, replicas: Sequence[Replica]) -> str | None:
    """The replica that chooses the earmark: the one with most nodes that could take the job."""
    rooms = [(r.rooms[entry.needs].possible, r.name) for r in replicas if entry.needs in r.rooms]
    return max(rooms)[1] if rooms else None
