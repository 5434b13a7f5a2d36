"""The promises about counted resources, bookings, whole nodes, and what a job waits for."""

from collections import Counter
from collections.abc import Iterable, Mapping

from runrig_cluster.simulation.nodes.runner import Run
from runrig_cluster.simulation.promises.broken import require
from runrig_orchestrator.state import Allocation, ClusterState, Job
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.job.spec import JobSpec
from runrig_shared.limits import UNKNOWN_LENGTH


class WaitingPromises:
    def __init__(self, specs: Mapping[int, JobSpec], ended: Mapping[int, JobSummary]) -> None:
        self._specs, self._ended = specs, ended
        self._users: dict[int, str] = {}
        self._state: ClusterState | None = None
        self._fed: dict[int, int] = {}  # How many attempts each allocation had been sent.
        self._bookings: set[int] = set()  # Those that were in force before this step.
        self._running: list[Run] = []

    def admitted(self, job: Job) -> None:
        self._users[job.id] = job.user

    def stepped(self, state: ClusterState) -> None:
        held = _amounts((job.spec, job.held) for job in state.jobs.values())
        for name, count in state.config.resources.items():
            require(held[name] <= count, f"{held[name]} of {name} are held, which is overbooked")
        in_force = {job.id for job in state.jobs.bookings.values() if _is_in_force(job)}
        for allocation in state.allocations.values() if state is self._state else ():
            if allocation.queue.fed > self._fed.get(allocation.id, 0):
                self._check_sent(state, allocation, in_force & self._bookings)
        self._fed = {each.id: each.queue.fed for each in state.allocations.values()}
        self._state, self._bookings = state, in_force

    def _check_sent(self, state: ClusterState, allocation: Allocation, bookings: set[int]) -> None:
        job, wall, node = state.jobs[allocation.job], state.now.wall, allocation.node_name
        resources, name = job.spec.resources, f"a task of job {job.id}"
        require(
            job.progress.placed > 1 or wall >= (job.spec.policy.begin or 0), f"{name} was early"
        )
        is_allowed = node in (resources.on or [node]) and node not in resources.not_on
        require(is_allowed, f"{name} went to {node}, against --on or --not-on")
        beside = [
            each for each in state.nodes[allocation.node].allocations.values() if each.occupies[0]
        ]
        require(not resources.exclusive or beside == [allocation], f"{name} shares its node")
        for booking in () if job.spec.is_booking or job.spec.role.drives else sorted(bookings):
            spec, ends = state.jobs[booking].spec, wall + (resources.time or UNKNOWN_LENGTH)
            is_for_it = node in spec.resources.on if spec.resources.on else not allocation.untrusted
            if is_for_it and allocation.node not in state.jobs[booking].nodes:
                require(ends <= (spec.policy.begin or 0), f"{name} could run into job {booking}")

    def started(self, run: Run, there_are: Mapping[str, int] | None) -> None:
        """`there_are` is None if a lost node may still run a task that has been given up."""
        spec, name = self._specs[run.job], f"job {run.job}"
        self._running = [each for each in (*self._running, run) if not each.outcome]
        tasks = {(each.job, each.gang): self._specs[each.job] for each in self._running}
        used = _amounts((each, 1) for each in tasks.values())
        for resource, count in (there_are or {}).items():
            require(used[resource] <= count, f"{used[resource]} of {resource} are in use")
        for parent in spec.policy.after_failure:
            has_failed = parent in self._ended and self._ended[parent].state != "succeeded"
            require(has_failed, f"{name} started before job {parent} had failed")
        for other in (n for n in self._specs if n < run.job and n not in self._ended):
            theirs = self._specs[other]
            is_alike = (self._users[other], theirs.policy.name) == (
                self._users[run.job],
                spec.policy.name,
            )
            require(not (spec.policy.singleton and is_alike), f"{name} overlaps job {other}")
            first = theirs.role.recurs or other
            require(first != spec.role.recurs, f"{name} overlaps its earlier run, job {other}")


def _is_in_force(booking: Job) -> bool:
    return not (booking.progress.stop or booking.progress.hold)


def _amounts(tasks: Iterable[tuple[JobSpec, int]]) -> Counter[str]:
    found = Counter[str]()
    for spec, count in tasks:
        found.update({name: count * each for name, each in spec.resources.uses})
    return found
