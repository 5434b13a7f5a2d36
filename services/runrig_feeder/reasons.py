"""The feeder's part of `runrig why`: why a job that could start has no more room."""

from collections import Counter
from collections.abc import Iterator

from runrig_feeder import refusals
from runrig_feeder.claims import Claim
from runrig_feeder.demands import Demands, Kind
from runrig_feeder.replicas import Reports
from runrig_feeder.sharing import Sharing
from runrig_shared.allowances import PLENTY, Allowance
from runrig_shared.core import Now
from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.values import Reason
from runrig_shared.room import Room
from runrig_shared.units import format_cpus, format_size, format_time, plural

STARTING = Reason(code="starting", text="It is being placed.")


def why_waiting(
    job: int, demands: Demands, reports: Reports, sharing: Sharing, now: Now
) -> Iterator[Reason]:
    if not reports.replicas:
        yield Reason(code="no-scheduler", text="No scheduler is running: `runrig up` starts one.")
        return
    demand = demands.by_job.get(job)
    room = reports.room_for(demand.needs) if demand else None
    if demand and room and not room.possible:
        yield from refusals.impossible(room, reports)
        return
    claim = _claim_for(demand, sharing) if demand else None
    if not (demand and room and claim):
        yield STARTING
        return
    if caps := list(_caps(claim, sharing)):
        yield from caps
    elif room.unmarked:
        yield STARTING
        return
    else:
        yield from _no_room(demand, claim, bool(room.free), demands, sharing)
        yield from _expected(job, reports, now)
    yield from refusals.lasting(room)


def _claim_for(demand: Demand, sharing: Sharing) -> Claim | None:
    """Its own or, if it is far back in a line of like jobs, the last of that line's."""
    kind = Kind.of(demand)
    alike = [claim for claim in sharing.permits.order if Kind.of(claim.demand) == kind]
    return next((c for c in alike if c.job == demand.job), alike[-1] if alike else None)


def _caps(claim: Claim, sharing: Sharing) -> Iterator[Reason]:
    tally, size = sharing.claims.tally, claim.shape.size
    for bound in claim.shape.bounds:
        if not tally.headroom(bound, size):
            (name, user), (tasks, held) = bound.scope, tally.held.get(bound.scope, (0, Room()))
            if not user:
                text = f"The class {name} has a cap of {_amount(bound)}, and has"
            else:
                where = f"the class {name}" if name else "fixed-share and reserve classes"
                text = f"The allotment of {user} in {where} is {_amount(bound)}, and {user} has"
            text += f" {plural(tasks, 'task')} running" + f", with {held}" * bool(tasks)
            text += f". A task of this job takes {size}." if bound.tasks == PLENTY else "."
            yield Reason(code="allotment" if user else "cap", text=text)


def _amount(bound: Allowance) -> str:
    tasks, (millicpus, memory) = bound.tasks, bound.room
    words = [plural(tasks, "task")] if tasks < PLENTY else []
    words += [format_cpus(millicpus)] if millicpus < PLENTY else []
    words += [f"{format_size(memory)} of memory"] if memory < PLENTY else []
    return " and ".join(words)


def _no_room(
    demand: Demand, claim: Claim, only_earmarked: bool, demands: Demands, sharing: Sharing
) -> Iterator[Reason]:
    permits, pools = sharing.permits, set(demand.needs.pools)
    permit = permits.given.get(demand.job)
    rivals = [other for other in permits.order if pools.intersection(other.shape.pools)]
    ahead = [each for each in rivals[: rivals.index(claim) + 1] if each.job != demand.job]
    ahead = [each for each in ahead if each.headroom]
    holders = [each for each in ahead if each.job in permits.given]
    priority = claim.shape.job_class.priority
    better = [each for each in ahead if each.shape.job_class.priority < priority]
    busy = _busy(demand, demands)
    if permit and permit.evicts:
        text = f"It is owed room for {plural(permit.evicts, 'task')}, and work that may be "
        yield Reason(
            code="evicting", text=f"{text}evicted is being cleared for it where it can be."
        )
    elif permit:
        overdue = " It has waited long, so it goes first." * permit.overdue
        text = f"{busy} Room is being earmarked for it, as running tasks end.{overdue}"
        if not better:
            yield Reason(code="earmark", text=text)
            return
    elif only_earmarked and holders:
        known = (
            "would not end in time" if claim.seconds else "has no --time, so might not end in time"
        )
        text = f"The room that is free is earmarked for job {holders[0].job}, and this one {known}."
        yield Reason(code="earmarked", text=text)
    yield Reason(code="busy", text=busy)
    if better or (ahead and not permit):
        others = f" {plural(len(ahead) - 1, 'other job')} also come first." * (len(ahead) > 1)
        first = ahead[0]
        text = f"It is behind job {first.job} of {first.demand.needs.user}, "
        yield Reason(code="behind", text=f"{text}{_ground(first, claim, sharing)}.{others}")
    if claim.shape.job_class.policy == "fair-share" and sharing.standings:
        yield _share(demand, claim, sharing)


def _busy(demand: Demand, demands: Demands) -> str:
    held: Counter[str] = Counter()
    for other in demands.by_job.values():
        here = (each.tasks for each in other.staying if each.pool in demand.needs.pools)
        held[other.needs.user] += sum(here)
    holders = ", ".join(f"{user} has {count:,}" for user, count in held.most_common(3) if count)
    what = "is wholly free" if demand.needs.whole else f"has room free for a task of {demand.needs}"
    return f"No node {what}" + (f" (of the running tasks, {holders})." if holders else ".")


def _ground(first: Claim, claim: Claim, sharing: Sharing) -> str:
    theirs, ours, standings = first.shape, claim.shape, sharing.standings
    permit = sharing.permits.given.get(first.job)
    if theirs.job_class.priority != ours.job_class.priority:
        return f"whose class, {theirs.job_class.name}, has a better priority"
    if first.job in sharing.permits.overdue:
        return "which has waited too long"
    if theirs.leaf == ours.leaf and first.demand.priority > claim.demand.priority:
        return "which has a higher --priority"
    if theirs is ours or not standings or theirs.job_class.policy != "fair-share":
        return "which has waited longer"
    if first.due and (permit or not claim.due):
        return "which is below its share"
    if first.debt < claim.debt:
        return "whose turn it is"
    if len(first.shape.pools) < len(claim.shape.pools):
        return f"whose class belongs in the pool {theirs.pool.name}"
    targets = [standings.by_path[leaf].short if leaf else 0.0 for leaf in (theirs.leaf, ours.leaf)]
    if targets[0] > targets[1]:
        return "whose owner has more shares, or has used less of them"
    if theirs.unit * (first.seconds or 1e9) < ours.unit * (claim.seconds or 1e9):
        return "whose tasks are smaller or shorter"
    return "which has more tickets"


def _share(demand: Demand, claim: Claim, sharing: Sharing) -> Reason:
    leaf, tasks = claim.shape.leaf, claim.count if claim.job == demand.job else 0
    if leaf is None or sharing.standings is None:
        text = "It has no place in the share tree, so it gets only room that others leave."
        return Reason(code="no-shares", text=text)
    standing = sharing.standings.by_path[leaf]
    share = f"{plural(tasks, 'task')} at once" if tasks else "none for now"
    return Reason(
        code="share",
        text=f"Its share is {share}. "
        f"The target of {'/'.join(leaf)} is {standing.long:.0%} by shares, and "
        f"{standing.short:.0%} after past usage.",
    )


def _expected(job: int, reports: Reports, now: Now) -> Iterator[Reason]:
    if (seconds := reports.expected_start(job, now.mono)) is not None:
        when = f"in about {format_time(round(seconds))}" if seconds >= 1 else "at any moment"
        text = f"It should have room {when}, going by time limits and past run times."
        yield Reason(code="expected-start", text=text)
