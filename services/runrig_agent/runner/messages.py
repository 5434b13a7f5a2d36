"""The messages on the socket between an agent and a runner.

An agent adopts the runners of earlier releases, so the kinds and field names must not change.
Results do not pass here: any message from a runner only makes the agent read the journal.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from runrig_agent.attempt_queue import Eviction, Order, SavedQueue
from runrig_agent.runner.sandbox.confinement import Confinement
from runrig_agent.system.address import Route
from runrig_shared.job.grant import Grant

BRIEF = 0.25  # An attempt that is over within this many seconds has left little in its slot.


class RankRelay(NamedTuple):
    """How a rank asks its agent to start processes on the other ranks."""

    socket: str
    key: str


class Open(NamedTuple):
    """Start serving an allocation."""

    grant: Grant
    folder: str
    slots: str  # The parent of its slot folders.
    node: str
    devices: dict[str, str]  # The variables that select its GPUs.
    staged: bool  # The agent fills its slots.
    shared_paths: Sequence[str]
    route: Route | None
    relay: RankRelay | None
    # The rest are only for a volunteer's machine.
    confinement: Confinement | None = None
    suspended: bool = False
    results: int = 0  # How many the journal already has.
    backlog: SavedQueue | None = None


class SlotReady(NamedTuple):
    """It answers a request in the journal. After brief attempts it may also come unasked."""

    position: int
    slot: str
    setup: str  # The folder of the job's setup.
    checkpoint: str
    set_up: bool  # Run the setup, and not the command.
    failure: str  # Why the attempt cannot start.
    exit_code: int
    variables: Mapping[str, str] = {}  # Those of a shipped project's environment.
    build: Sequence[str] = ()  # With `set_up`, this builds that environment, in the folder `setup`.


class Image(NamedTuple):
    """The image in which an allocation's processes run. It comes before the first slot."""

    runtime: str
    program: str
    id: str  # For Apptainer, it is a folder.
    env: Mapping[str, str]  # The runtime's client gets this, and nothing of the job's.
    rootless: bool  # The runtime has no more rights than the task's account.


class Secrets(NamedTuple):
    """The values of a job's secrets, which are in no grant. They come before the first slot."""

    values: Mapping[str, str]


class SettingUp(NamedTuple):
    step: str  # What the next attempt waits for: staging, building or setup. Empty if nothing.


class BlobReady(NamedTuple):
    digest: str
    path: str
    size: int
    error: str


class RunExec(NamedTuple):
    task: int
    command: Sequence[str]  # If empty, this is the terminal of the task itself.
    terminal: str | None  # Its type.


class ExecError(TypedDict):
    code: str
    message: str


class ExecEnd(TypedDict, total=False):
    """How an exec ended, as the JSON that its caller gets: with a status, or else an error."""

    status: int
    detail: str
    error: ExecError


class WriteToStderr(NamedTuple):
    task: int
    text: str


class KillForMemory(NamedTuple):
    task: int
    detail: str


class GpuHolders(NamedTuple):
    """Who holds memory on those of its GPUs where more is held than one task reserved."""

    cards: Sequence[Sequence[tuple[int, int]]]  # For each, the pids and their bytes.


class Fail(NamedTuple):
    position: int
    detail: str


class Suspend(NamedTuple):
    suspended: bool


class Abandon(NamedTuple):
    """Stop the running attempt, and start no more."""


class Use(NamedTuple):
    """What an allocation's processes used in the `seconds` up to `at`, by the monotonic clock."""

    at: float
    seconds: float
    cpu_time: float
    peak_memory: int


class Progress(NamedTuple):
    """What a runner tells its agent about the running attempt or worker."""

    position: int | None = None
    task: int = 0
    attempt: int = 0
    memory: int = 0
    spooled: tuple[int, int] = (0, 0)  # The bytes of stdout and stderr on disk.
    blob: str | None = None  # The digest that a worker is waiting for.
    use: Use | None = None  # The latest reading. The agent may have seen it before.
    pids: Sequence[int] = ()  # Its processes, if it has GPUs.


Control = WriteToStderr | KillForMemory | GpuHolders | Fail | Suspend | Abandon
Message = Open | Order | Image | Secrets | SlotReady | SettingUp | BlobReady | RunExec | Control

_TYPES: dict[str, type[Message]] = {
    "open": Open,
    "order": Order,
    "image": Image,
    "secrets": Secrets,
    "slot": SlotReady,
    "setting-up": SettingUp,
    "parcel": BlobReady,
    "guest": RunExec,
    "say": WriteToStderr,
    "kill": KillForMemory,
    "gpu-holders": GpuHolders,
    "fail": Fail,
    "suspend": Suspend,
    "abandon": Abandon,
}
_KINDS = {message_type: kind for kind, message_type in _TYPES.items()}
# msgpack turns these fields into plain tuples and maps.
_NESTED: dict[str, Callable[..., object]] = {
    "grant": Grant.from_plain,
    "route": Route._make,
    "relay": RankRelay._make,
    "confinement": Confinement._make,
    "backlog": SavedQueue._make,
    "eviction": lambda fields: Eviction(**fields),
}


def encode(message: Message) -> tuple[str, object]:
    body = message._asdict()
    if isinstance(message, Open):
        body["grant"] = message.grant.to_plain()
    return _KINDS[type(message)], message.step if isinstance(message, SettingUp) else body


def decode(kind: str, body: Any) -> Message:
    """Fields that this release does not know are ignored."""
    if kind == "setting-up":
        return SettingUp(body)
    fields = {name: body[name] for name in _TYPES[kind]._fields if name in body}
    for name in fields.keys() & _NESTED:
        fields[name] = fields[name] and _NESTED[name](fields[name])
    return _TYPES[kind](**fields)
