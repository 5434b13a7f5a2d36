"""The promises that concern workers, open jobs and drivers."""

from collections.abc import Sequence

from runrig_cluster.simulation.nodes.runner import Run
from runrig_cluster.simulation.promises.broken import require
from runrig_orchestrator.modes.worker import WorkerMode
from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.batch import Appended
from runrig_shared.config.drivers import Drivers
from runrig_shared.events.values import Item


def printed_by(driver: str) -> list[str]:
    """A simulated driver's command ends with the number of its items. Some of them are equal."""
    return [f"item {number // 2}" for number in range(int(driver.split()[-1]))]


class ItemPromises:
    def __init__(self) -> None:
        self.items: dict[int, list[Item]] = {}  # As committed, by job.
        self._driven: dict[int, list[str]] = {}  # What each job's driver prints.
        self._keys: set[tuple[int, str]] = set()
        self._slices: set[int] = set()
        self._rules: Drivers | None = None

    def admitted(self, job: Job) -> None:
        earlier = job.definition.earlier
        if job.spec.tasks.open or (earlier and earlier[0] in self.items):
            self.items[job.id] = list(self.items[earlier[0]]) if earlier else []
        if job.spec.tasks.driver:
            self._driven[job.id] = printed_by(job.spec.tasks.driver)

    def stored(self, added: Appended) -> range:
        """Check the items that a commit adds, and return their indices."""
        name, items = f"job {added.job}", self.items[added.job]
        if added.key:
            require((added.job, added.key) not in self._keys, f"{name} took the same items twice")
            self._keys.add((added.job, added.key))
        first = len(items) + 1
        for page in added.pages:
            require(page.first == len(items) + 1, f"{name} has a gap or an overlap in its items")
            items += page.items
        if (printed := self._driven.get(added.job)) is not None:
            require(
                items == printed[: len(items)], f"{name} has items that its driver did not give"
            )
        return range(first, len(items) + 1)

    def acknowledged(self, job: int, first: int, items: Sequence[Item]) -> None:
        kept = self.items[job][first - 1 :][: len(items)]
        require(kept == list(items), f"items of job {job} were acknowledged, and are not stored")

    def started(self, run: Run) -> None:
        if run.job in self.items:
            own = " ".join(str(run.item).split()[:2])  # The values of its parents may follow.
            require(own == self.items[run.job][run.task - 1], f"{run} got another's item")

    def ended(self, job: Job) -> None:
        if job.id in self._driven and job.state == "succeeded":
            whole = self.items[job.id] == self._driven[job.id]
            require(whole, f"job {job.id} succeeded without all that its driver gave")

    def stepped(self, state: ClusterState) -> None:
        held = state.allocations.values()
        slices = {each.id: each.room for each in held if state.jobs[each.job].spec.role.drives}
        require(not any(room.millicpus for room in slices.values()), "a slice holds a CPU")
        if slices.keys() - self._slices:  # The configuration may have changed in this step.
            memory = sum(room.memory for room in slices.values())
            either = (state.config.drivers, self._rules or state.config.drivers)
            within = (len(slices) <= each.slices and memory <= each.memory for each in either)
            require(any(within), "the driver slices are overcommitted")
        self._slices |= slices.keys()
        self._rules = state.config.drivers
        for job in state.jobs.values():
            if job.spec.tasks.worker and job.progress.init_seconds is None:
                few = job.job_class.first_workers not in range(1, len(job.allocations))
                require(few, f"job {job.id} grew before any of its workers was ready")
            idle = {
                a.id
                for a in state.allocations_of(job)
                if not (a.attempts or a.closed or a.untrusted or job.spec.ranks.nodes)
            }
            idle -= state.allocations.lingering.keys()
            worker = job.mode if isinstance(job.mode, WorkerMode) else None
            counted = worker.at_rest <= worker.idle.keys() == idle if worker else not idle
            require(counted, f"job {job.id} lost count of its idle workers")
