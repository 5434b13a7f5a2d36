"""`Grant`: all that a node needs to run one job's tasks in one allocation."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from runrig_shared.job.origin import Mount, Origin
from runrig_shared.job.process.signals import Alarm
from runrig_shared.job.spec import JobSpec
from runrig_shared.scheduling.resources import Resources


@dataclass(frozen=True)
class Identity:
    """Whose a job is, and the account that its tasks run as under an agent that is root."""

    user: str
    account: str
    as_root: bool = False
    uid: int | None = None  # It is used on a node that has no such account.

    def __post_init__(self) -> None:
        if self.uid is not None and not 0 < self.uid < (1 << 32) - 1:
            raise ValueError(f"{self.uid} cannot be a user's own uid")


class OwnOptions(NamedTuple):
    """All that a node is told of a job, beyond what it has in common with the rest of its line."""

    command: tuple[str, ...]
    env: dict[str, str] | None  # None if it is the grant's.
    stdin: str | None
    stdout: str | None
    stderr: str | None
    inputs: str | None = None
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Grant:
    job: int
    identity: Identity
    room: Resources
    spec: JobSpec  # Only what this node may get, with the command of the app's chosen version.
    memory_limit: int | None = None
    gpus: tuple[str, ...] = ()  # By UUID.
    gpu_memory: int | None = None  # Reserved on each GPU, where they are shared.
    app_files: str | None = None  # The digest of a manifest.
    max_output: int | None = None  # For one attempt's streams and files together.
    earlier: tuple[int, ...] = ()  # The jobs that it retries, whose checkpoints serve it too.
    rank: int | None = None  # A rank is prepared first, and starts when an order has `peers`.
    line: bool = False  # It serves like jobs of one task, and numbers each task by its job's id.

    def task_of(self, number: int) -> tuple[int, int]:
        """Give the job and the index of the task that has this number in orders."""
        return (number, 1) if self.line else (self.job, number)

    def for_job(self, job: int, own: OwnOptions) -> "Grant":
        """Make the grant of one job of the line."""
        env = self.spec.execution.env if own.env is None else own.env
        return replace(self, job=job, spec=self.spec.replace(**own._asdict() | {"env": env}))

    @property
    def idle(self) -> bool:
        """Whether this rank runs no command. It then succeeds when its allocation is closed."""
        return self.spec.ranks.first_rank_only and bool(self.rank)

    @property
    def at_most_once(self) -> bool:
        return not self.spec.retry.requeue

    @property
    def item_inputs(self) -> bool:
        """Whether each item is a manifest of that task's inputs, as a validator's are."""
        return self.spec.role.validates is not None

    def for_untrusted_node(self) -> "Grant":
        """Keep only what is on the allow list. A volunteer's agent applies this again."""
        return Grant(
            job=self.job,
            identity=self.identity,
            room=self.room,
            spec=self.spec.for_node(trusted=False),
            memory_limit=self.memory_limit,
            gpus=self.gpus,
            gpu_memory=self.gpu_memory,
            app_files=self.app_files,
            max_output=self.max_output,
        )

    def to_plain(self) -> dict[str, Any]:
        """The form that events, a grant's file and its runner get."""
        return vars(self) | {"identity": vars(self.identity), "spec": self.spec.to_fields()}

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> "Grant":
        """Read what the agent has already validated, since a runner loads no pydantic."""
        fields = dict(plain["spec"])
        if "warn" in fields:
            fields["warn"] = Alarm(*fields["warn"])
        if "origin" in fields:
            origin = Origin(*fields["origin"])
            fields["origin"] = origin._replace(mount=Mount(*origin.mount))
        parts: dict[str, Any] = {
            "identity": Identity(**plain["identity"]),
            "room": Resources(*plain["room"]),
            "spec": JobSpec.build(**fields),
        }
        return Grant(**plain | parts)
