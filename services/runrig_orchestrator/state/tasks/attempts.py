"""The attempts that flow through one allocation."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from runrig_orchestrator.state.transitions import ATTEMPT, AttemptState, AttemptStep, after
from runrig_shared.events.orchestrator import Signal


class Tries(NamedTuple):
    """What has become of a task's attempts so far."""

    attempts: int = 0
    failures: int = 0
    losses: int = 0
    memory: int = 0  # What it needs, once it has been killed for having too little.


FIRST = Tries(attempts=1)


class Attempt(NamedTuple):
    task: int
    tries: Tries  # This attempt is included.


class EndedAttempt(NamedTuple):
    position: int
    task: int
    tries: Tries
    cancelled: bool


@dataclass
class SentAttempts:
    """Attempts by position, in the order that they were sent. The first one is running."""

    attempts: dict[int, Attempt] = field(default_factory=dict)
    states: dict[int, AttemptState] = field(default_factory=dict)  # Only those that are not SENT.
    jobs: dict[int, int] = field(default_factory=dict)  # Only those behind the allocation's own.
    fed: int = 0  # The next position.
    reported: int = 0  # How many of the node's reports have been applied.
    began: float = 0.0  # When the running task began, by the wall clock.
    moved_at: float = 0.0  # The same, by the monotonic clock.
    setting_up: int | None = None  # The position whose command has yet to start.
    step: str = ""  # What that waits for, as its node said.
    signals: tuple[Signal, ...] = ()
    requeued: tuple[int, str] | None = None  # A position that a user has requeued, and the user.

    @property
    def running(self) -> Attempt | None:
        return next(iter(self.attempts.values()), None)

    def state_of(self, position: int) -> AttemptState:
        if position not in self.attempts:
            return AttemptState.ENDED
        return self.states.get(position, AttemptState.SENT)

    def positions_in(self, *states: AttemptState) -> list[int]:
        return sorted([position for position, state in self.states.items() if state in states])

    def move(self, positions: Iterable[int], step: AttemptStep) -> list[int]:
        """Take a step for each position, and return those whose state has changed."""
        changed = []
        for position in positions:
            before = self.state_of(position)
            if (state := after(ATTEMPT, before, step)) is not before:
                self.states[position] = state
                changed.append(position)
        return changed

    def end(self, position: int) -> EndedAttempt:
        after(ATTEMPT, self.state_of(position), "end")
        cancelled = self.states.pop(position, None) is AttemptState.CANCELLED
        return EndedAttempt(position, *self.attempts.pop(position), cancelled)
