"""Events that agents publish. `node` is part of the key, which the broker checks."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from runrig_shared import limits, routing_keys
from runrig_shared.events.base import Count, Digest, Event, Model, Seconds, Word
from runrig_shared.events.hardware import Flops, Gpu, Host, Short
from runrig_shared.events.untrusted import OwnerPreferences
from runrig_shared.events.values import DiskFullJobs, Memory, Millicpus
from runrig_shared.job.causes import Cause
from runrig_shared.job.states import Outcome, Stream

Detail = Annotated[str, Field(max_length=1000)]
Inline = Annotated[bytes, Field(max_length=limits.INLINE_OUTPUT)]
ExitCode = Annotated[int, Field(ge=0, le=255)]

# Rows that end no attempt, numbered among the results so that they arrive as surely. A worker is
# `ready` after `duration`, or `initialising` again; a driver has printed the `items` in `stdout`;
# a rank is `prepared`, with its address and a free port in `details`, and a space between.
# The attempt at `position` is `setting-up` while it waits for the step in `details`, such as its
# job's setup, and then `set-up`.
Notice = Literal["ready", "initialising", "items", "prepared", "setting-up", "set-up"]

CHUNK_BYTES = 512 << 10
MAX_CHUNKS = 256  # in one message
PROTOCOL = 4  # Raise it when an older agent would fail to read its orders, or misread them.


class _FromNode(Event, abstract=True):
    READER: ClassVar[str]

    node: Word

    @property
    def key(self) -> str:
        return routing_keys.from_node(self.node, self.READER)


class Machine(Model):
    """What an agent found, or was told to offer."""

    millicpus: Millicpus
    memory: Memory
    memory_given: bool = False  # by --memory, so none of it is kept for the system
    enforcement: Short = "watchdog"
    takes_all_users: bool = True
    container_runtime: Literal["", "podman", "docker", "apptainer"] = ""
    labels: dict[Short, Short] = Field(default_factory=dict, max_length=limits.MAX_LABELS)
    resources: dict[Short, Count] = Field(default_factory=dict, max_length=limits.MAX_RESOURCES)
    host: Host = Host()
    gpus: tuple[Gpu, ...] = Field(default=(), max_length=limits.MAX_GPUS)
    cached: tuple[Short, ...] = Field(default=(), max_length=256)  # as in `LargeFiles`
    disk_full: DiskFullJobs = ()
    trouble: Detail = ""  # why it takes no work for now
    wishes: OwnerPreferences = OwnerPreferences()  # only an untrusted node's are heeded


class NodeHeartbeat(_FromNode):
    """Says that an agent is alive, and what its node offers."""

    READER = "census"

    machine: Machine
    protocol: Count = 1
    interval: Seconds = 0  # what it was last told; 0 if nothing yet
    memory: Count = 0  # likewise
    retires_in: Seconds | None = None  # after that, its tasks are to be requeued
    leaving: bool = False
    idle: bool = False  # it leaves holding nothing, so the silence that follows is no fault


class Iteration(NamedTuple):
    """One line that a task wrote to its descriptor, and what its agent saw meanwhile."""

    number: Count
    seconds: Seconds  # as the task said, or since its last report
    waited: Seconds | None = None  # of those, for other ranks, if the task said
    cpu: Seconds | None = None  # CPU time of the rank's processes since its last report
    age: Seconds = 0.0  # how long before this event was sent it ended


class IterationsReported(_FromNode):
    """One rank's, numbered from `first` as written. Sent again until `iterations-taken`."""

    READER = "monitor"

    job: Count
    task: Count
    attempt: Count
    rank: Count
    first: Count
    iterations: tuple[Iteration, ...] = Field(max_length=1000)
    fault: Detail = ""  # the latest line that could not be read, and why


def _filled_with(cell: object) -> Any:
    """The default of a column that an older agent, whose tasks are still running, may not send."""
    return Field(default_factory=lambda fields: (cell,) * len(fields.get("positions", ())))


class GpuUse(NamedTuple):
    """Either is None if it was not measured."""

    time: Seconds | None = None  # for which its cards were busy, added up
    peak_memory: Count | None = None  # on any one card


class Results(Model):
    """An allocation's results from number `first` on, as columns."""

    allocation: Count
    first: Count = 0
    positions: tuple[Count, ...] = ()
    outcomes: tuple[Outcome | Notice | Literal["returned"], ...] = ()
    exit_codes: tuple[ExitCode | None, ...] = ()
    signals: tuple[Short | None, ...] = ()
    details: tuple[Detail, ...] = ()
    started: tuple[Seconds, ...] = ()
    durations: tuple[Seconds, ...] = ()
    cpu_times: tuple[Seconds, ...] = ()
    peak_memories: tuple[Count, ...] = ()
    stdout_sizes: tuple[Count, ...] = ()
    stderr_sizes: tuple[Count, ...] = ()
    stdouts: tuple[Inline, ...] = ()  # empty where the gateway has it
    stderrs: tuple[Inline, ...] = ()
    # Read from storage and written to it.
    io_bytes: tuple[Count, ...] = _filled_with(0)
    # The manifest of its outputs, and its slot folder if that was kept. Empty where there is none.
    outputs: tuple[Annotated[str, Field(pattern=r"^([0-9a-f]{64})?$")], ...] = _filled_with("")
    slots: tuple[Annotated[str, Field(max_length=4096)], ...] = _filled_with("")
    causes: tuple[Literal[Cause.DISK_FULL, Cause.GPU_MEMORY] | None, ...] = _filled_with(None)
    gpu_uses: tuple[GpuUse, ...] = ()  # Not in COLUMNS, as it is empty where there are no GPUs.
    # Set once its processes are gone. Only if `lost` may a task with no result have started.
    end: Literal["closed", "no-folder", "lost"] | None = None

    COLUMNS: ClassVar[tuple[str, ...]]

    @model_validator(mode="after")
    def _even(self) -> Self:
        if len({len(getattr(self, column)) for column in self.COLUMNS}) > 1:
            raise ValueError("the columns differ in length")
        if len(self.gpu_uses) not in (0, len(self.positions)):
            raise ValueError("the columns differ in length")
        return self


_NOT_COLUMNS = ("allocation", "first", "gpu_uses", "end")
Results.COLUMNS = tuple(name for name in Results.model_fields if name not in _NOT_COLUMNS)


class ResultsReported(_FromNode):
    """Sent again until an order confirms it."""

    READER = "orchestrator"

    results: tuple[Results, ...]


class Reading(NamedTuple):
    """What an allocation used in a few `seconds`."""

    allocation: Count
    position: Count | None  # of the attempt that was running at their end, if it is known
    seconds: Annotated[float, Field(gt=0, le=limits.MAX_SECONDS)]
    cpu_time: Seconds
    peak_memory: Count
    gpu: GpuUse = GpuUse()
    age: Annotated[float, Field(ge=0, le=limits.MAX_SECONDS)] = 0.0  # when this event was sent


class UseReported(_FromNode):
    """Says what running tasks have lately used. It is sent once, and only by trusted nodes."""

    READER = "orchestrator"

    readings: tuple[Reading, ...]


class Measured(_FromNode):
    """Answers `measure-ordered`. Figures of 0 say that it could not be done."""

    READER = "census"

    ticket: Word
    address: Short = ""  # these two are where it listens
    port: int = Field(default=0, ge=0, le=65535)
    flops: Flops = 0.0
    latency: Seconds = 0.0
    outward: Flops = 0.0  # bytes a second
    inward: Flops = 0.0


class Chunk(Model):
    """Part of an attempt's output."""

    allocation: Count
    job: Count
    task: Count
    attempt: Count
    stream: Stream
    offset: Count
    data: bytes = Field(max_length=CHUNK_BYTES)
    final: bool = False  # the attempt has ended
    whole: bool = False  # and this is all of the stream


class OutputSent(_FromNode, Chunk):
    """Part of an attempt's output, and `more` such parts. Answered by `output-stored`."""

    READER = "gateway"

    more: tuple[Chunk, ...] = Field(default=(), max_length=MAX_CHUNKS)

    @classmethod
    def of(cls, node: str, chunks: list[Chunk]) -> Self:
        return cls(node=node, **dict(chunks[0]), more=tuple(chunks[1:]))

    @property
    def chunks(self) -> tuple[Chunk, ...]:
        return (self, *self.more)


class ObjectHashed(_FromNode):
    """Answers `hash-ordered`. It has no digest while the node reads, or if the node could not."""

    READER = "gateway"

    ticket: Word
    ended: bool = False
    digest: Digest | None = None


class OutputDropped(_FromNode):
    """Output that was sent for live readers came with its result after all."""

    READER = "gateway"

    job: Count
    task: Count
    attempt: Count
    stream: Stream
