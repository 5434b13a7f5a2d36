"""The reservation mode. Each task is a `sleep` that holds a node for its user's other jobs."""

from runrig_orchestrator.modes.base import Mode
from runrig_orchestrator.state import Allocation, EndedAttempt, Result
from runrig_orchestrator.waiting import bookings


class ReservationMode(Mode):
    takes_signals = takes_columns = predicts_run_time = False

    def decide(self, allocation: Allocation, attempt: EndedAttempt, result: Result) -> None:
        spec, wall = self.job.spec, self.state.now.wall
        is_over = spec.is_booking and bookings.period(spec)[1] <= wall
        if result.outcome == "timeout" or is_over:  # It has simply run its course.
            attempt = attempt._replace(cancelled=attempt.cancelled and not is_over)
            result = result._replace(outcome="ok", signal=None, detail="")
        super().decide(allocation, attempt, result)


class MaintenanceMode(Mode):
    """It runs nothing, since its nodes may be shut down. Its booking keeps them empty."""

    takes_signals = predicts_run_time = False

    def may_start(self) -> bool:
        return False
