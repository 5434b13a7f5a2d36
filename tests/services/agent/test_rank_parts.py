"""What a node does for ranks: their reports, their address, its links, and their options."""

import asyncio
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig.submit import preflight
from runrig_agent.hardware.measuring import measure
from runrig_agent.ipc import iteration_log
from runrig_agent.runner.mpi import iteration_reports
from runrig_agent.supervisor import iteration_sender
from runrig_agent.system.address import Route
from runrig_agent.system.threads import Background
from runrig_shared.events.census import MeasureOrdered
from runrig_shared.events.monitor import IterationsTaken
from runrig_shared.job.process import rank_variables
from tests.support.events import ALICE, make_grant, room
from tests.support.waiting import eventually

times = st.none() | st.floats(0, 1e8)


@given(st.integers(0, 10**15), times, times)
def test_a_report_reads_back(number, seconds, waited):
    line = f" {number} {'-' if seconds is None else seconds}\t{'' if waited is None else waited}\r"
    assert iteration_reports.parse(line.encode()) == (number, seconds, waited)


@pytest.mark.parametrize("line", ["-1", "1.5", "x", "1 nan", "1 -2", "1 inf", "1 2 3 4", "9" * 99])
def test_a_line_that_is_no_report_is_refused(line):
    with pytest.raises(ValueError, match=r"an iteration is|a time is|a report is"):
        iteration_reports.parse(line.encode())


async def test_reports_are_sent_until_taken_and_only_the_latest_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(iteration_log, "ROWS", 10)
    monkeypatch.setattr(iteration_sender, "FIRST_WAIT", 0.01)
    os.mkfifo(fifo := str(tmp_path / "fifo"))
    runner, sent = iteration_reports.Reports(fifo, str(tmp_path), 7, 2), []
    lines = b"".join(b"%d 0.5\n" % number for number in range(24))
    for part in (lines, b"oops\n24 0.", b"25 0.125\n"):
        os.write(runner.task_end, part)
        runner.pull(0)
    os.close(runner.task_end)
    runner.close()
    agent = iteration_sender.IterationSenders("n1", sent.append)
    agent.look(1, tmp_path, make_grant(job=3, identity=ALICE, room=room(1), rank=1), ended=True)
    (tmp_path / iteration_log.NAME).unlink()

    def take(count):
        agent.take(IterationsTaken(node="n1", job=3, task=7, attempt=2, count=count))

    await eventually(lambda: len(sent) > 1)
    assert (sent[-1].first, [each.number for each in sent[-1].iterations]) == (16, [16, 17, 18, 19])
    take(20)
    await eventually(lambda: sent[-1].first == 20)
    assert (sent[-1].rank, sent[-1].iterations[-1][:3]) == (1, (24, 0.25, 0.125))
    assert "'oops' was not read" in sent[-1].fault
    take(25)
    await eventually(lambda: len(asyncio.all_tasks()) == 1)


async def test_an_order_that_is_sent_again_runs_once_until_it_is_forgotten():
    background, runs = Background(), []

    async def run(name):
        runs.append(name)

    for _ in range(3):
        background.start(run("kept"), "kept", keep=60)
        background.start(run("forgotten"), "forgotten")
        background.start(run("while it runs"), "forgotten")
        await eventually(lambda: "forgotten" not in background.tasks)
    assert runs == ["kept", *["forgotten"] * 3]


def test_an_address_is_the_one_given_or_that_toward_the_gateway():
    assert Route("node7", "127.0.0.1", True).address() == "node7"
    assert Route("", "127.0.0.1", True).address() == "127.0.0.1"


async def test_a_node_measures_itself_and_a_link_but_not_with_a_wrong_ticket():
    told, background = [], Background()

    async def answer(ticket, what, **where):
        count = len(told)
        order = MeasureOrdered(node="n1", ticket=ticket, what=what, **where)
        background.start(measure(order, lambda: "127.0.0.1", told.append))
        return (await eventually(lambda: [e for e in told[count:] if e.ticket == ticket]))[0]

    assert (await answer("a", "speed")).flops > 0
    for listener, timer in (("b", "b"), ("c", "d")):
        where = (await answer(listener, "listen")).model_dump(include={"address", "port"})
        link = await answer(timer, "link", **where)
        assert (min(link.latency, link.outward, link.inward) > 0) == (listener == timer)


def test_a_job_that_a_rank_submits_is_not_taken_for_that_rank(monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "1234")
    assert preflight.environment(True, ())["MASTER_PORT"] == "1234"
    for name in rank_variables.NAMES:
        monkeypatch.setenv(name, "1")
    assert not rank_variables.NAMES & preflight.environment(True, ()).keys()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--nodes 0", "--nodes"),
        ("--nodes 1025", "1,024"),
        ("--first-rank-only", "needs --nodes"),
        ("--nodes 2 --worker", "cannot go with --worker"),
        ("--nodes 2 --untrusted", "--untrusted cannot go with --nodes"),
        ("--contract lv:n=1", "unknown model 'lv'"),
        ("--on-violation cancel", "needs --contract"),
        ("--contract 1s --on-violation migrate", "needs --checkpoint"),
        ("--contract 1s --migrate-gain 0.5", "needs --on-violation migrate"),
        ("--pty --retries 1", "cannot go with --retries"),
    ],
)
def test_options_that_cannot_work_are_refused_with_no_cluster(cli, options, cause):
    done = cli("run", *options.split(), "--", "true")
    assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr
