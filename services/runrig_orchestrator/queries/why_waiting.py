"""The part of `runrig why` that is about the time, conditions, bookings and counted resources."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from runrig_orchestrator.jobs import admission
from runrig_orchestrator.queries.why_modes import NAMES_SHOWN, node_names
from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.job import BEGIN, SINGLETON
from runrig_orchestrator.waiting import bookings
from runrig_shared.events.values import Reason
from runrig_shared.job.recurrence import format_moment
from runrig_shared.scheduling.explain import some_of
from runrig_shared.units import format_time, plural

_VERBS = {"start": "start", "success": "succeed", "failure": "fail", "end": "end"}


def parents(state: ClusterState, job: Job) -> Iterator[Reason]:
    must_succeed = job.waits_for.intersection(job.spec.must_succeed) if job.waits_for else ()
    for until, idents in (
        ("succeed", must_succeed),
        ("end", job.waits_for.difference(must_succeed)),
    ):
        if len(idents) > NAMES_SHOWN:
            states = Counter(state.jobs[each].state for each in idents)
            counts = ", ".join(f"{count:,} {name}" for name, count in sorted(states.items()))
            text = f"It waits for {len(idents):,} jobs to {until} ({counts}): "
            yield Reason.public("dependency", f"{text}{_first_of(sorted(idents))}.")
            continue
        for parent in sorted(idents):
            text = f"It waits for job {parent} to {until}, which is {state.jobs[parent].state}."
            yield Reason.public("dependency", text)


def counterparts(job: Job) -> Iterator[Reason]:
    blocked = {
        parent: count
        for parent, each in job.counterparts.items()
        if (count := len(job.fresh.blocked.within(each.unfinished)))
    }
    if len(blocked) > NAMES_SHOWN:
        text = f"It has tasks waiting for the same of {len(blocked):,} jobs to succeed: "
        yield Reason.public("dependency", f"{text}{_first_of(sorted(blocked))}.")
        return
    for parent, count in blocked.items():
        text = f"It has {plural(count, 'task')} waiting for the same of job {parent} to succeed."
        yield Reason.public("dependency", text)


def _first_of(names: Sequence[object]) -> str:
    return some_of([*map(str, names[:NAMES_SHOWN])], len(names))


def barriers(state: ClusterState, job: Job) -> Iterator[Reason]:
    if job.spec.is_booking and (job.spec.role.maintenance or BEGIN in job.barriers):
        yield Reason.public("booked", _booking(state, job))
    elif BEGIN in job.barriers and (begin := job.spec.policy.begin):
        wait = format_time(max(0, begin - state.now.wall))
        yield Reason.public("begin", f"It begins in {wait}, at {format_moment(begin)}.")
    unmet = [each for each in job.spec.conditions if each in job.barriers]
    for until, verb in _VERBS.items():
        if subjects := [each.subject for each in unmet if each.until == until]:
            yield Reason.public("dependency", f"It waits for {_first_of(subjects)} to {verb}.")
    if SINGLETON in job.barriers:
        first = next(iter(state.jobs.namesakes[job.user, job.spec.policy.name]))
        yield Reason.public("dependency", f"It waits for job {first}, of the same name, to end.")


def shortages(state: ClusterState, job: Job) -> Iterator[Reason]:
    if job.could_use <= job.held:
        return
    for name, count in job.counted if job.wanted <= job.held else ():
        yield from _of_cluster(state, job, name, count)
    for name, count in job.needs.uses:
        nodes = [state.nodes[info.id] for info in state.nodes.usable_by(job)]
        if nodes and all(node.free.counted.get(name, 0) < count for node in nodes):
            held = Counter[int]()
            for allocation in (each for node in nodes for each in node.allocations.values()):
                held[allocation.job] += allocation.occupies.counted.get(name, 0)
            text = f"No node has {count:,} of {name} free: {_holders(state, +held)}."
            yield Reason.public("resource", text)
    if job.spec.policy.only_reserved:
        own = (each for each in state.jobs.bookings.values() if each.user == job.user)
        for each in (
            each for each in own if BEGIN in each.barriers and not each.spec.role.maintenance
        ):
            yield Reason.public(
                "booked", f"Job {each.id} reserves nodes for it from {_from(each)}."
            )
        return
    for node in state.nodes.values() if state.jobs.bookings else ():
        if node.info and node.is_booked_within(job) and (first := bookings.first_on(state, node)):
            limit = "--time" if job.spec.resources.time else "no --time, so counts as taking"
            text = f"Job {first.id} reserves {node.info.name} from {_from(first)}, and this one has"
            yield Reason.public("booked", f"{text} {limit} {format_time(min(job.longest, 1e8))}.")
            return


def _of_cluster(state: ClusterState, job: Job, name: str, count: int) -> Iterator[Reason]:
    counted, there_are = state.counted, state.config.resources[name]
    text = f"It needs {count:,} of {name}, and the cluster has {there_are:,}"
    sharers = (counted.holding | counted.allowed).values()
    held = +Counter({each.id: each.quota * dict(each.counted).get(name, 0) for each in sharers})
    first = counted.next_for.get(name, job.id)
    if count > there_are:
        yield Reason.public("resource", f"{text}.")
    elif held.total() + count > there_are or first != job.id:
        turn = f" It is behind job {first}." if first != job.id else ""
        yield Reason.public("resource", f"{text}: {_holders(state, held)}.{turn}")
    elif name == job.counted[-1][0] and not any(n in counted.next_for for n, _ in job.counted):
        causes = " ".join(each.public_text for each in admission.why_no_node_fits(state, job))
        text = f"It takes no {name} until it could run. "
        yield Reason.public("resource", text + (causes or "It is at a cap, or avoids its nodes."))


def _holders(state: ClusterState, held: Counter[int]) -> str:
    def words(ident: int, count: int) -> str:
        job = state.jobs[ident]
        return f"job {ident} of {job.user} {'holds' if job.held else 'is to have'} {count:,}"

    return some_of([words(*each) for each in held.most_common(NAMES_SHOWN)], len(held))


def _from(booking: Job) -> str:
    return format_moment(bookings.period(booking.spec)[0])


def _booking(state: ClusterState, job: Job) -> str:
    on, (begin, end) = job.spec.resources.on, bookings.period(job.spec)
    until = "it is cancelled" if end == math.inf else format_moment(end)
    purpose = "maintenance" if job.spec.role.maintenance else job.user
    text = f"It reserves {node_names(list(on)) if on else 'every node'} for {purpose}"
    text += f", from {_from(job)} until {until}."
    own = (node for node in state.nodes.values() if bookings.first_on(state, node) is job)
    held = ((state.jobs[each.job], each) for node in own for each in node.allocations.values())
    late = sorted({other.id for other, each in held if each.queue.began + other.longest > begin})
    if late:
        named = some_of([f"job {ident}" for ident in late[:NAMES_SHOWN]], len(late))
        text += f" Tasks of {named} may still be running then."
    return text
