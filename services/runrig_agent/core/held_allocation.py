"""An allocation as the agent holds it: chiefly, results kept until they are confirmed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from runrig_agent.core.gpu_use import GpuLog
from runrig_agent.core.messages import Journalled, Progressed
from runrig_agent.core.pacing import Pacing
from runrig_agent.ipc.entry import Entry
from runrig_shared.events.agent import GpuUse, Results
from runrig_shared.events.orchestrator import Order
from runrig_shared.job.grant import Grant

REPORT_BYTES = 1 << 20


def weight(entry: Entry) -> int:
    """Return an upper bound on the bytes that an entry takes in a report."""
    return len(entry.stdout) + len(entry.stderr) + 4 * (len(entry.detail) + len(entry.slot)) + 200


@dataclass
class HeldAllocation:
    id: int
    grant: Grant
    pacing: Pacing
    waiting_orders: list[Order] | None = None  # It is None once started.
    entries: list[Entry] = field(default_factory=list)  # The first has the number `confirmed`.
    confirmed: int = 0
    sent: int = 0
    end: str | None = None
    end_sent: bool = False
    gone: bool = False
    time_limit: float | None = None  # The runner was last told this limit.
    read_to: int = 0  # The runner was last told this offset.
    progress: Progressed | None = None
    send_again_at: float | None = None
    repeats: int = 0  # It counts the resends since the last confirmation.
    gpu_log: GpuLog | None = None  # It has one if its GPUs are measured.
    gpu_uses: list[GpuUse] = field(default_factory=list)  # Then it has one for each entry.

    @property
    def wait(self) -> float:
        return min(self.pacing.longest_wait, self.pacing.first_wait * (1 << min(self.repeats, 20)))

    @property
    def unconfirmed(self) -> int:
        """The bytes of results that are on their way."""
        return sum(map(weight, self.entries[: self.sent - self.confirmed]))

    def take(self, journalled: Journalled) -> list[Entry]:
        """Add what the journal has, and return the entries that are new."""
        new = journalled.entries[max(0, self.confirmed + len(self.entries) - journalled.first) :]
        self.entries += new
        if self.gpu_log:
            self.gpu_uses += map(self.gpu_log.of_attempt, new)
        self.end = self.end or journalled.end
        # A worker keeps its memory from one item to the next.
        if self.end or (new and not self.grant.spec.tasks.worker):
            self.progress = None
        return new

    def confirm(self, count: int, now: float) -> list[Entry]:
        """Drop the entries below number `count`, and return them."""
        done = self.entries[: max(0, count - self.confirmed)]
        if done:
            del self.entries[: len(done)], self.gpu_uses[: len(done)]
            self.confirmed += len(done)
            self.sent = max(self.sent, self.confirmed)
            self.repeats = 0
            owed = self.sent > self.confirmed or self.end_sent
            self.send_again_at = now + self.wait if owed else None
        return done

    def rewind(self) -> None:
        self.sent, self.end_sent, self.send_again_at = self.confirmed, False, None

    def report(
        self, shipped: Callable[[int, Entry], Entry | None], now: float, most: int = REPORT_BYTES
    ) -> Results | None:
        """Return the next results to send, if there are any, and count them as sent."""
        rows, size = [], 0
        for entry in self.entries[self.sent - self.confirmed :]:
            ready = shipped(self.id, entry) if entry.spooled else entry
            if ready is None or size > most:
                break
            rows.append(ready)
            size += weight(entry)
        first, self.sent = self.sent, self.sent + len(rows)
        last = self.sent == self.confirmed + len(self.entries)
        end = self.end if last and not self.end_sent else None
        if not rows and not end:
            return None
        self.end_sent |= end is not None
        self.send_again_at = self.send_again_at or now + self.wait
        results = as_results(self.id, first, rows, end)
        if gpu_uses := self.gpu_uses[first - self.confirmed : self.sent - self.confirmed]:
            return results.model_copy(update={"gpu_uses": tuple(gpu_uses)})
        return results


def as_results(allocation: int, first: int, entries: list[Entry], end: str | None) -> Results:
    """Turn entries into the columns of a report."""
    columns = dict(zip(Results.COLUMNS, [*zip(*entries, strict=True)][3:], strict=False))
    return Results.model_validate({"allocation": allocation, "first": first, "end": end, **columns})
