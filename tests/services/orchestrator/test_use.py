"""What the orchestrator makes of tasks' measured use."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_orchestrator.queries import load, stored_use
from runrig_orchestrator.results import use
from runrig_orchestrator.state.use_history import MOST_STEPS, History, Sums
from runrig_shared.answers.idle_gpus import by_job, in_words
from runrig_shared.answers.use import IdleGpu
from runrig_shared.events.agent import GpuUse, Reading, Results, ResultsReported, UseReported
from runrig_shared.events.base import Reply
from runrig_shared.events.gateway import ListTasks, ShowLoad
from runrig_shared.events.scheduler import GangProposed, PlacementsProposed, Proposal
from runrig_shared.events.use import ListUse, ShowUse, Use
from runrig_shared.messaging.codec import Envelope, decode, encode
from runrig_shared.scheduling import device_choices
from runrig_shared.service.core import Now
from tests.support.events import ADMIN, G, gpu, node, results, room, submit
from tests.support.orchestrator import Stepper


@pytest.fixture
def it(tmp_path):
    with Stepper(tmp_path / "db") as stepper:
        stepper.seconds = 1000
        stepper.step(node("n", 8, gpus=(gpu("a"), gpu("b"))))
        yield stepper


def ask(it, request):
    out = it.engine.step([encode(Envelope(request))], Now(it.seconds, it.seconds))
    (reply,) = (e for e in (decode(each).event for each in out.messages) if isinstance(e, Reply))
    return reply


def place(it, job=1, **more):
    proposal = Proposal(id=job, job=job, node="n", **more)
    it.step(PlacementsProposed(scheduler="s", proposals=(proposal,)))


def ran(allocation, position, seconds, cpu, peak, gpu_use=None, on="n", first=None):
    row = (position, "ok", 0, None, "", 1.0, seconds, cpu, peak, 0, 0, b"", b"")
    columns = {name: (cell,) for name, cell in zip(Results.COLUMNS, row, strict=False)}
    first, gpu_uses = position if first is None else first, (gpu_use,) if gpu_use else ()
    report = Results(allocation=allocation, first=first, gpu_uses=gpu_uses, **columns)
    return ResultsReported(node=on, results=(report,))


def read(seconds, cpu, peak, on="n", allocation=1, position=0):
    return UseReported(node=on, readings=(Reading(allocation, position, seconds, cpu, peak),))


def test_what_was_not_measured_counts_on_neither_side(it):
    it.step(submit(3, millicpus=2000, memory=4 * G, gpus=1))
    place(it, room=room(2, 4).with_parts((("a", 1000, 0),)))
    it.step(report := ran(1, 0, 10, 5, G, GpuUse(4, 3 * G)))
    it.step(report)
    it.step(ran(1, 1, 30, 45, 0))
    assert ask(it, ShowUse(job=1)).use == Use(50, 80, 10 * G, 40 * G, 4, 10, 1.5, 3 * G)
    first, second, _ = ask(it, ListTasks(caller=ADMIN, job=1)).tasks
    assert (first.gpu_time, first.peak_gpu_memory) == (4, 3 * G)
    assert (second.gpu_time, second.peak_gpu_memory) == (None, None)


def test_a_running_task_counts_until_its_result_takes_over_and_its_plot_lasts(it, tmp_path):
    it.step(submit(millicpus=2000, memory=4 * G))
    place(it)
    for cpu, peak in ((2, G), (1, 2 * G)):
        it.seconds += 2
        it.step(read(2, cpu, peak), read(2, 99, 99, on="another"))
    shown = ask(it, ShowUse(job=1))
    assert shown.use[:4] == (3, 8, 6 * G, 16 * G)
    assert ask(it, ListUse(since=0, until=2000)).jobs[0].use == shown.use
    plotted = [(p.at, p.cpus, p.cpus_reserved, p.memory, p.gpus) for p in shown.points]
    assert plotted == [(1000, 1, 2, G, None), (1002, 0.5, 2, 2 * G, None)]

    it.step(ran(1, 0, 5, 4, 2 * G))
    it.wait(use.SAVE_EVERY + 10)
    it.store.close()
    with Stepper(tmp_path / "db") as again:
        after = ask(again, ShowUse(job=1))
    assert (after.use[:4], after.points) == ((4, 10, 10 * G, 20 * G), shown.points)


def test_a_reading_is_not_given_to_the_next_job_in_the_same_allocation(it):
    it.step(*(submit() for _ in range(4)))
    place(it)
    it.step(results("n", 1, {0: "ok"}))
    assert it.state.allocations[1].job == 2
    it.step(read(2, 2, G, position=0))
    assert not ask(it, ShowUse(job=2)).points
    it.step(read(2, 2, G, position=1))
    assert ask(it, ShowUse(job=2)).points


@pytest.mark.parametrize(("second", "gpu_time"), [(GpuUse(2, 2 * G), 8), (None, None)])
def test_each_rank_counts_against_its_own_room(it, second, gpu_time):
    it.step(node("m"), submit(nodes=2, memory=G))
    ranks = tuple(Proposal(id=1, job=1, node=name) for name in "nm")
    it.step(GangProposed(scheduler="s", id=1, job=1, ranks=ranks))
    it.step(results("n", 1, {0: "prepared"}), results("m", 2, {0: "prepared"}))
    it.step(ran(1, 0, 10, 9, G // 2, GpuUse(6, G), first=1))
    it.step(ran(2, 0, 10, 1, G // 4, second, on="m", first=1))
    assert ask(it, ShowUse(job=1)).use[:4] == (10, 20, 7.5 * G, 20 * G)
    (task,) = ask(it, ListTasks(caller=ADMIN, job=1)).tasks
    assert (task.cpu_time, task.gpu_time) == (10, gpu_time)
    assert [(rank.cpu_time, rank.peak_memory) for rank in task.ranks] == [(9, G // 2), (1, G // 4)]


def test_a_job_has_only_the_idle_gpus_that_it_holds(it):
    it.step(submit(gpus=1))
    place(it, room=room(1).with_parts((("a", 1000, 0),)))
    assert not ask(it, ShowUse(job=1)).idle_gpus
    it.step(node("n", 8, gpus=(gpu("a", idle_since=5), gpu("b", idle_since=6))))
    assert ask(it, ShowUse(job=1)).idle_gpus == (IdleGpu("n", "a", 5),)


def test_the_load_has_each_job_on_an_idle_gpu_and_the_metric_counts_the_card_once(it):
    it.step(submit(gpus=2), submit(2, gpus=1, gpu_memory=G), submit(gpus=1, gpu_memory=G))
    it.step(node("n", 8, gpus=tuple(map(gpu, "abcd"))))
    place(it, room=room(1).with_parts((("a", 1000, 0), ("b", 1000, 0))))
    shared = room(1).with_parts((device_choices.part_of(gpu("c"), G),))
    for ident, job in enumerate((2, 2, 3), 2):
        part = Proposal(id=ident, job=job, node="n", room=shared)
        it.step(PlacementsProposed(scheduler="s", proposals=(part,)))
    assert len(it.state.allocations) == 4
    assert load.samples(it.state)["idle_gpus"] == 0
    cards = (gpu(name, idle_since=at) for name, at in zip("abcd", (20, 40, 10, 5), strict=True))
    it.step(node("n", 8, gpus=tuple(cards)))
    found = ask(it, ShowLoad(users=0)).load.idle_gpus
    assert [(each.job, each.uuid) for each in found] == [(2, "c"), (3, "c"), (1, "a"), (1, "b")]
    assert in_words(by_job(found)[2], 160) == f"1 of {found[2].user} holds 2 GPUs on n, idle for 2m"
    assert load.samples(it.state)["idle_gpus"] == 3


def test_a_report_has_the_jobs_that_ran_in_its_period_a_page_at_a_time(it, monkeypatch):
    monkeypatch.setattr(stored_use, "IDS_AT_ONCE", 2)
    for job, project in enumerate(("x", "y", "x"), 1):
        it.wait(100)
        it.step(submit(project=project))
        place(it, job)
        it.step(results("n", job, {0: "ok"}, end="closed"))
    it.step(submit(millicpus=99_000))  # It never starts.

    def listed(since=0, until=9999, after=0, **more):
        page = ask(it, ListUse(since=since, until=until, after=after, **more))
        rest = listed(since, until, page.next, **more) if page.next else []
        return [each.job for each in page.jobs] + rest

    assert (listed(), listed(1150), listed(1150, 1250)) == ([1, 2, 3], [2, 3], [2])
    assert (listed(project="x"), listed(user="alice"), listed(user="bob")) == (
        [1, 3],
        [1, 2, 3],
        [],
    )


@given(st.lists(st.tuples(st.floats(0.5, 1e6), st.floats(0, 8), st.booleans()), max_size=30))
def test_a_history_stays_small_and_loses_nothing(readings):
    whole, part, at = History(), History(), 1.7e9
    for seconds, cpus, save in readings:
        at += seconds
        part.add(at, Sums(seconds, cpus * seconds, seconds, 0, 0, int(seconds), 1, 0))
        if save:
            whole.merge(History(*part.to_plain()))
            part = History()
    whole.merge(part)
    assert len(whole.points()) <= MOST_STEPS
    used = sum(sums.cpu_used for sums in whole.steps.values())
    assert used == pytest.approx(sum(s * cpus for s, cpus, _ in readings), rel=1e-5, abs=1e-5)
    peak = max((point.memory or 0 for point in whole.points()), default=0)
    assert peak == max((int(seconds) for seconds, *_ in readings), default=0)
