"""Single commands, from submission to their exit status."""

import csv
import io
import json
import os
import subprocess
import sys

import pytest

from tests.support.cluster import GATE
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import lines_of, until


def test_run_gives_the_tasks_streams_and_status(cluster):
    done = cluster.run("run", "--", "sh", "-c", "echo out; echo err >&2; exit 7", status=7)
    assert (done.out, done.err) == ("out\n", "err\n")


def test_run_gives_a_shells_status_for_a_signal(cluster):
    done = cluster.run("run", "--", "sh", "-c", "kill -USR1 $$", status=138)
    assert "SIGUSR1" in done.err
    (task,) = cluster.json("tasks", "last")
    assert (task["outcome"], task["signal"], task["exit_code"]) == ("signal", "SIGUSR1", None)


def test_arguments_arrive_exactly_as_given(cluster):
    words = [b"a b", b"$HOME", b"*", b"", b"{index}", b"'\"", b"--help", b"line\nbreak", b"caf\xe9"]
    done = cluster.run("run", "--", "printf", r"%s\0", *words)
    assert done.stdout.split(b"\0")[:-1] == words


def test_a_job_is_listed_and_shown(cluster):
    submitted = cluster.run("submit", "--name", "first", "--", "true")
    job = int(submitted.out)
    assert (submitted.out, submitted.err) == (f"{job}\n", "")
    cluster.run("wait", job)
    shown = cluster.json("show", "last")
    assert (shown["id"], shown["name"], shown["state"]) == (job, "first", "succeeded")
    counts = {"total": 1, "waiting": 0, "running": 0, "succeeded": 1, "failed": 0, "cancelled": 0}
    assert shown["tasks"] == counts
    assert cluster.json("jobs")[-1].items() <= shown.items()
    assert cluster.run("jobs").out.splitlines()[-1].split()[:2] == [str(job), "first"]
    assert "succeeded" in cluster.run("show", job).out
    (task,) = cluster.json("tasks", job)
    assert task["node"] in cluster.nodes()
    assert (task["state"], task["outcome"], task["exit_code"]) == ("succeeded", "ok", 0)
    assert task["attempts"] == 1


def test_cpu_time_and_peak_memory_are_reported(cluster):
    burn = "import time\nkept = b'x' * (200 << 20)\nwhile time.process_time() < 0.5: pass"
    cluster.run("run", "--", "sh", "-c", '"$0" -c "$1"; true', sys.executable, burn)
    (task,) = cluster.json("tasks", "last")
    assert task["cpu_time"] >= 0.45
    assert 200 << 20 < task["peak_memory"] < 300 << 20


def test_a_small_tasks_peak_memory_is_not_its_runners(cluster):
    cluster.run("run", "--array", "0-9", "--", "sleep", "0.0{index}")
    assert max(task["peak_memory"] or 0 for task in cluster.json("tasks", "last")) < 4 << 20


def test_wait_has_a_status_for_each_ending(cluster, tmp_path):
    job = cluster.submit("--", "sh", "-c", GATE + "; exit 3", tmp_path / "go")
    cluster.run("wait", job, "--timeout", "0.2s", status=124)
    (tmp_path / "go").touch()
    assert "status 3" in cluster.run("wait", job, status=1).err


def test_a_task_runs_in_the_submitters_folder_or_where_told(cluster, tmp_path):
    (tmp_path / "sub").mkdir()
    assert cluster.run("run", "--", "pwd").out == f"{tmp_path}\n"
    assert cluster.run("run", "--chdir", "sub", "--", "pwd").out == f"{tmp_path}/sub\n"


def test_a_sandbox_is_fresh_for_each_task_and_then_gone(cluster, tmp_path):
    script = "ls -A; pwd; mkdir locked; touch locked/file; chmod 0 locked"
    slots = cluster.run("run", "--sandbox", "--array", "1-6", "--", "sh", "-c", script).out.split()
    assert len(set(slots)) == 6
    assert not any(os.path.exists(slot) for slot in slots)
    assert not os.listdir(tmp_path)


def test_a_folder_that_no_node_has_is_never_replaced_by_another(cluster, tmp_path):
    job = cluster.submit("--chdir", tmp_path / "absent", "--", "pwd")
    until(lambda: cluster.reasons(job)[0] == "folder")
    assert str(tmp_path / "absent") in cluster.json("why", job)["summary"]
    assert [(task["state"], task["attempts"]) for task in cluster.tasks(job)] == [("waiting", 0)]
    running = cluster.start("run", "--chdir", tmp_path / "absent", "--", "pwd")
    assert b"No node can take it" in [running.stderr.readline() for _ in range(2)][-1]
    assert cluster.job(job)["started"] is None


def test_a_task_has_its_submitters_umask_and_a_closed_stdout_is_no_fault(cluster, tmp_path):
    script = 'umask 027; "$0" run -- sh -c "touch made; echo text" >&-'
    subprocess.run(["sh", "-c", script, cluster.program], env=cluster.env, cwd=tmp_path, check=True)
    assert (tmp_path / "made").stat().st_mode & 0o777 == 0o640


def test_hold_and_release(cluster):
    job = cluster.submit("--hold", "--", "true")
    assert cluster.run("run", "--", "true")
    assert (cluster.job(job)["state"], cluster.reasons(job)) == ("held", ["held"])
    cluster.run("release", job)
    assert cluster.wait(job) == "succeeded"


@ON_EMBEDDED
def test_retries_back_off_and_are_counted(cluster, tmp_path):
    script = 'date +%s.%N >> starts; echo "attempt $RUNRIG_ATTEMPT"; [ $RUNRIG_ATTEMPT = 3 ]'
    job = cluster.submit("--retries", 5, "--", "sh", "-c", script)
    until(lambda: "back-off" in cluster.reasons(job))
    assert cluster.wait(job) == "succeeded"
    first, second, third = map(float, lines_of(tmp_path / "starts"))
    assert second - first >= 1
    assert third - second >= 2
    assert cluster.tasks(job)[0]["attempts"] == 3
    assert cluster.run("logs", job).out == "attempt 3\n"
    assert cluster.run("logs", job, "--attempt", 1).out == "attempt 1\n"
    assert "no attempt 4" in cluster.refused("logs", job, "--attempt", 4)


def test_the_same_key_returns_the_same_job(cluster, tmp_path):
    words = ("submit", "--key", str(tmp_path), "--", "sh", "-c", "echo ran >> runs")
    racers = [cluster.start(*words) for _ in range(4)]
    (job,) = {int(racer.communicate()[0]) for racer in racers}
    assert cluster.wait(job) == "succeeded"
    again = cluster.run(*words)
    assert int(again.out) == job
    assert "nothing new" in again.err
    assert lines_of(tmp_path / "runs") == ["ran"]


def test_keys_are_each_users_own(cluster, new_user):
    words = ("--key", "same", "--sandbox", "--", "true")
    assert cluster.submit(*words, env=new_user()[1]) != cluster.submit(*words, env=new_user()[1])


@ON_EMBEDDED
def test_many_jobs_are_cancelled_in_one_call(cluster):
    body = {"command": ["true"], "hold": True}
    jobs = [cluster.call("POST", "/jobs", body)["id"] for _ in range(200)]
    cluster.run("cancel", f"{jobs[0]}-{jobs[97]},{jobs[98]}", jobs[99])
    assert len(cluster.json("jobs", "--state", "held")) == 100
    cluster.run("cancel", "all")
    assert [job["state"] for job in cluster.json("jobs", "--limit", 200)] == ["cancelled"] * 200


def test_a_final_state_never_changes(cluster):
    cluster.run("run", "--", "true")
    for action in ("cancel", "hold", "release"):
        assert "already ended" in cluster.run(action, "last").err
    assert cluster.json("show", "last")["state"] == "succeeded"


def test_users_text_stays_text_in_tables_and_csv(cluster, tmp_path):
    items = ["=cmd|' /C calc'!A0", "\x1b[2Jwipe", "-5"]
    (tmp_path / "items").write_text("\n".join(items))
    cluster.run("run", "--each-line", "items", "--", "true")
    assert "\x1b" not in cluster.run("tasks", "last").out
    rows = list(csv.DictReader(io.StringIO(cluster.run("tasks", "last", "--csv").out)))
    assert [row["item"] for row in rows] == [f"'{items[0]}", *items[1:]]
    assert [task["item"] for task in cluster.json("tasks", "last")] == items


class TestEnvironment:
    def environment(self, cluster, *options, env=None):
        script = "import json, os; print(json.dumps(dict(os.environ)))"
        return json.loads(
            cluster.run("run", *options, "--", sys.executable, "-c", script, env=env).out
        )

    def test_in_the_submitters_folder_it_is_the_submitters(self, cluster):
        seen = self.environment(cluster, "--cpus", 2, "--env", "ADDED=a=b", env={"MINE": "1"})
        assert (seen["MINE"], seen["ADDED"]) == ("1", "a=b")
        assert seen["RUNRIG_JOB_ID"] == str(cluster.json("show", "last")["id"])
        assert seen["RUNRIG_NODE"] in cluster.nodes()
        assert (seen["RUNRIG_CPUS"], seen["OMP_NUM_THREADS"], seen["RUNRIG_ATTEMPT"]) == (
            "2",
            "2",
            "1",
        )

    @pytest.mark.parametrize("option", [("--sandbox",), ("--inherit-env", "none")])
    def test_otherwise_it_is_plain_and_has_nothing_of_the_agents(self, cluster, option):
        seen = self.environment(
            cluster, *option, "--env", "PASSED", env={"MINE": "1", "PASSED": "2"}
        )
        plain = {"PATH", "HOME", "USER", "LOGNAME", "LANG", "PWD", "OMP_NUM_THREADS", "PASSED"}
        plain |= {"CUDA_VISIBLE_DEVICES"}
        assert {name for name in seen if not name.startswith("RUNRIG_")} == plain
        assert not {"RUNRIG_HOME", "RUNRIG_TOKEN", "RUNRIG_JOIN"} & set(seen)

    def test_a_task_has_no_descriptor_or_ignored_signal_of_the_agents(self, cluster):
        script = "ls /proc/$$/fd; grep -E 'SigIgn|SigBlk' /proc/self/status"
        *descriptors, _, blocked, _, ignored = cluster.run(
            "run", "--", "sh", "-c", script
        ).out.split()
        assert descriptors == ["0", "1", "2"]
        assert int(blocked, 16) == int(ignored, 16) & 0x7FFFFFFF == 0  # glibc keeps 32 and 33

    def test_the_jobs_identity_wins_and_a_thread_count_is_kept(self, cluster):
        seen = self.environment(cluster, "--env", "RUNRIG_JOB_ID=x", env={"OMP_NUM_THREADS": "9"})
        assert seen["RUNRIG_JOB_ID"].isdigit()
        assert seen["OMP_NUM_THREADS"] == "9"

    def test_the_submitters_token_does_not_reach_the_task(self, cluster):
        token = json.loads(cluster.home.owner_login.read_text())["token"]
        assert token not in str(self.environment(cluster, env={"RUNRIG_TOKEN": token}))

    def test_a_job_submitted_by_a_task_inherits_none_of_its_identity(self, cluster):
        report = "echo $RUNRIG_TASK_INDEX $RUNRIG_ITEM $OMP_NUM_THREADS"
        inner = (cluster.program, "run", "--cpus", 2, "--", "sh", "-c", report)
        assert cluster.run("run", "--array", "42", "--", *inner).out == "1 1 2\n"
