"""Sweeps, their controls, and retry."""

import hashlib
import json
import os
import pty
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.cluster import GATE
from tests.support.transports import ON_EMBEDDED, ON_RABBITMQ
from tests.support.waiting import lines_of, until

UNLUCKY = """
import signal
from runrig.cli import main
from runrig.cli.output import job_stream

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
job_stream.write = lambda page, apart: bool(Garbage())
main()
"""


def test_an_array_with_a_step_gives_its_output_in_index_order(cluster):
    script = "sleep 0.0$((9 - {index} % 10)); echo {index} $RUNRIG_TASK_INDEX {other}"
    done = cluster.run("run", "--array", "0-20:3,100", "--", "sh", "-c", script)
    assert done.out == "".join(f"{n} {n} {{other}}\n" for n in (*range(0, 21, 3), 100))
    assert cluster.run("logs", "last").out == done.out
    assert cluster.run("logs", "last", "--task", 6).out == "6 6 {other}\n"
    assert "no task 7" in cluster.refused("logs", "last", "--task", 7)


def test_items_are_never_interpreted(cluster, tmp_path):
    items = ["$(touch pwned)", "; rm -rf x", "two  words ", "{index}", "*", "-n", "naïve"]
    stdin = "\r\n\r\n".join(items).encode("utf-8-sig")
    done = cluster.run("run", "--each-line", "-", "--", "printf", r"%s\n", "{item}", stdin=stdin)
    assert done.out.splitlines() == items
    assert not os.listdir(tmp_path)
    assert [(t["index"], t["item"]) for t in cluster.json("tasks", "last")] == list(
        enumerate(items, 1)
    )


@pytest.mark.parametrize(
    ("options", "end", "names"),
    [
        (["--each-line", "-"], b"\n", [b"plain", b"r\xe9sum\xe9"]),
        (["-0"], b"\0", [b"r\xe9sum\xe9", b"two\nlines", b"Icon\r", b" ", b"\xef\xbb\xbfx\x1a"]),
        (["-0", "--open", "--close-after", "1s"], b"\0", [b"\xff\n", b"b"]),
        (["-0", "--input", "{item}"], b"\0", [b"\xff\n", b"b"]),
    ],
)
@ON_RABBITMQ
def test_any_file_name_can_be_an_item(cluster, tmp_path, options, end, names):
    for name in names:
        (tmp_path / os.fsdecode(name)).write_bytes(name)
    done = cluster.run("run", *options, "--", "cat", "{item}", stdin=end.join(names) + end)
    assert done.stdout == b"".join(names)
    assert len(cluster.run("tasks", "last").out.splitlines()) == 1 + len(names)


def test_rows_fill_their_columns(cluster, tmp_path):
    (tmp_path / "runs.csv").write_bytes(
        b'\xef\xbb\xbfMy runs;\r\nrate;the name\r\n0,5;"a;b"\r\n\r\n2;c\r\n'
    )
    script = 'echo "$0 $RUNRIG_ITEM"'
    done = cluster.run(
        "run", "--each-row", "runs.csv", "--", "sh", "-c", script, "{rate}/{the name}"
    )
    words, items = zip(*(line.split(" ", 1) for line in done.out.splitlines()), strict=True)
    assert words == ("0,5/a;b", "2/c")
    rows = [{"rate": "0,5", "the name": "a;b"}, {"rate": "2", "the name": "c"}]
    assert (
        list(map(json.loads, items)) == rows == [t["item"] for t in cluster.json("tasks", "last")]
    )


@ON_RABBITMQ
def test_a_file_too_big_for_one_request_keeps_every_item(cluster, tmp_path):
    items = [f"{n:04}" + "é" * 700 for n in range(2500)]
    (tmp_path / "items").write_text("\n".join(items))
    assert (
        cluster.run("run", "--each-line", "items", "--", "echo", "{item}").out.splitlines() == items
    )


@ON_RABBITMQ
def test_the_standard_library_hashes_as_sha256sum_says(cluster, tmp_path):
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted(
        p for p in library.rglob("*.py") if "site-packages" not in p.parts and p.is_file()
    )
    (tmp_path / "files").write_text("".join(f"{path}\n" for path in files))
    done = cluster.run("run", "--each-line", "files", "--", "sha256sum", "{item}")
    assert done.stdout == subprocess.run(["sha256sum", *files], capture_output=True).stdout
    assert done.out.startswith(hashlib.sha256(files[0].read_bytes()).hexdigest())
    assert {task["node"] for task in cluster.json("tasks", "last")} == set(cluster.nodes())


def test_max_running_is_never_passed(cluster, tmp_path):
    script = "echo + >> log; sleep 0.05; echo - >> log"
    cluster.run("run", "--array", "1-24", "--max-running", 2, "--", "sh", "-c", script)
    steps = [1 if line == "+" else -1 for line in lines_of(tmp_path / "log")]
    assert max(sum(steps[:end]) for end in range(len(steps))) == 2


def test_max_failures_stops_the_rest(cluster):
    job = cluster.submit(
        "--array", "1-5000", "--max-failures", 3, "--", "test", "{index}", "-le", 20
    )
    assert cluster.wait(job) == "failed"
    counts = cluster.job(job)["tasks"]
    assert 3 <= counts["failed"] <= 12
    assert counts["cancelled"] == 5000 - counts["failed"] - counts["succeeded"] > 4900
    assert cluster.reasons(job) == ["max-failures", "exit"]


@ON_EMBEDDED
def test_a_sweep_whose_first_hundred_tasks_fail_is_held(cluster, tmp_path):
    done = cluster.run("run", "--array", "1-1000", "--", "test", "-e", "mended", status=1)
    assert "first 100 tasks all failed" in done.err
    assert "exited with status 1" in done.err
    cluster.run("wait", "last", status=1)
    shown = cluster.json("show", "last")
    assert shown["state"] == "held"
    assert 100 <= shown["tasks"]["failed"] <= 104
    (tmp_path / "mended").touch()
    cluster.run("release", "last")
    cluster.wait(shown["id"])
    assert cluster.job(shown["id"])["tasks"]["succeeded"] == 1000 - shown["tasks"]["failed"]


@ON_EMBEDDED
def test_a_sweep_of_one_behaves_as_any_sweep(cluster):
    script = "echo $RUNRIG_ATTEMPT; sleep 0.4; exit 7"
    assert (
        cluster.run("run", "--array", 5, "--retries", 1, "--", "sh", "-c", script, status=1).out
        == "2\n"
    )


def test_one_success_keeps_a_failing_sweep_going(cluster):
    cluster.run("run", "--array", "1-300", "--", "test", "{index}", "=", "1", status=1)
    assert cluster.json("show", "last")["tasks"]["failed"] == 299


def test_hold_lets_running_tasks_finish_and_starts_no_more(cluster, tmp_path):
    job = cluster.submit("--array", "1-10", "--", "sh", "-c", GATE, tmp_path / "go")
    cluster.wait_running(job, 4)
    cluster.run("hold", job)
    (tmp_path / "go").touch()
    cluster.wait_running(job, 0)
    cluster.run("run", "--", "true")
    assert [task["state"] for task in cluster.tasks(job)] == ["succeeded"] * 4 + ["held"] * 6
    cluster.run("release", job)
    assert cluster.wait(job) == "succeeded"


def test_part_of_a_sweep_is_cancelled(cluster, tmp_path):
    job = cluster.submit("--array", "1-10", "--", "sh", "-c", GATE, tmp_path / "go")
    cluster.wait_running(job, 4)
    cluster.run("cancel", job, "--task", "2,6-10:2")
    until(lambda: cluster.job(job)["tasks"]["cancelled"] == 4)
    (tmp_path / "go").touch()
    assert cluster.wait(job) == "cancelled"
    assert [t["index"] for t in cluster.tasks(job) if t["outcome"] == "cancelled"] == [2, 6, 8, 10]
    assert cluster.job(job)["tasks"]["succeeded"] == 6


def test_short_tasks_do_not_wait_behind_one_that_hangs(cluster, tmp_path):
    script = f"if [ {{index}} = 150 ]; then {GATE}; fi"
    job = cluster.submit("--array", "1-400", "--", "sh", "-c", script, tmp_path / "go")
    until(lambda: cluster.job(job)["tasks"]["succeeded"] == 399)
    (tmp_path / "go").touch()
    assert cluster.wait(job) == "succeeded"
    assert {task["attempts"] for task in cluster.tasks(job)} == {1}


@ON_RABBITMQ
def test_ten_million_tasks_are_accepted_and_cancelled(cluster):
    job = cluster.submit("--array", "1-10000000", "--", "true")
    until(lambda: cluster.job(job)["tasks"]["succeeded"] > 100)
    cluster.run("cancel", job)
    counts = cluster.job(job)["tasks"]
    assert counts["succeeded"] + counts["cancelled"] == counts["total"] == 10_000_000
    assert cluster.run("logs", job).out == ""


def test_ctrl_c_cancels_and_retry_gets_every_tasks_output(cluster, tmp_path):
    script = f"if [ {{index}} -gt 20 ]; then {GATE}; fi; echo {{index}} | tee -a ran"
    running = cluster.start("run", "--array", "1-40", "--", "sh", "-c", script, tmp_path / "go")
    assert [running.stdout.readline() for _ in range(20)][-1] == b"20\n"
    running.send_signal(signal.SIGINT)
    advice = running.communicate()[1].decode().splitlines()[-1].split()
    assert running.returncode == 130
    assert advice[:2] == ["runrig", "retry"]
    assert cluster.job(advice[2])["state"] == "cancelled"

    (tmp_path / "go").touch()
    job = int(cluster.run(*advice[1:]).out)
    cluster.run("wait", job)
    everything = [str(n) for n in range(1, 41)]
    assert cluster.run("logs", job).out.split() == everything
    assert sorted(lines_of(tmp_path / "ran"), key=int) == everything
    assert [task["state"] for task in cluster.tasks(job)] == ["succeeded"] * 40


def test_ctrl_c_that_lands_in_a_finalizer_still_cancels(cluster, tmp_path):
    program = tmp_path / "unlucky.py"
    program.write_text(UNLUCKY)
    words = ("run", "--", "sh", "-c", f"echo here; {GATE}", tmp_path / "go")
    done = subprocess.run(
        [sys.executable, program, *words], env=cluster.env, capture_output=True, timeout=60
    )
    assert done.returncode == 130
    assert cluster.job(int(done.stderr.split()[-1]))["state"] == "cancelled"


@ON_EMBEDDED
def test_ctrl_c_on_wait_and_logs_only_detaches(cluster, tmp_path):
    job = cluster.submit("--", "sh", "-c", f"echo here; {GATE}", tmp_path / "go")
    following = cluster.start("logs", job, "--follow")
    assert following.stdout.readline() == b"here\n"
    held = cluster.submit("--hold", "--", "true")
    waiting = cluster.start("wait", held)
    assert b"is held" in waiting.stderr.readline()
    for process in (following, waiting):
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert (cluster.job(job)["state"], cluster.job(held)["state"]) == ("running", "held")


@ON_EMBEDDED
def test_retry_by_outcome_with_new_needs_and_again(cluster, tmp_path):
    (tmp_path / "items").write_text("fine\nslow\nbad\n")
    script = "test -e mended || case {item} in slow) sleep 60;; bad) exit 1;; esac; echo {item}"
    cluster.run("run", "--each-line", "items", "--time", "2s", "--", "sh", "-c", script, status=1)
    assert [task["outcome"] for task in cluster.json("tasks", "last")] == ["ok", "timeout", "exit"]
    (tmp_path / "mended").touch()
    done = cluster.run("retry", "last", "--only", "timeout", "--time", "1m", "--wait", status=1)
    assert done.out == "fine\nslow\n"
    assert cluster.run("retry", "last", "--wait").out == "fine\nslow\nbad\n"
    assert "nothing to retry" in cluster.refused("retry", "last")


@ON_EMBEDDED
def test_a_terminal_gets_a_bar_with_rate_and_time_left(cluster, tmp_path):
    script = f"if [ {{index}} -gt 30 ]; then {GATE}; fi; sleep 0.2"
    screen, terminal = pty.openpty()
    cluster.env["TERM"] = "xterm"
    words = ("run", "--array", "1-40", "--", "sh", "-c", script, tmp_path / "go")
    running = cluster.start(*words, stderr=terminal)
    drawn = b""
    while b"/s " not in drawn or b" left" not in drawn or b"30/40" not in drawn:
        drawn += os.read(screen, 4096)
    (tmp_path / "go").touch()
    assert running.communicate()[0] == b""
    os.close(screen)
    os.close(terminal)
