"""Values that events of several publishers carry."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from runrig_shared import limits
from runrig_shared.events.apps import Pace
from runrig_shared.events.base import Count, Model, Word
from runrig_shared.events.hardware import Gpu, Host
from runrig_shared.events.untrusted import UntrustedNeeds, Volunteer
from runrig_shared.job.assign_target import AssignTarget
from runrig_shared.job.index_ranges import IndexSet, Runs
from runrig_shared.job.origin import Origin
from runrig_shared.job.states import NodeState
from runrig_shared.scheduling.requirements import Requirements
from runrig_shared.scheduling.resources import Resources
from runrig_shared.units import MILLI, format_cpus, format_size, plural

Item = str | tuple[str, ...]
# Other tasks' outputs, as inputs: a folder in the slot, and the manifest of what goes there.
Sources = tuple[tuple[str, str], ...]
# An item's place in its request, from 0, and the job and task whose value it takes.
Edge = tuple[Count, Count, Count]


def _checked(runs: Runs) -> Runs:
    if any(not 0 <= first <= last <= limits.MAX_INDEX or step < 1 for first, last, step in runs):
        raise ValueError("a run of indices is first, last and step, ascending")
    IndexSet.from_runs(runs)
    return runs


Indices = Annotated[Runs, AfterValidator(_checked)]
Millicpus = Annotated[int, Field(ge=1, le=limits.MAX_CPUS * MILLI)]
Memory = Annotated[int, Field(ge=1, le=limits.MAX_MEMORY)]
TimeLimit = Annotated[float, Field(gt=0, le=limits.MAX_SECONDS)]
Priority = Annotated[int, Field(ge=-limits.MAX_PRIORITY, le=limits.MAX_PRIORITY)]
# Files worth going to a node for: the first 16 digits of each one's digest, and its size.
LargeFiles = Annotated[tuple[tuple[str, Count], ...], Field(max_length=8)]
# Jobs whose files a node's disk cannot take for now, and by how much.
MAX_DISK_FULL_JOBS = 100
DiskFullJobs = Annotated[
    tuple[tuple[Count, Annotated[str, Field(max_length=1000)]], ...],
    Field(max_length=MAX_DISK_FULL_JOBS),
]


class Caller(Model):
    """The user that the gateway authenticated for a request."""

    user: str
    admin: bool = False


class Needs(Model):
    """All that decides where a task may run. Jobs with equal needs are placed alike."""

    user: str
    millicpus: Millicpus | Literal[0] = MILLI  # Only a driver's slice has none.
    memory: Memory | None = None
    folder: str | None = None
    origin: Origin | None = None
    avoid: tuple[str, ...] = ()  # Nodes on which its tasks have just failed.
    pools: tuple[str, ...] = ("default",)  # Its own, then those that it may spill into.
    whole: Memory | None = None  # It takes a whole node of its `memory`, rounded to this unit.
    exclusive: bool = False  # It takes a whole node of at least its size.
    on: tuple[str, ...] = ()  # These two are nodes' names.
    not_on: tuple[str, ...] = ()
    uses: tuple[tuple[str, Count], ...] = ()  # Only the counted resources that nodes have.
    # These two are given only once some node has been booked, or has had a lifetime.
    seconds: float = 0.0  # How long a task is taken to run, against a booking.
    limit: float = 0.0  # How long it may run, if it has a limit.
    gpus: Count = 0
    gpu_memory: Memory | None = None
    require: Requirements = ()
    app: str | None = None
    reach: UntrustedNeeds | None = None  # None if it needs trusted nodes.
    assign: AssignTarget | None = None
    owed_by: Count | None = None  # It needs a node that this broadcast job has a task for.
    non_cpu_intensive: bool = False
    container: bool = False
    nodes: Count = 0  # The ranks of a task. The other fields then describe one rank.

    @property
    def is_plain(self) -> bool:
        """Whether `room_on` is all that a task takes."""
        return not (self.gpus or self.app or self.uses) or self.takes_node

    @property
    def takes_node(self) -> bool:
        return self.exclusive or self.whole is not None

    @property
    def folder_key(self) -> str | None:
        """The key under which a node is recorded as lacking the job's folder."""
        return f"{self.folder} {self.origin}" if self.folder and self.origin else self.folder

    def room_on(self, capacity: Resources, slices: int = 0) -> Resources:
        """Work out the CPUs and memory that a task takes on a node.

        With no memory given, it gets its CPUs' share of the memory that drivers' slices leave.
        """
        if self.whole:
            return capacity
        if self.exclusive:  # On a node that is too small, this does not fit.
            cpus, memory = max(capacity[0], self.millicpus), max(capacity[1], self.memory or 0)
            return capacity._replace(millicpus=cpus, memory=memory)
        cpus = max(self.millicpus, capacity.millicpus, 1)
        default = max(0, capacity.memory - slices) * self.millicpus // cpus
        return Resources(self.millicpus, self.memory or default)

    # Needs key the hottest dictionaries, and pydantic's own methods take several times as long.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Needs) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash((self.user, self.millicpus, self.memory, self.folder))

    def __str__(self) -> str:
        parts = [format_cpus(self.millicpus)]
        parts += [f"{format_size(self.memory)} of memory"] if self.memory else []
        if self.gpus and self.gpu_memory:
            each = "a GPU" if self.gpus == 1 else f"each of {self.gpus} GPUs"
            parts.append(f"{format_size(self.gpu_memory)} on {each}")
        elif self.gpus:
            parts.append(plural(self.gpus, "GPU"))
        parts += [f"{count:,} {name}" for name, count in self.uses]
        return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


class NodeInfo(Model):
    id: Word
    name: str
    state: NodeState = "up"
    reason: str = ""
    drained: bool = False  # An administrator has drained it.
    connected: bool = True  # Whether its agent is there, as far as the census knows.
    left: bool = False  # Its agent has gone in good order, and listings leave it out.
    retires_at: float | None = None  # Its tasks must end by then, by the wall clock.
    capacity: Resources = Resources()
    only_for: str | None = None  # The only user served, if tasks share the agent's account.
    enforcement: str = "watchdog"
    container_runtime: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    pool: str = "default"
    host: Host = Host()
    gpus: tuple[Gpu, ...] = ()
    cached: tuple[str, ...] = ()  # Its large files, named as in `LargeFiles`.
    disk_full: DiskFullJobs = ()
    paces: tuple[tuple[str, str, Pace], ...] = ()  # By app version's id, and device.
    slices: int = 0  # The memory that drivers hold. Readers that know the load fill it in.
    owner: str = ""
    team: str = ""
    volunteer: Volunteer | None = None  # It is set if the node is untrusted.

    def room_for(self, needs: Needs) -> Resources:
        """Work out the least that a task may be given here.

        A driver's slice must not leave a CPU idle. So beside tasks that were sized before the slice
        came, a task with no memory given makes do with what is left.
        """
        room = needs.room_on(self.capacity)
        if not self.slices or needs.memory or needs.takes_node:
            return room
        least = min(room.memory // 4, needs.room_on(self.capacity, self.slices).memory)
        return Resources(room.millicpus, max(room.memory - self.slices, least, 1))


class Reason(Model):
    """One answer to `runrig why`. Only the job's owner and administrators see its `text`."""

    code: str
    text: str
    public_text: str = ""  # What other users see. It must quote no command, path, item or output.

    @staticmethod
    def public(code: str, text: str) -> "Reason":
        """Make a reason that any user may read in full."""
        return Reason(code=code, text=text, public_text=text)
