"""How long a job's tasks will take, going by its user's latest jobs."""

from collections.abc import Iterable

from runrig_shared.events.orchestrator import Demand, RunTime

REMEMBERED = 2  # more were no better on real traces
KINDS = 32  # for each user

Likeness = tuple[str, float | None] | None  # a name and a time limit; None stands for any job
History = dict[Likeness, tuple[float, ...]]


class Predictor:
    def __init__(self, histories: Iterable[tuple[str, History]] = ()) -> None:
        self.histories = dict(histories)
        self.unsaved: dict[str, History] = {}

    def learn(self, ran: RunTime) -> None:
        history = self.unsaved[ran.user] = self.histories.setdefault(ran.user, {})
        for likeness in ((ran.name, ran.time_limit), None):
            history[likeness] = (*history.pop(likeness, ()), ran.seconds)[-REMEMBERED:]
        if len(history) > KINDS:
            del history[next(iter(history))]

    def seconds(self, demand: Demand) -> float | None:
        limit, seconds = demand.time_limit, demand.task_seconds
        if seconds is None:
            if (history := self.histories.get(demand.needs.user)) is None:
                return limit
            latest = history.get((demand.name, limit)) or history[None]
            seconds = sum(latest) / len(latest)
        return min(seconds, limit) if limit else seconds
