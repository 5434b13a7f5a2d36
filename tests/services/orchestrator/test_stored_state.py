"""What is in memory is what is stored, in a form that earlier rows are migrated to."""

import dataclasses
import gc
import importlib
import logging
from types import SimpleNamespace

import pytest

from runrig_cluster.simulation.promises.checker import Promises
from runrig_cluster.simulation.seeds import run_seed
from runrig_orchestrator.core import OrchestratorCore
from runrig_orchestrator.modes.driver import DriverMode
from runrig_orchestrator.modes.gang.mode import GangMode
from runrig_orchestrator.modes.replicated.replica_sets import Agenda
from runrig_orchestrator.state.job import Job
from runrig_orchestrator.state.progress import Progress
from runrig_orchestrator.state.tasks.gang import Gang
from runrig_orchestrator.state.tasks.replica_set import Replica, ReplicaSet
from runrig_orchestrator.storage import rows
from runrig_shared.events.scheduler import GangProposed, PlacementsProposed, Proposal
from runrig_shared.messaging.codec import pack
from tests.support.events import node, results, submit
from tests.support.orchestrator import Stepper

MIGRATION = importlib.import_module("runrig_orchestrator.migrations.0002_causes_and_job_parts")


STORED_FIELDS = {
    Progress: """submitted sweep started ended cursor fresh succeeded cached failed cancelled placed
        hold stop flaw end_state dropped_as time_changed early_failures memory notes signals
        figures use open active finals widest last_child superseded driver_job driven checksum
        init_seconds init_failures size validator_job crashes""",
    Gang: """id job task tries sites placed started peers ended first cause cpu_time peak_memory
        io_bytes cancelled planned evicted_for violation migrating concluded gpu_time
        peak_gpu_memory""",
    ReplicaSet: """task quorum target pinned floor kind replicas compared at_validator retry wants
        excludes_failed since closed accepted claims""",
    Replica: """number voter node_name effort allocation sent due kind spare state missed result
        written read over_cap""",
}


@pytest.mark.parametrize("kind", STORED_FIELDS)
def test_a_stored_field_is_not_renamed_or_moved_without_a_migration(kind):
    assert [field.name for field in dataclasses.fields(kind)] == STORED_FIELDS[kind].split()


def test_a_default_of_progress_is_not_changed_without_a_migration():
    others = {name: value for name, value in dataclasses.asdict(Progress(0.0)).items() if value}
    assert others.keys() == {"dropped_as", "figures", "size"}
    assert (others["dropped_as"], others["size"]) == ("cancelled", (0, 0, 0))
    nothing = {field.name for field in dataclasses.fields(Progress) if field.default is None}
    names = "started ended fresh hold stop flaw end_state memory driver_job init_seconds"
    assert nothing == {*names.split(), "validator_job", "use"}


def check_stored(state, store):
    for job in state.jobs.values():
        columns = "SELECT total, state, running, ended, progress FROM jobs WHERE id = ?"
        assert store.select(columns, job.id) == [rows.progress_row(job)]
        assert list(job.progress.unsent(job.definition).without(job.dropped)) == list(job.fresh.all)
    for each in state.allocations.values():
        mode, stored = state.jobs[each.job].mode, each.tenancy.mode_data
        assert stored.get("initialising", False) == mode.is_starting(each)
        if isinstance(mode, DriverMode):
            assert stored["printed"] == dataclasses.asdict(mode.printed[each.id])
    modes = [job.mode for job in state.jobs.values() if isinstance(job.mode, GangMode)]
    sets = [each for sets in state.part(Agenda).jobs.values() for each in sets.by_task.values()]
    for table, blobs in {
        "allocation": [rows.allocation_row(a)[-1] for a in state.allocations.values()],
        "gang": [rows.gang_blob(gang) for mode in modes for gang in mode.gangs.values()],
        "ballot": map(rows.replica_set_blob, sets),
    }.items():
        assert sorted(blobs) == sorted(b for (b,) in store.select(f"SELECT {table} FROM {table}s"))


# They have ranks, replicas, workers, drivers, stages and lines.
@pytest.mark.parametrize("seed", [3, 5, 16, 36, 4, 10])
def test_no_change_is_left_unstored_under_faults(seed, monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "runrig")
    checked, stepped = [], Promises._stepped

    def also_check(promises, process, output):
        stepped(promises, process, output)
        if isinstance(core := process.engine.core, OrchestratorCore):
            check_stored(core.state, promises.cluster.disks["orchestrator"].store)
            checked.append(len(core.state.allocations))

    monkeypatch.setattr(Promises, "_stepped", also_check)
    run_seed(seed)
    assert any(checked)


def test_a_job_that_has_ended_is_freed_without_the_collector(tmp_path):
    with Stepper(tmp_path / "db") as it:
        it.step(node("n"))
        gc.collect()
        gc.disable()
        try:
            it.step(submit(name="freed"))
            it.step(PlacementsProposed(scheduler="s", proposals=(Proposal(id=1, job=1, node="n"),)))
            it.step(results("n", 1, {0: "ok"}, end="closed"))
            it.wait(1)
            jobs = [each for each in gc.get_objects() if type(each) is Job]
        finally:
            gc.enable()
    assert "freed" not in [job.spec.policy.name for job in jobs]


def test_a_gang_whose_allocations_were_all_lost_runs_again(tmp_path):
    with Stepper(tmp_path / "db") as it:
        it.step(node("a"), node("b"), submit(nodes=2))
        ranks = tuple(Proposal(id=1, job=1, node=name) for name in "ab")
        it.step(GangProposed(scheduler="s", id=1, job=1, ranks=ranks))
        assert it.state.jobs[1].state == "running"
        it.store.run("DELETE FROM allocations WHERE job = ?", [(1,)])
        assert not list(it.store.after_repair())
        it.store.commit()
    with Stepper(tmp_path / "db") as it:
        it.step()
        assert (it.state.jobs[1].state, it.state.jobs[1].ready) == ("waiting", 1)


def test_the_jobs_behind_one_that_a_repair_has_lost_run_again(tmp_path):
    with Stepper(tmp_path / "db") as it:
        it.step(node("n"), *(submit() for _ in range(4)))
        it.step(PlacementsProposed(scheduler="s", proposals=(Proposal(id=1, job=1, node="n"),)))
        it.step(results("n", 1, {0: "ok"}))
        assert list(it.state.allocations[1].queue.jobs.values()) == [3, 4]
        it.store.run("DELETE FROM definitions WHERE job = ?", [(3,)])
        assert list(it.store.after_repair()) == [
            "The state of 1 task of job 4 is lost, so they will run again.",
            "These jobs are lost: 3.",
        ]
        it.store.commit()
    with Stepper(tmp_path / "db") as it:
        it.step()
        assert {job.id: job.ready for job in it.state.jobs.values()} == {2: 0, 4: 1}


OLD_ALLOCATION = {
    "node": "n",
    "node_name": "n",
    "room": (1000, 5, 0, ()),
    "size": 1.0,
    "began": 9.0,
    "positions": (4, 5, 6),
    "tasks": (7, 8, 9),
    "tries": (),
    "fed": 7,
    "reported": 4,
    **dict.fromkeys(("closed", "halted", "evicted", "initialising", "reserves", "lent"), False),
    **dict.fromkeys(("cancelled", "unwanted", "signals", "uses"), ()),
    **dict.fromkeys(("recalled", "recalled_from", "accounted"), 0),
    **dict.fromkeys(("requeued", "rank", "counts", "evicted_for", "printed")),
    **dict.fromkeys(("seconds", "memory_limit", "choice")),
}


@pytest.mark.parametrize(
    ("flags", "state", "attempts"),
    [
        ({}, "open", "sent sent sent"),
        ({"closed": True, "recalled_from": 5, "recalled": 7}, "closed", "sent recalled recalled"),
        ({"unwanted": (4, 5), "cancelled": (5,)}, "open", "recalled cancelled sent"),
        ({"closed": True, "evicted": True}, "evicted", "sent sent sent"),
        ({"rank": 1, "evicted": True, "halted": True}, "evicting", "halted halted halted"),
    ],
)
def test_the_flags_of_an_earlier_allocation_become_states(flags, state, attempts):
    blob = pack(MIGRATION._allocation(OLD_ALLOCATION | flags))
    allocation = rows.allocation_from(SimpleNamespace(id=1, job=2, allocation=blob))
    assert allocation.state == state
    assert [allocation.queue.state_of(position) for position in (4, 5, 6)] == attempts.split()
    assert allocation.tenancy.rank == flags.get("rank")
    assert allocation.tenancy.counts_as == (None if "rank" in flags else allocation.room)


@pytest.mark.parametrize(
    ("public", "private"),
    [
        ("cancelled by alice", ""),
        ("submitted with --hold", ""),
        ("1,000 tasks failed, and --max-failures is 1000", ""),
        ("it depends on job 3, which failed", ""),
        ("its driver was lost", ""),
        ("its driver failed", ": it printed: secret"),
        ("its first 100 tasks all failed", " (the latest: secret)"),
        ("its worker could not initialise on n-1.lab", ": secret"),
        ("it broke its contract", ": rank 0 is slow"),
        ("", "item 2 holds a NUL: print one item on each line"),
    ],
)
def test_an_earlier_reason_is_public_up_to_what_it_quotes(public, private):
    new = MIGRATION._progress({"hold": "", "stop": public + private, "flaw": "", "nudges": ()})
    assert new == {"hold": None, "stop": (public + private, public), "flaw": None, "signals": ()}
