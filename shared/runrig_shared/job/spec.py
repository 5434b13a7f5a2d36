"""`JobSpec`: all that a user asked of a job. Only `runrig update` changes it after admission."""

# ruff: noqa: RUF009
import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from runrig_shared.job import options
from runrig_shared.job.conditions import Condition
from runrig_shared.job.option import Trait, options_of

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class JobSpec:
    resources: options.ResourceOptions = options.ResourceOptions()
    execution: options.ExecutionOptions = options.ExecutionOptions()
    files: options.FileOptions = options.FileOptions()
    tasks: options.TaskOptions = options.TaskOptions()
    retry: options.RetryOptions = options.RetryOptions()
    policy: options.PolicyOptions = options.PolicyOptions()
    ranks: options.RankOptions = options.RankOptions()
    replication: options.Replication = options.Replication()
    role: options.Role = options.Role()

    @staticmethod
    def build(**fields: Any) -> "JobSpec":
        """Make a spec from options, or whole parts, by name. Nothing is checked."""
        return _DEFAULT.replace(**fields)

    def replace(self, **fields: Any) -> "JobSpec":
        """Copy the spec with other values for some options, given as for `build`."""
        parts, changes = dict(vars(self)), dict[str, dict[str, Any]]()
        for name, value in fields.items():
            if name in parts:
                parts[name] = value
            else:
                changes.setdefault(SPEC_OPTIONS[name].part, {})[name] = value
        for part, values in changes.items():
            had = vars(parts[part])
            if any(had[name] is not value for name, value in values.items()):
                parts[part] = _made(type(parts[part]), had | values)
        return _made(JobSpec, parts)

    def sharing(self, other: "JobSpec") -> "JobSpec":
        """Copy the spec with the other's objects for all that is equal, which saves memory."""
        parts = {}
        for name, theirs in vars(other).items():
            own = getattr(self, name)
            if own is not theirs and own != theirs:
                pairs = zip(vars(own).values(), vars(theirs).values(), strict=True)
                theirs = type(own)(*[b if a is b or a == b else a for a, b in pairs])
            parts[name] = theirs
        return JobSpec(**parts)

    def to_fields(self) -> dict[str, Any]:
        """List the options that do not have their defaults. Events and stores hold just these."""
        fields: dict[str, Any] = {}
        for name, part in vars(self).items():
            if part is not getattr(_DEFAULT, name):
                fields |= changed_fields(part)
        return fields

    def get(self, name: str) -> Any:
        """Look an option up by name, for code that goes through the table."""
        return getattr(getattr(self, SPEC_OPTIONS[name].part), name)

    def for_node(self, trusted: bool) -> "JobSpec":
        """Keep only what such a node may be told."""
        allowed = _FOR_TRUSTED if trusted else _FOR_UNTRUSTED
        return self.build(**{k: v for k, v in self.to_fields().items() if k in allowed})

    def needs_trust(self) -> str | None:
        """Name an option that keeps the job off untrusted nodes, if it has one."""
        used = (SPEC_OPTIONS[name] for name in self.to_fields())
        return next((each.label for each in used if not each.allows_untrusted), None)

    @property
    def parents(self) -> tuple[int, ...]:
        """All the jobs that it depends on, in any way."""
        policy, sources = self.policy, [job for job, _ in self.files.input_from]
        others = (each.job for each in self.conditions)
        return tuple(
            sorted({*policy.after, *policy.after_any, *policy.after_each, *sources, *others})
        )

    @property
    def conditions(self) -> list[Condition]:
        policy = self.policy
        found = [Condition(job, None, "failure") for job in policy.after_failure]
        return [
            *found,
            *(Condition(j, None, "start") for j in policy.after_start),
            *policy.after_task,
        ]

    @property
    def must_succeed(self) -> set[int]:
        """The jobs that must succeed as a whole before any of its tasks starts."""
        sources = {job for job, _ in self.files.input_from}
        return sources.difference(self.policy.after_each).union(self.policy.after)

    @property
    def inputs_by_task(self) -> list[tuple[int, str]]:
        """The jobs from which each task takes its own counterpart's outputs, with their folders."""
        return [each for each in self.files.input_from if each[0] in self.policy.after_each]

    def with_parents(self, new: Mapping[int, int]) -> "JobSpec":
        """Copy the spec with other ids for some of the jobs that it depends on."""
        if not self.parents:
            return self
        lists = ("after", "after_any", "after_each", "after_failure", "after_start")
        ids = {name: tuple(new.get(job, job) for job in self.get(name)) for name in lists}
        sources = tuple((new.get(job, job), folder) for job, folder in self.files.input_from)
        tasks = tuple(
            each._replace(job=new.get(each.job, each.job)) for each in self.policy.after_task
        )
        return self.replace(**ids, input_from=sources, after_task=tasks)

    def once(self) -> "JobSpec":
        """Copy the spec for a job that repeats some of this one's work."""
        begin = None if self.policy.every else self.policy.begin
        return self.replace(begin=begin, every=None, timezone=None, recurs=None)

    @property
    def is_booking(self) -> bool:
        """Whether it reserves nodes for a set time."""
        return self.role.reservation and self.policy.begin is not None

    @property
    def is_broadcast(self) -> bool:
        """Whether it has one task for each node, by `--assign all`."""
        return self.policy.assign is not None and self.policy.assign.each

    @property
    def has_replicas(self) -> bool:
        return self.policy.untrusted or self.is_broadcast


def _made(kind: type[T], values: dict[str, Any]) -> T:
    """Make one as `copy` does, since a frozen dataclass's `__init__` takes five times as long."""
    made = object.__new__(kind)
    vars(made).update(values)
    return made


def changed_fields(part: object) -> dict[str, Any]:
    """List the options of one part that do not have their defaults."""
    return {name: value for name, value in vars(part).items() if value != _DEFAULTS[name]}


def names_with(traits: Trait) -> list[str]:
    """List the options that have any of these traits."""
    return [name for name, each in SPEC_OPTIONS.items() if each.traits & traits]


_DEFAULT = JobSpec()

SPEC_OPTIONS = {
    each.name: each
    for name, part in vars(_DEFAULT).items()
    for each in options_of(type(part), name)
}

_DEFAULTS: Mapping[str, Any] = {name: each.default for name, each in SPEC_OPTIONS.items()}
_FOR_UNTRUSTED = frozenset(names_with(Trait.ALL_NODES))
_FOR_TRUSTED = frozenset(names_with(Trait.ALL_NODES | Trait.TRUSTED_NODES))
