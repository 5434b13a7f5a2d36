"""The feeder's part of `runrig why`: why a job that could start has no more room."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator

from runrig_feeder.explain import node_refusals
from runrig_feeder.fairshare.claim import Claim
from runrig_feeder.inputs.demand import Demands, GroupKey, group_key
from runrig_feeder.inputs.schedulers import Reports
from runrig_feeder.recalculation import Sharing
from runrig_shared.config.pools import reserved_pool
from runrig_shared.events.orchestrator import Demand
from runrig_shared.events.scheduler import FitReport
from runrig_shared.events.values import Reason
from runrig_shared.scheduling import explain
from runrig_shared.scheduling.resources import NO_RESOURCES, format_gpus, total
from runrig_shared.service.core import Now
from runrig_shared.units import format_cpus, format_time, plural

HOLDERS_SHOWN = 5
STARTING = Reason.public("starting", "It is being placed.")


def why_waiting(
    job: int, like: int | None, demands: Demands, reports: Reports, sharing: Sharing, now: Now
) -> Iterator[Reason]:
    demand = _demand_of(job, like, demands)
    claim = _claim_for(demand, sharing) if demand else None
    if obstacles := list(_obstacles(demand, claim, demands, reports, sharing)):
        yield from obstacles
    elif demand and claim and (fit := reports.fit(demand.needs)):
        yield from _no_room(demand, claim, demands, reports, sharing)
        if (seconds := reports.expected_wait(job, now.mono)) is not None:
            when = f"in about {format_time(round(seconds))}" if seconds >= 1 else "at any moment"
            text = f"It should have room {when}, going by the time limits of what is running, "
            text += "or by how long those jobs' earlier tasks took."
            yield Reason.public("expected-start", text)
        yield from node_refusals.lasting(fit)
        yield from node_refusals.of_app_versions(fit)


def codes(
    jobs: Iterable[tuple[int, int | None]], demands: Demands, reports: Reports, sharing: Sharing
) -> Iterator[str]:
    """Name what each job waits for. That is the same for all the jobs of a group."""
    claims = {group_key(claim.demand): claim for claim in sharing.permits.order}
    found: dict[GroupKey | None, str] = {}
    for job, like in jobs:
        demand = _demand_of(job, like, demands)
        if (key := group_key(demand) if demand else None) not in found:
            claim = claims.get(key) if key else None
            first = next(_obstacles(demand, claim, demands, reports, sharing), None)
            found[key] = first.code if first else "busy"
        yield found[key]


def _demand_of(job: int, like: int | None, demands: Demands) -> Demand | None:
    if job not in demands.by_job and like in demands.by_job:
        return demands.by_job[like].model_copy(update={"job": job})
    return demands.by_job.get(job)


def _obstacles(
    demand: Demand | None, claim: Claim | None, demands: Demands, reports: Reports, sharing: Sharing
) -> Iterator[Reason]:
    """Give the reasons of a job that waits for anything but room that others are using."""
    fit = reports.fit(demand.needs) if demand else None
    if not reports.schedulers:
        yield Reason.public("no-scheduler", "No scheduler is running: `runrig up` starts one.")
    elif demand and fit and not fit.possible:
        yield from list(_reservations(fit, demands)) or node_refusals.impossible(fit, reports)
        yield from node_refusals.of_app_versions(fit)
    elif demand and demand.needs.non_cpu_intensive:
        text = f"The app {demand.needs.app} is not CPU-intensive, so a node runs one of its tasks"
        yield Reason.public("one-a-node", f"{text} at a time.")
    elif fit and claim and (caps := list(_caps(claim, sharing))):
        yield from caps
        yield from node_refusals.lasting(fit)
        yield from node_refusals.of_app_versions(fit)
    elif not (fit and claim) or fit.unmarked:
        yield STARTING


def _reservations(fit: FitReport, demands: Demands) -> Iterator[Reason]:
    user = fit.needs.user
    holders = [each for each in demands.by_job.values() if each.needs.whole and each.held]
    if fit.needs.pools == (reserved_pool(user),) and all(e.needs.user != user for e in holders):
        text = f"It has --reserved, and {user} holds no node: `runrig reserve` takes one."
        yield Reason.public("no-reservation", text)
    elif holders and "reserved" in fit.refusals:
        who = ", ".join(f"job {each.job} of {each.needs.user}" for each in holders[:3])
        yield Reason.public("reserved", f"The nodes that could take it are held by {who}.")


def _claim_for(demand: Demand, sharing: Sharing) -> Claim | None:
    """The job's own claim or, if it is too far back to have one, the last of its group's."""
    key = group_key(demand)
    alike = [claim for claim in sharing.permits.order if group_key(claim.demand) == key]
    return next((c for c in alike if c.job == demand.job), alike[-1] if alike else None)


def _caps(claim: Claim, sharing: Sharing) -> Iterator[Reason]:
    usage, size = sharing.claims.cap_usage, claim.shape.size
    for cap in claim.shape.allowances:
        if not usage.headroom(cap, size):
            (_, user), (tasks, held) = cap.scope, usage.held.get(cap.scope, (0, NO_RESOURCES))
            text = explain.describe_allowance(cap)
            if tasks:
                text += f", and {user or 'it'} has {plural(tasks, 'task')} running, with {held}."
            else:
                text += f", so a task of {size} can never start."
            yield Reason.public("allotment" if user else "cap", text)


def _no_room(
    demand: Demand, claim: Claim, demands: Demands, reports: Reports, sharing: Sharing
) -> Iterator[Reason]:
    permits, pools = sharing.permits, set(demand.needs.pools)
    permit, priority = permits.given.get(demand.job), claim.shape.job_class.priority
    rivals = [other for other in permits.order if pools.intersection(other.shape.pools)]
    ahead = [c for c in rivals[: rivals.index(claim) + 1] if c.job != demand.job and c.headroom]
    holders = [each for each in ahead if each.job in permits.given]
    outranked = any(each.shape.job_class.priority < priority for each in ahead)
    busy = _who_holds_the_room(demand, demands)
    if permit and permit.evicts and reports.is_being_cleared(demand.job):
        text = f"Work is being evicted for it: it is owed room for {plural(permit.evicts, 'task')}."
        yield Reason.public("evicting", text)
    elif holders and (claim.shape.free or claim.owed):
        ending = "would not end" if claim.seconds else "has no --time, so might not end"
        text = f"The room that it could have is earmarked for job {holders[0].job}, and this one "
        yield Reason.public("earmarked", f"{text}{ending} in time.")
    elif permit and permit.waits and not outranked:
        overdue = " It has waited long, so it goes first." if permit.overdue else ""
        text = f"{busy} Room is being earmarked for it, as running tasks end.{overdue}"
        yield Reason.public("earmark", text)
        return
    yield Reason.public("busy", busy)
    if ahead:
        first, more = ahead[0], f", and behind {len(ahead) - 1:,} more" if ahead[1:] else ""
        text = f"It is behind job {first.job} of {first.demand.needs.user}, "
        yield Reason.public("behind", f"{text}{_why_ahead(first, claim, sharing)}{more}.")
    if claim.shape.job_class.policy != "fair-share" or not sharing.targets:
        return
    if (leaf := claim.shape.leaf) is None:
        text = "It has no place in the share tree, so it gets only room that others leave."
        yield Reason.public("no-shares", text)
    else:
        branch = sharing.targets.by_path[leaf]
        tasks = claim.granted if claim.job == demand.job else 0
        share = f"{plural(tasks, 'task')} at once" if tasks else "none for now"
        text = f"Its share is {share}. The target of {'/'.join(leaf)} is {branch.long_target:.0%} "
        text += f"by shares, and {branch.short_target:.0%} after past usage."
        yield Reason.public("share", text)


def _who_holds_the_room(demand: Demand, demands: Demands) -> str:
    needs, by_user, holders = demand.needs, Counter[str](), []
    for other in demands.by_job.values():
        rooms = [each.room for each in other.staying if each.pool in needs.pools]
        amount = total(rooms).milligpus if needs.gpus else total(rooms).millicpus
        by_user[other.needs.user] += amount
        if rooms and other.job != demand.job:
            holders.append((-amount, other.job, other.needs.user))
    if needs.nodes > 1:
        text = f"Fewer than {needs.nodes:,} nodes have room free for a rank of {needs}"
    elif needs.takes_node:
        text = "No node is wholly free"
    else:
        text = f"No node has room free for a task of {needs}"
    in_words = format_gpus if needs.gpus else format_cpus
    heaviest = [f"{user} has {in_words(held)}" for user, held in by_user.most_common(3) if held]
    text += f" ({', '.join(heaviest)})." if heaviest else "."
    if not holders:
        return text
    # One of them may be waiting for this job, which only its user can tell.
    named = [f"job {job} of {user}" for _, job, user in heapq.nsmallest(HOLDERS_SHOWN, holders)]
    return f"{text} The room is held by {explain.some_of(named, len(holders))}."


def _why_ahead(first: Claim, claim: Claim, sharing: Sharing) -> str:
    theirs, ours, targets = first.shape, claim.shape, sharing.targets
    if theirs.job_class.priority != ours.job_class.priority:
        return f"whose class, {theirs.job_class.name}, has a better priority"
    if first.job in sharing.permits.overdue:
        return "which has waited too long"
    if theirs.leaf == ours.leaf and first.demand.priority > claim.demand.priority:
        return "which has a higher --priority"
    if theirs is ours or not targets or theirs.job_class.policy != "fair-share":
        return "which has waited longer"
    if first.due and (first.job in sharing.permits.given or not claim.due):
        return "which is below its share"
    if first.debt < claim.debt:
        return "whose turn it is"
    if len(theirs.pools) < len(ours.pools):
        return f"whose class belongs in the pool {theirs.pool.name}"
    shares = [
        targets.by_path[leaf].short_target if leaf else 0 for leaf in (theirs.leaf, ours.leaf)
    ]
    if shares[0] > shares[1]:
        return "whose owner has more shares, or has used less of them"
    if theirs.unit * (first.seconds or 1e9) < ours.unit * (claim.seconds or 1e9):
        return "whose tasks are smaller or shorter"
    return "which has more tickets"
