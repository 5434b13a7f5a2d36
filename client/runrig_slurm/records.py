"""Turns jobs into Slurm's records: one for each task, and one for the tasks that never ran."""

import contextlib
import math
import os
import pwd
import re
import time
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import unquote

import runrig
from runrig.answers import JobDescription, JobDetails, Task
from runrig_slurm import ids, messages, submission, units
from runrig_slurm.options import Given, listed

CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "FAILED": "F",
    "CANCELLED": "CA",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    # No record is in these, but tools ask for them.
    "SUSPENDED": "S",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "STOPPED": "ST",
    "REVOKED": "RV",
}
LIVE = frozenset({"PENDING", "RUNNING"})

_WITHOUT_STATUS = LIVE | {"CANCELLED", "TIMEOUT"}
_PENDING = ("waiting", "held")
_STATES = {**dict.fromkeys(_PENDING, "PENDING"), "running": "RUNNING"}
_STATES |= {"succeeded": "COMPLETED", "cancelled": "CANCELLED"}
_FAILURES = {"timeout": "TIMEOUT", "out-of-memory": "OUT_OF_MEMORY", "lost": "NODE_FAIL"}
_ENDED_BY = {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory"}
_WAITS_FOR = {
    "starting": "None",
    "dependency": "Dependency",
    "max-running": "JobArrayTaskLimit",
    "behind": "Priority",
    "cap": "QOSGrpJobsLimit",
    "allotment": "AssocGrpCpuLimit",
    **dict.fromkeys(("back-off", "begin"), "BeginTime"),
    "resource": "Licenses",
    **dict.fromkeys(("booked", "no-reservation"), "Reservation"),
    **dict.fromkeys(
        ("no-nodes", "draining", "unapproved", "lost", "quarantined"), "ReqNodeNotAvail"
    ),
    **dict.fromkeys(("too-big", "too-few-nodes", "gpus", "gpu-kind", "label"), "BadConstraints"),
}


class Record:
    """One row of `squeue` or `sacct`."""

    __slots__ = ("_state", "_waits_for", "is_one", "job", "spans", "task")

    def __init__(
        self,
        job: JobDetails,
        waits_for: str | None,
        state: str,
        spans: list[range],
        task: Task | None = None,
    ) -> None:
        self.job, self._waits_for, self._state = job, waits_for, state
        self.spans, self.task = spans, task
        self.is_one = len(spans) == 1 and len(spans[0]) == 1

    @property
    def ran(self) -> Task | None:
        """The task, if it has run and is not waiting to run again."""
        return task if self._state not in _PENDING and (task := self.task) and task.node else None

    @property
    def state(self) -> str:
        if self._state != "failed" or not (task := self.task):
            return _STATES.get(self._state, "FAILED")
        return (
            "PREEMPTED" if task.cause == "evicted" else _FAILURES.get(task.outcome or "", "FAILED")
        )

    @property
    def indices(self) -> str:
        if self.is_one:
            return str(self.spans[0][0])
        most = self.job.max_running if self.state == "PENDING" else None
        return units.show_ranges(self.spans) + (f"%{most}" if most else "")

    @property
    def id(self) -> str:
        if not self.job.sweep:
            return str(self.job.id)
        return f"{self.job.id}_{self.spans[0][0] if self.is_one else f'[{self.indices}]'}"

    @property
    def own_id(self) -> int:
        is_task = self.job.sweep and self.is_one
        return ids.of_a_task(self.job.id, self.spans[0][0]) if is_task else self.job.id

    @property
    def nodes(self) -> str:
        if not (task := self.ran):
            return ""
        return units.show_hosts(r["node"] for r in task.ranks) if task.ranks else task.node or ""

    @property
    def node_count(self) -> int:
        return self.job.nodes or 1

    @property
    def cpus(self) -> int:
        return math.ceil(self.job.cpus) * self.node_count or 1

    @property
    def memory(self) -> str:
        return units.show_size(self.job.memory) if self.job.memory else "0"

    @property
    def started(self) -> float | None:
        return task.started if (task := self.ran) else None

    @property
    def ended(self) -> float | None:
        if self.state in LIVE:
            return None
        return (
            began + self.elapsed if (began := self.started) and self.job.sweep else self.job.ended
        )

    @property
    def elapsed(self) -> float:
        if self.state == "RUNNING" and self.started:
            return time.time() - self.started
        return (task.duration if (task := self.ran) else 0) or 0

    @property
    def exit_code(self) -> str:
        task = self.ran if self.state not in _WITHOUT_STATUS else None
        return f"{task.exit_code or 0}:{units.signal_number(task.signal)}" if task else "0:0"

    @property
    def reason(self) -> str:
        if self.state != "PENDING":
            return _ENDED_BY.get(self.state, "None")
        if self.job.state == "held":
            return "JobHeldAdmin" if self.job.held_for_failures else "JobHeldUser"
        return _WAITS_FOR.get(self._waits_for or "starting", "Resources")

    @property
    def comment(self) -> str:
        return unquote(self._word(submission.COMMENT))

    @property
    def script(self) -> str:
        return unquote(self._word(submission.SCRIPT))

    @property
    def licences(self) -> str:
        return ",".join(name if n == 1 else f"{name}:{n}" for name, n in self.job.uses.items())

    def resources(self, show_size: Callable[[int], str] = units.show_size) -> str:
        job, nodes = self.job, self.node_count
        gpus = f",gres/gpu={job.gpus * nodes}" if job.gpus else ""
        memory = f",mem={show_size(job.memory * nodes)}" if job.memory else ""
        return f"cpu={self.cpus}{gpus}{memory},node={nodes}"

    @property
    def task_count(self) -> str:
        return self._word(submission.TASKS) or str(self.node_count)

    def time_limit(self, padded: bool = False, less: float = 0) -> str:
        return units.show_time(self.job.time - less, padded) if self.job.time else "UNLIMITED"

    def each_task(self) -> list["Record"]:
        if self.is_one or not self.job.sweep:
            return [self]
        common = (self.job, self._waits_for, self._state)
        return [Record(*common, [range(n, n + 1)]) for span in self.spans for n in span]

    def _word(self, prefix: str) -> str:
        """Read a value that `sbatch` or `srun` left among the job's arguments."""
        own = self.job.command[:4] == list(submission.COMMAND)
        words = (w for w in self.job.command[4:] if own and w.startswith(prefix))
        return next(words, "").removeprefix(prefix)


def _records(
    client: runrig.Client, described: JobDescription, parts: Sequence[ids.Named]
) -> Iterator[Record]:
    """List a job's records, or only those of the tasks that `parts` name."""
    job, waits_for = described.job, described.waits_for
    if not job.sweep:
        yield Record(job, waits_for, job.state, [range(1, 2)], described.task)
        return
    unstarted = dict[str, list[range]]()
    is_part = bool(parts) and all(part.tasks for part in parts)
    for task, rest in _tasks(client.job(job.id)):
        own = rest or [range(task.index, task.index + 1)]
        if is_part:
            own = [both for span in own for part in parts for both in _within(span, part)]
        if own and task.attempts and not rest and task.state not in _PENDING:
            yield Record(job, waits_for, task.state, own, task)
        elif own:
            unstarted.setdefault(task.state, []).extend(own)
    yield from (Record(job, waits_for, state, spans) for state, spans in unstarted.items())


def _tasks(job: runrig.Job) -> Iterator[tuple[Task, list[range]]]:
    """List a job's tasks. Once the rest must be alike, give the first, with all their indices."""
    counts = job.counts
    left = {"waiting": counts.waiting, "cancelled": counts.cancelled}
    started = counts.total - counts.waiting - counts.cancelled
    for task in job.tasks():
        if not task.attempts and started <= 0 and min(left.values()) <= 0:
            spans = (
                s[max(0, -((s.start - task.index) // s.step)) :]
                for s in units.ranges(job.indices or "")
            )
            yield task, [span for span in spans if span]
            return
        yield task, []
        if (state := task.state.replace("held", "waiting")) in left:
            left[state] -= 1
        else:
            started -= 1


def _within(span: range, part: ids.Named) -> Iterator[range]:
    for other in part.tasks or ():
        shorter, longer = sorted((span, other), key=len)
        yield from (range(n, n + 1) for n in shorter if n in longer)


def find(
    client: runrig.Client, given: Given, user: str | None, since: float | None, missing: list[int]
) -> Iterator[Record]:
    """List the records that a command's options select, oldest first.

    With no `since`, only jobs that have not ended are listed. Unknown ids are put in `missing`.
    """
    users, names = _users(client, given) or [*filter(None, [user])], listed(given, "name")
    named: dict[int, list[ids.Named]] = {}
    for part in map(_parsed, ids.split(given.get("jobs", ""))):
        named.setdefault(part.job, []).append(part)
    states, unseen = _states(listed(given, "state")), set(named)
    filters = (users, names, listed(given, "partition"), listed(given, "account"))
    for described in client.describe(named or _listed(client, users, names, since)):
        unseen.discard((job := described.job).id)
        own = (job.user, job.name, job.class_, job.project)
        is_listed = named or not job.reservation  # Slurm's reservations are not jobs.
        if is_listed and all(
            not wanted or value in wanted for value, wanted in zip(own, filters, strict=True)
        ):
            records = _records(client, described, named.get(job.id, ()))
            yield from (each for each in records if each.state in states) if states else records
    missing += sorted(unseen)


def _users(client: runrig.Client, given: Given) -> list[str]:
    """Scripts give `-u $USER`, and a user's name in Runrig need not be their account's."""
    users = listed(given, "user")
    own = {os.environ.get("USER"), os.environ.get("LOGNAME"), str(os.getuid())}
    with contextlib.suppress(KeyError):
        own.add(pwd.getpwuid(os.getuid()).pw_name)
    return [*users, client.me().name] if own.intersection(users) else users


def _listed(
    client: runrig.Client, users: list[str], names: list[str], since: float | None
) -> list[runrig.Job]:
    jobs = client.jobs(
        ("waiting", "held", "running") if since is None else (),
        all_users=True,
        search=names[0] if len(names) == 1 else None,
        since=None if since is None else max(0, time.time() - since),
    )
    return [job for job in jobs if not users or job.user in users]


def _parsed(word: str) -> ids.Named:
    try:
        return ids.parse(re.sub(r"\.\w+$", "", word))  # a step is known by its job
    except ValueError:
        raise messages.error(f"Invalid job id: {word}") from None


def _states(words: list[str]) -> set[str]:
    by_word = {word: name for name, code in CODES.items() for word in (name, code)}
    if unknown := [word for word in words if word.upper() not in (*by_word, "ALL")]:
        raise messages.error(f"Invalid job state specified: {unknown[0]}")
    return set() if "ALL" in map(str.upper, words) else {by_word[word.upper()] for word in words}
