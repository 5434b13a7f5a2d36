"""Files in place of a task's streams; and signalling, warning and requeueing it."""

import os
import signal

import pytest

import runrig
from runrig_shared.home import read_login
from tests.support.cluster import GATE
from tests.support.waiting import is_running, lines_of, until

# It leaves a file once it listens, and prints that file's name when it is signalled.
LISTENS = 'trap "echo $0; exit" USR1; touch "$0"; while :; do sleep 0.02; done'


def test_streams_go_to_files_that_are_named_for_each_task(cluster):
    (cluster.cwd / "in").write_text("given\n")
    files = ("--stdin", "in", "--stdout", "logs/{job}-{index:03}.{{x}}", "--stderr", "errors")
    words = ("--array", "1-2", *files, "--append", "--", "sh", "-c", "cat; echo oh >&2")
    assert cluster.wait(job := cluster.submit(*words)) == "succeeded"
    assert lines_of(cluster.cwd / "logs" / f"{job}-002.{{x}}") == ["given"]
    assert lines_of(cluster.cwd / "errors") == ["oh", "oh"]
    assert not cluster.run("logs", job).stdout


def test_one_file_takes_both_streams_in_order_and_is_emptied_first(cluster):
    (cluster.cwd / "log").write_text("an earlier run, which said much more\n")
    script = "echo 1; echo 2 >&2; echo 3"
    cluster.run("run", "--stdout", "log", "--stderr", "./log", "--", "sh", "-c", script)
    assert lines_of(cluster.cwd / "log") == ["1", "2", "3"]


def test_a_file_that_cannot_be_opened_fails_the_task_by_name(cluster):
    cluster.wait(job := cluster.submit("--stdin", "missing", "--", "cat"))
    (task,) = cluster.tasks(job)
    assert task["outcome"] == "start-failed"
    assert "missing" in task["detail"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--stdout", "{task}"), "only {job}"),
        (("--array", "1-2", "--stdout", "{job}.out"), "emptied by each task"),
        (("--nodes", "2", "--stderr", "{index}.err"), "emptied by each rank"),
        (("--append",), "needs --stdout"),
        (("--warn", "USR1"), "such as USR1@5m"),
        (("--warn", "LOUD@1m"), "not a signal"),
        (("--warn", "USR1@2m", "--time", "1m"), "before the start"),
    ],
)
def test_bad_options_are_refused(cluster, words, cause):
    assert cause in cluster.refused("submit", *words, "--", "true")


def test_a_warning_comes_before_the_time_limit_and_follows_it_when_it_moves(cluster):
    job = cluster.submit("--time", "2h", "--warn", "USR1@1h", "--", "sh", "-c", LISTENS, "main")
    until((cluster.cwd / "main").exists)
    cluster.run("update", job, "--time", "1h0.1s")
    assert cluster.wait(job) == "succeeded"
    assert cluster.run("logs", job).out == "main\n"


@pytest.mark.parametrize(
    ("to", "heard"), [("main", {"main"}), ("steps", {"step"}), ("all", {"main", "child", "step"})]
)
def test_a_signal_reaches_only_its_audience(cluster, to, heard):
    listens = 'trap "touch $0.heard" USR1; touch $0; until [ -e end ]; do sleep 0.02; done'
    script = f"sh -c '{listens}' child & RUNRIG_STEP=0 sh -c '{listens}' step & {listens}; wait"
    job = cluster.submit("--", "sh", "-c", script, "main")
    until(lambda: all((cluster.cwd / name).exists() for name in ("main", "child", "step")))
    assert "1 running task" in cluster.run("signal", job, "usr1", "--to", to).err
    until(lambda: all((cluster.cwd / f"{name}.heard").exists() for name in heard))
    (cluster.cwd / "end").touch()
    cluster.wait(job)
    assert {path.stem for path in cluster.cwd.glob("*.heard")} == heard
    assert "sent SIGUSR1 to 1 task" in cluster.run("events", "--job", job).out


def test_a_requeued_task_starts_again_with_no_retry_and_the_others_go_on(cluster):
    script = f"echo $RUNRIG_TASK_INDEX >>starts; {GATE}"
    with runrig.Client(*read_login(cluster.home.owner_login)[:2]) as client:
        job = client.submit(["sh", "-c", script, "gate"], array="1-2", chdir=cluster.cwd)
        until(lambda: len(lines_of(cluster.cwd / "starts")) == 2)
        assert job.requeue_tasks(2) == 1
        until(lambda: len(lines_of(cluster.cwd / "starts")) == 3)
        (cluster.cwd / "gate").touch()
        assert job.wait().state == "succeeded"
        assert [task.attempts for task in job.tasks()] == [1, 2]
        assert job.id in [each.id for each in client.jobs(since="1h")]
        assert job.id not in [each.id for each in client.jobs(since=0)]
    assert "has ended" in cluster.refused("requeue", job.id)


def test_who_and_what_may_be_signalled(cluster, new_user):
    job = cluster.submit("--no-requeue", "--", "sleep", "600")
    cluster.wait_running(job)
    assert "--no-requeue" in cluster.refused("requeue", job)
    owner = cluster.job(job)["user"]
    assert f"belongs to {owner}" in cluster.refused("signal", job, "KILL", env=new_user()[1])
    assert cluster.call("POST", f"/jobs/{job}/signal", {"signal": 9}) == {"tasks": 1}
    cluster.wait(job)
    assert cluster.tasks(job)[0]["signal"] == "SIGKILL"


@pytest.mark.root
def test_a_file_is_opened_with_no_more_rights_than_its_task_has(cluster, new_user):
    (kept := cluster.commons / "roots").write_text("as it was")
    job = cluster.submit("--sandbox", "--stdout", kept, "--", "true", env=new_user()[1])
    cluster.wait(job)
    assert "Permission denied" in cluster.tasks(job)[0]["detail"]
    assert kept.read_text() == "as it was"


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_task_that_is_terminated_just_before_its_runner_runs_again(cluster, tmp_path, is_caught):
    script = "trap 'exit 0' TERM; " * is_caught
    script += "[ -e pids ] && exit; echo $$ $PPID > draft; mv draft pids; sleep 600 & wait"
    job = cluster.submit("--", "sh", "-c", script)
    task, runner = map(int, until(lambda: lines_of(tmp_path / "pids"))[0].split())
    if is_caught:
        os.kill(runner, signal.SIGCONT)  # Slurm begins so.
    os.kill(task, signal.SIGTERM)
    until(lambda: not is_running(task))
    os.kill(runner, signal.SIGTERM)
    assert cluster.wait(job) == "succeeded"
    assert cluster.tasks(job)[0]["attempts"] == 2
