"""Chooses the jobs of each line that the feeder hears of. Those behind them could not start yet."""

from collections.abc import Iterator

from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.lines import Line

AT_ONCE = 8  # If these are brief, their allocations take the rest before it has to be placed.
PATIENCE = 0.25  # The rest is published once it has waited this long.


class Fronts:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._later: dict[Line, None] = {}
        self._accounts: dict[tuple[str, str], None] = {}  # Their counts may have changed.
        self._sent: dict[tuple[str, str], int] = {}
        self.due_at: float | None = None

    def advance(self) -> Iterator[Job]:
        """List the jobs that have come to the front."""
        lines = self._state.lines
        if self.due_at is not None and self.due_at <= self._state.now.mono:
            lines.changed, self._later, self.due_at = lines.changed | self._later, {}, None
        for line in list(lines.changed):
            self._accounts[line.account] = None
            if jobs := list(self._due_in(line)):
                lines.reveal(line, len(jobs))
                yield from jobs
        lines.changed.clear()

    def _due_in(self, line: Line) -> Iterator[Job]:
        state, at_once = self._state, max(1, AT_ONCE - line.allocations)
        for ident in line.hidden:
            job, position = state.jobs[ident], line.position(ident)
            if position >= at_once:
                capacity = state.nodes.capacity_of(job.needs.pools)
                if position >= capacity.millicpus // job.needs.millicpus + AT_ONCE:
                    return
                if 0 <= state.now.wall - job.since < PATIENCE:
                    self._later[line] = None
                    self.due_at = self.due_at or state.now.mono + PATIENCE
                    return
            yield job

    def unlisted(self) -> tuple[tuple[str, str, int], ...]:
        """Give every count of hidden jobs that has been published."""
        return tuple((*account, count) for account, count in self._sent.items())

    def changed_counts(self) -> tuple[tuple[str, str, int], ...]:
        """Give the counts of hidden jobs that are yet to be published."""
        changed = []
        for account in self._accounts:
            if (count := self._state.lines.hidden[account]) != self._sent.pop(account, 0):
                changed.append((*account, count))
            if count:
                self._sent[account] = count
        self._accounts.clear()
        return tuple(changed)
