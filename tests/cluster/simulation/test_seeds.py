"""The promises under faults. `make soak` runs many more seeds."""

import logging
import math
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from runrig_agent.core.output_upload import Shipping
from runrig_census.reputation.ledger import ReputationLedger
from runrig_cluster.simulation.environment.disk import Disk
from runrig_cluster.simulation.nodes.ranks import RankRunner
from runrig_cluster.simulation.promises.broken import PromiseBroken
from runrig_cluster.simulation.seeds import run_seed
from runrig_orchestrator.dataflow import cache, inputs, task_graph
from runrig_orchestrator.jobs import admission
from runrig_orchestrator.modes import worker_growth
from runrig_orchestrator.modes.driver import DriverMode
from runrig_orchestrator.modes.gang import mode as gang_mode
from runrig_orchestrator.results import ingest
from runrig_orchestrator.state import Job
from runrig_orchestrator.state.changes import JobByKey
from runrig_orchestrator.state.counted import Counted
from runrig_orchestrator.state.lines import Lines
from runrig_orchestrator.state.nodes import Node
from runrig_orchestrator.state.tasks.counterparts import Counterparts
from runrig_orchestrator.state.tasks.replica_set import ReplicaSet
from runrig_shared.config.drivers import Drivers
from runrig_shared.events.untrusted import ReplicaConstraint
from runrig_shared.job.index_ranges import IndexSet


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL, "runrig")


@pytest.mark.parametrize("first", range(0, 150, 25))
@pytest.mark.long
def test_the_promises_hold(first):
    runs = sum(run_seed(seed)[1] for seed in range(first, first + 25))
    assert runs > 100


@pytest.mark.long
def test_a_seed_replays_exactly_in_another_process():
    code = (
        "from runrig_cluster.simulation.seeds import run_seed; print(list(map(run_seed, range(8))))"
    )
    env = os.environ | {"PYTHONHASHSEED": "random"}
    elsewhere = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True
    )
    assert elsewhere.stdout == f"{list(map(run_seed, range(8)))}\n"


def no_recheck_of_a_proposals_room(patch):
    patch.setattr(Node, "free", property(lambda node: node.info.capacity))


def keys_are_not_looked_up(patch):
    patch.setattr(admission, "JobByKey", lambda user, key: JobByKey(user, "never"))


def a_result_does_not_wait_for_its_output(patch):
    patch.setattr(Shipping, "shipped", lambda self, allocation, entry: entry)


def a_lost_nodes_tasks_count_as_unstarted(patch):
    end = ingest.end
    patch.setattr(ingest, "end", lambda state, allocation, lost: end(state, allocation, None))


def a_failed_commit_is_ignored(patch):
    commit = Disk.commit
    patch.setattr(Disk, "commit", lambda self: self.rollback() if self.full else commit(self))


def a_restarted_driver_gives_its_items_again(patch):
    take = DriverMode.take_output

    def forgetful(mode, printed, data, last):
        if mode.owner and not printed.size:
            printed.items = mode.owner.total
        take(mode, printed, data, last)

    patch.setattr(DriverMode, "take_output", forgetful)


def workers_grow_before_one_is_ready(patch):
    patch.setattr(worker_growth, "wanted", lambda rules, crew: crew.items)


def slices_have_no_cap(patch):
    uncapped = Drivers(1 << 40, 1 << 24, False, None).job_class
    patch.setattr(Drivers, "job_class", uncapped)


def owners_are_not_told_apart(patch):
    patch.setattr(ReplicaSet, "constraint", lambda self: ReplicaConstraint())


def the_first_result_is_believed(patch):
    patch.setattr(ReplicaSet, "agree", lambda self, one, other: True)


def the_census_forgets_which_judgements_it_has(patch):
    patch.setattr(
        ReputationLedger, "judged", property(lambda self: 0, lambda self, value: None), False
    )


def ranks_start_as_each_is_prepared(patch):
    obey = RankRunner.obey
    patch.setattr(
        RankRunner, "obey", lambda self, order: obey(self, order.model_copy(update={"peers": [0]}))
    )


def a_rank_that_fails_stops_no_other(patch):
    patch.setattr(
        gang_mode.GangMode, "_halt", lambda mode, gang, rank, result: gang.blame(rank, result)
    )


def a_gang_that_was_stopped_succeeds(patch):
    patch.setattr(gang_mode, "whole_result", lambda gang: gang.first._replace(outcome="ok"))


def a_task_does_not_wait_for_its_counterpart(patch):
    patch.setattr(
        Counterparts, "unfinished", property(lambda _: IndexSet(), lambda *_: None), False
    )


def the_cache_ignores_a_tasks_inputs(patch):
    def no_sources(job, tasks):
        yield from ()
        return ()

    patch.setattr(
        cache, "inputs", SimpleNamespace(**vars(inputs) | {"of_counterparts": no_sources})
    )


def a_call_waits_for_one_parent_only(patch):
    succeeded = Job.parent_succeeded
    patch.setattr(
        Job,
        "parent_succeeded",
        lambda job, task: succeeded(job, job.awaiting.update({task: 1}) or task),
    )


def a_failure_hides_its_first_cause(patch):
    cause = task_graph._cause
    patch.setattr(task_graph, "_cause", lambda parent: cause(parent) and "a parent failed")


def a_calls_key_ignores_its_parents(patch):
    digest = cache.digest
    patch.setattr(cache, "digest", lambda parts: digest(parts[:2]))


def a_line_ignores_its_users_other_jobs(patch):
    patch.setattr(Lines, "first_outside", lambda lines, line: (math.inf,))


def a_line_ignores_other_users(patch):
    patch.setattr(Lines, "has_rival", lambda lines, line: False)


def what_jobs_hold_is_not_counted(patch):
    patch.setattr(Counted, "holding", property(lambda _: {}, lambda *_: None), False)


def a_sweep_flows_on_into_a_booking(patch):
    patch.setattr(Node, "is_booked_within", lambda node, job: False)


@pytest.mark.parametrize(
    ("plant", "seed", "complaint"),
    [
        (no_recheck_of_a_proposals_room, 15, "overbooked"),
        (keys_are_not_looked_up, 1, "orchestrator failed"),
        (a_result_does_not_wait_for_its_output, 15, "output cannot be read"),
        (a_lost_nodes_tasks_count_as_unstarted, 73, "again under --no-requeue"),
        (a_failed_commit_is_ignored, 63, "is not stored|have not ended|lost count"),
        (a_restarted_driver_gives_its_items_again, 601, "that its driver did not give"),
        (workers_grow_before_one_is_ready, 21, "grew before any"),
        (slices_have_no_cap, 162, "overcommitted"),
        (owners_are_not_told_apart, 11, "one owner has two replicas"),
        (the_first_result_is_believed, 62, "is wrong"),
        (the_census_forgets_which_judgements_it_has, 26, "judged twice"),
        (ranks_start_as_each_is_prepared, 3, "before all its ranks were prepared"),
        (a_rank_that_fails_stops_no_other, 3, "have not ended"),
        (a_gang_that_was_stopped_succeeds, 3, "without all its ranks"),
        (a_task_does_not_wait_for_its_counterpart, 4, "went before that of job"),
        (the_cache_ignores_a_tasks_inputs, 14, "outputs of other inputs"),
        (a_call_waits_for_one_parent_only, 7, "before its parent had succeeded"),
        (a_failure_hides_its_first_cause, 27, "lacks its first cause"),
        (a_calls_key_ignores_its_parents, 17, "another call's result"),
        (a_line_ignores_its_users_other_jobs, 0, "ahead of its user's job"),
        (a_line_ignores_other_users, 30, "took room that job"),
        (what_jobs_hold_is_not_counted, 31, "of db are"),
        (a_sweep_flows_on_into_a_booking, 11, "could run into job"),
    ],
)
@pytest.mark.long
def test_a_planted_bug_is_caught_and_its_seed_named(monkeypatch, plant, seed, complaint):
    """The search begins at a seed that has caught it, though any change may make that another."""
    plant(monkeypatch)
    staged = seed % 5 == 4  # The seeds with pipelines are slower, and have little else.
    with pytest.raises(PromiseBroken, match=rf"seed \d+, .*({complaint})"):
        list(map(run_seed, (each for each in range(seed, seed + 500) if (each % 5 == 4) == staged)))


def test_a_job_that_is_shed_for_a_cap_does_not_take_its_place_back_for_ever():
    assert run_seed(1018)[1]
