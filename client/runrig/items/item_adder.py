"""Adds items to an open job: in batches, as fast as its backlog allows, and each only once."""

import secrets
from collections.abc import Callable, Iterable, Sequence

from runrig.answers import Added
from runrig.api.connection import Api
from runrig.api.transport import Tell
from runrig.api.waiting import PATIENCE
from runrig.items import sweep
from runrig.items.sweep import Item, Items
from runrig_shared import limits
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.answers.jobs import JobSummary
from runrig_shared.answers.output import ItemsAdded
from runrig_shared.errors import BadInput, Refused
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import ENDED
from runrig_shared.units import plural

AT_ONCE = 10_000
ASK_AGAIN = 10.0  # Seconds between requests while the backlog is full.


class Stopped(Exception):
    """Another thread has asked for no more to be sent."""


class Adder:
    def __init__(self, api: Api, job: int, backlog: int | None, held_back: Tell) -> None:
        self.api, self.job, self.count, self.stopped = api, job, 0, False
        self.latest: JobSummary | None = None
        self.on_taken: Callable[[IndexSet], None] = lambda indices: None
        self._backlog = backlog or limits.BACKLOG
        self.at_once = min(AT_ONCE, self._backlog)  # A larger batch would overfill the backlog.
        self._held_back: Tell | None = held_back
        self._batch: list[Item] = []
        self._size = self._in_doubt = 0
        self._runs: list[range] = []
        api.patience = PATIENCE

    @property
    def taken(self) -> Added:
        return Added(self.job, self.count, str(IndexSet(self._runs)))

    def add(self, items: Items) -> None:
        if items.pipe:
            items.pipe.before_waiting = self.flush
        try:
            for item in items.read():
                self.put(item)
        except BadInput:
            self.flush()  # Send all before the bad line, so that the user can go on from it.
            raise
        self.flush()

    def put(self, item: Item) -> None:
        self._batch.append(item)
        self._size += sweep.characters(item)
        if len(self._batch) >= self.at_once or self._size >= sweep.REQUEST_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        batch, self._batch, self._size = self._batch, [], 0
        if not batch:
            return
        key, timeout = secrets.token_hex(16), 1.0
        while (first := self._offer(batch, key, timeout)) is None:
            if self._held_back:
                self._held_back(
                    f"Job {self.job} has its backlog of {plural(self._backlog, 'item')} waiting, "
                    "so more are added only as those start."
                )
            self._held_back, timeout = None, ASK_AGAIN
        run = range(first, first + len(batch))
        follows = self._runs and self._runs[-1].stop == first
        self._runs.append(range(self._runs.pop().start, run.stop) if follows else run)
        self.count += len(batch)
        self.on_taken(IndexSet([run]))

    def how_far(self) -> str:
        """Say what the job took, for when adding has stopped part-way."""
        words = f"Job {self.job} took {plural(self.count, 'item')}"
        words += f", as {self.taken.indices}" if 0 < len(self._runs) <= 10 else ""
        if self._in_doubt:
            words += f", and perhaps the next {self._in_doubt:,}: see `runrig tasks {self.job}`"
        return words + "."

    def _offer(self, batch: list[Item], key: str, timeout: float) -> int | None:
        if self.stopped:
            raise Stopped
        self._in_doubt, body = len(batch), {"items": batch, "key": key}
        try:
            answer = self.api.post(ItemsAdded, f"/jobs/{self.job}/items", body, timeout=timeout)
        except Refused:
            self._in_doubt = 0
            raise
        self._in_doubt, self.latest = 0, answer.job
        return answer.first


def check_open(shown: JobDetails) -> None:
    """Call this before any item is read, since a pipe cannot be read again."""
    job = shown.id
    if shown.state in ENDED:
        raise Refused("conflict", f"job {job} has ended ({shown.state}), so it takes no items")
    if shown.driver or shown.function:
        source = "driver" if shown.driver else "Executor"
        raise Refused("conflict", f"job {job} takes items only from its {source}")
    if not shown.open:
        raise Refused(
            "conflict", f"job {job} is not open: it was closed, or was submitted without --open"
        )


def check_repeat(api: Api, job: int, items: Iterable[Item]) -> None:
    """Check that the open job that a key has found begins with these items."""
    tasks = api.tasks(job)
    for number, item in enumerate(items, 1):
        if (task := next(tasks, None)) is None:
            raise Refused(
                "conflict",
                f"job {job} has this key, and only the first {number - 1:,} of these items: give "
                f"it the rest with `runrig add {job}`, or give a new key",
            )
        if item != (list(task.item.values()) if isinstance(task.item, dict) else task.item):
            words = f"job {job} has this key, and another item {number:,}"
            raise Refused("conflict", f"{words}: give a new key")


def in_order_of(columns: Sequence[str], items: Items) -> Items:
    """Return the items with their cells in the order of a job's columns."""
    if list(columns) == items.columns:
        return items
    if not columns:
        raise BadInput(
            "this job's items are lines. For rows, submit one with --open --each-row FILE, "
            "where a header alone will do"
        )
    if set(columns) != set(items.columns):
        these = f"these have {', '.join(items.columns)}" if items.columns else "use --each-row"
        raise BadInput(f"this job's items are rows with the columns {', '.join(columns)}: {these}")
    places = [items.columns.index(name) for name in columns]
    return Items(lambda: ([row[at] for at in places] for row in items.read()), items.count)


def close(api: Api, job: int) -> JobSummary:
    """Close an open job. This is safe to repeat."""
    return api.post(ItemsAdded, f"/jobs/{job}/items", {"close": True}).job
