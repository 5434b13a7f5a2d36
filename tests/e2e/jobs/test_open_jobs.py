"""The command line's part in open jobs, drivers and workers."""

import json
import os
import pty
import signal
import subprocess

from tests.e2e.interfaces.test_client import ECHO
from tests.support.transports import ON_EMBEDDED

pytestmark = ON_EMBEDDED


def open_job(cluster, **fields):
    body = {"command": ["echo", "{index}", "{item}"], "open": True, **fields}
    return cluster.call("POST", "/jobs", body)["id"]


def items_of(cluster, job):
    return [task["item"] for task in cluster.tasks(job)]


def test_items_are_added_until_it_is_closed(cluster, tmp_path):
    (tmp_path / "items").write_text("a\n")
    job = cluster.submit("--open", "--each-line", "items", "--", "echo", "{index}", "{item}")
    waiting = cluster.start("wait", job)
    assert f"`runrig close {job}`".encode() in waiting.stderr.readline()
    assert "1/1+" in cluster.run("jobs", "--limit", 1).out
    assert cluster.run("add", job, "--", "b c", "-d").out == "2-3\n"
    assert not cluster.json("close", job)["open"]
    assert waiting.wait() == 0
    assert cluster.run("logs", job).out == "1 a\n2 b c\n3 -d\n"
    assert "has ended" in cluster.refused("add", job, "e")


def test_rows_may_have_their_columns_in_any_order(cluster, tmp_path):
    for name, text in {"head": "a,b\n", "rows": "b;a\n2;1\n", "other": "a,c\n1,2\n"}.items():
        (tmp_path / name).write_text(text)
    job = cluster.submit("--open", "--each-row", "head", "--hold", "--", "echo", "{a}")
    assert "columns a, b: these have a, c" in cluster.refused("add", job, "--each-row", "other")
    added = cluster.json("add", job, "--each-row", "rows", "--close")
    assert added == {"job": job, "count": 1, "indices": "1"}
    assert (items_of(cluster, job), cluster.job(job)["open"]) == ([{"a": "1", "b": "2"}], False)


def test_a_pipe_is_added_as_it_comes_and_held_back_by_the_backlog(cluster):
    job = open_job(cluster, backlog=2, hold=True)
    adding = cluster.start("add", job, "--each-line", "-", "--close", stdin=subprocess.PIPE)

    def write(data):
        adding.stdin.write(data)
        adding.stdin.flush()

    for index, line in enumerate((b"a\n", b"\nb\r\n"), 1):
        write(line)
        assert int(adding.stdout.readline()) == index
    write(b"c\n")
    assert b"backlog of 2 items" in adding.stderr.readline()
    assert items_of(cluster, job) == ["a", "b"]
    cluster.call("POST", "/jobs/release", {"jobs": [job]})
    assert int(adding.stdout.readline()) == 3
    out, err = adding.communicate(b"d\n\0\ne\n")
    assert (adding.returncode, out) == (2, b"4\n")
    assert err.decode().startswith(
        f"Job {job} took 4 items, as 1-4.\nrunrig: standard input, line 6 holds a NUL"
    )
    assert (items_of(cluster, job), cluster.job(job)["open"]) == (list("abcd"), True)


def test_run_shows_a_workers_results_while_its_pipe_is_still_open(cluster):
    words = ("--open", "--worker", "--each-line", "-", "--", "sh", "-c", ECHO)
    running = cluster.start("run", *words, stdin=subprocess.PIPE)
    job = int(running.stderr.readline().split()[1])
    for item in "ab":
        running.stdin.write(f"{item}\n".encode())
        running.stdin.flush()
        assert json.loads(running.stdout.readline()) == item
    shown = cluster.run("show", job).out
    assert "until it is closed" in shown
    assert "up to 1h to get ready" in shown
    running.send_signal(signal.SIGINT)
    assert running.wait() == 130
    assert cluster.wait(job) == "cancelled"


def test_run_shows_the_stderr_of_a_driver_that_fails(cluster):
    driver = "printf 'no %s\\n' database >&2; exit 3"
    assert "no database\n" in cluster.run("run", "--driver", driver, "--", "true", status=1).err
    assert cluster.run("logs", "last", "--driver").out == "no database\n"


def test_run_shows_the_stderr_of_a_worker_that_cannot_get_ready(cluster):
    words = ("--worker", "--array", "1-3", "--", "sh", "-c", "printf 'no %s\\n' model >&2; exit 1")
    assert "no model\n" in cluster.run("run", *words, status=1).err


def test_pickles_are_not_printed_on_a_terminal(cluster):
    job = open_job(cluster, command=["true"], worker=True, function=True, hold=True)
    ours, theirs = pty.openpty()
    try:
        printing = cluster.start("logs", job, stdout=theirs)
        assert b"pickles" in printing.communicate()[1]
    finally:
        os.close(ours)
        os.close(theirs)
    assert printing.returncode == 2
