"""Predicts how long a job's tasks will take, from its user's latest jobs."""

import math
from collections.abc import Iterable

from runrig_shared.events.orchestrator import Demand, RunTime

REMEMBERED = 16
AVERAGED = 2  # A mean of more jobs was no better on real traces.
SHORT = 10.0  # Below this many seconds, all tasks rank as equally short.
UNKNOWN = 3600.0
MAX_KINDS = 32  # of job, for each user

# Run times by a job's name and time limit. Those of all the user's jobs are under None.
History = dict[tuple[str, float | None] | None, tuple[float, ...]]


class Predictor:
    def __init__(self, histories: Iterable[tuple[str, History]] = ()) -> None:
        self.histories = dict(histories)
        self.pending_writes: dict[str, History] = {}
        self._changed: set[str] = set()
        self._usual = {user: _harmonic_mean(each[None]) for user, each in self.histories.items()}

    def learn(self, ran: RunTime) -> None:
        history = self.pending_writes[ran.user] = self.histories.setdefault(ran.user, {})
        for kind in ((ran.name, ran.time_limit), None):
            history[kind] = (*history.pop(kind, ()), ran.seconds)[-REMEMBERED:]
        self._usual[ran.user] = _harmonic_mean(history[None])
        self._changed.add(ran.user)
        if len(history) > MAX_KINDS:
            del history[next(iter(history))]

    def take_changed(self) -> set[str]:
        """The users of whom something has been learnt since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def seconds(self, demand: Demand) -> float | None:
        """Go by the job's own tasks, else by like jobs, else by any of its user's jobs."""
        limit, seconds = demand.time_limit, demand.task_seconds
        if seconds is None:
            if (history := self.histories.get(demand.needs.user)) is None:
                return limit
            latest = (history.get((demand.name, limit)) or history[None])[-AVERAGED:]
            seconds = sum(latest) / len(latest)
        return min(seconds, limit) if limit else seconds

    def ranking_seconds(self, demand: Demand, predicted: float | None) -> float:
        """Lean the prediction toward the user's short jobs, since a wait hurts those most."""
        seconds = max(SHORT, UNKNOWN if predicted is None else predicted)
        usual = self._usual.get(demand.needs.user)
        if demand.task_seconds is not None or usual is None:
            return seconds
        return math.sqrt(seconds * min(usual, demand.time_limit or math.inf))


def _harmonic_mean(run_times: tuple[float, ...]) -> float:
    return len(run_times) / sum(1 / max(SHORT, each) for each in run_times)
