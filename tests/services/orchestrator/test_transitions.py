"""The tables of transitions, and that the objects are held to them."""

import pytest

from runrig_orchestrator.state import transitions
from runrig_orchestrator.state.notes import Wording
from runrig_orchestrator.state.tasks.attempts import FIRST, Attempt
from runrig_orchestrator.state.transitions import AllocationState, AttemptState, IllegalTransition
from runrig_shared.events.scheduler import PlacementsProposed, Proposal
from tests.support.events import node, results, submit
from tests.support.orchestrator import Stepper


@pytest.mark.parametrize(
    ("table", "finals"),
    [
        (transitions.JOB, {"ended"}),
        (transitions.ALLOCATION, {"released"}),
        (transitions.ATTEMPT, {"ended"}),
        (transitions.REPLICA, {"judged", "error", "lost"}),
    ],
)
def test_every_state_can_be_reached_and_can_end(table, finals):
    def reached_from(state):
        found = {state}
        for _ in table:
            found |= {later for each in found for later in table[each].values()}
        return found

    first = next(iter(table))
    assert reached_from(first) == set(type(first)) == set(table)
    assert {state for state, steps in table.items() if not steps} == finals
    assert all(reached_from(state) & finals for state in table)


def test_every_live_attempt_can_end_as_the_fast_path_assumes():
    assert all(steps["end"] == "ended" for steps in transitions.ATTEMPT.values() if steps)


@pytest.fixture
def it(tmp_path):
    """An orchestrator with a job of three tasks, of which the first is running."""
    with Stepper(tmp_path / "db") as it:
        it.step(node("n"), submit(3))
        it.step(PlacementsProposed(scheduler="s", proposals=(Proposal(id=1, job=1, node="n"),)))
        yield it


def test_nothing_is_sent_to_a_closed_allocation_and_nothing_changes_a_released_one(it):
    allocations, allocation = it.state.allocations, it.state.allocations[1]
    allocations.close(allocation)
    with pytest.raises(IllegalTransition, match=r"CLOSED.*send"):
        allocations.send(allocation, [Attempt(2, FIRST)])
    assert list(allocation.attempts) == [0]
    it.step(results("n", 1, {0: "ok"}, end="closed"))
    assert allocation.state is AllocationState.RELEASED
    with pytest.raises(IllegalTransition, match=r"RELEASED.*evict"):
        allocations.evict(allocation, None)


def test_a_cancelled_attempt_stays_cancelled_and_ends_only_once(it):
    allocations, allocation = it.state.allocations, it.state.allocations[1]
    for step in ("cancel", "recall", "halt"):
        allocations.mark(allocation, [0], step)
        assert allocation.queue.state_of(0) is AttemptState.CANCELLED
    assert allocations.end_attempt(allocation, 0, ran=True).cancelled
    with pytest.raises(IllegalTransition, match=r"ENDED.*end"):
        allocations.end_attempt(allocation, 0, ran=True)


def test_a_stopping_job_keeps_its_reason_and_an_ended_one_cannot_be_held(it):
    job = it.state.jobs[1]
    assert job.stop(Wording.of("first"), "failed")
    assert not job.stop(Wording.of("second"), "cancelled")
    job.hold(Wording.of("third"))
    job.end()
    assert (job.state, job.summary().reason) == ("failed", "first")
    with pytest.raises(IllegalTransition, match=r"ENDED.*hold"):
        job.hold(Wording.of("too late"))
