"""Grids, and the tables of their results, from the command line, Python and HTTP."""

import csv
import io
import json
import math

import pytest

import runrig
from tests.e2e.interfaces.test_client import client  # noqa: F401
from tests.support import surface
from tests.support.cluster import GATE
from tests.support.net import web
from tests.support.transports import ON_EMBEDDED

pytestmark = ON_EMBEDDED


def test_every_interface_gives_the_same_rows(cluster, client):  # noqa: F811
    script = """seq 9; echo '{"lr": {lr}, "loss": {loss}, "=note": {"x": "=1+{index}"}}'; echo"""
    grid = ("--grid", "lr=0.1,1e-3", "--grid", "loss=NaN,-2,Infinity")
    job = client.job(cluster.submit(*grid, "--", "sh", "-c", script)).wait(check=True)
    rows = job.table(sort="-result.loss")
    assert [(row["index"], row["lr"], row["loss"]) for row in rows[:4]] == [
        (3, 0.1, "Infinity"),
        (6, 0.001, "Infinity"),
        (2, 0.1, "-2"),
        (5, 0.001, "-2"),
    ]
    assert (rows[0]["result.loss"], rows[2]["result.loss"]) == (math.inf, -2)
    assert math.isnan(rows[5]["result.loss"])

    printed = cluster.run("results", job.id, "--json", "--sort", "-result.loss").out
    strict = json.loads(printed, parse_constant=pytest.fail)
    sent = web.ask(cluster, f"/v1/jobs/{job.id}/table?sort=-result.loss").text
    assert strict == json.loads(sent, parse_constant=pytest.fail)["rows"]
    assert strict[2] == rows[2]
    assert strict[0] == rows[0] | {"result.loss": None}

    header, _, second, *_ = csv.reader(io.StringIO(cluster.run("results", job.id, "--csv").out))
    assert header == ["index", "lr", "loss", "state", "duration", "result.loss", "'=note.x"]
    assert second[-2:] == ["-2", "'=1+2"]


def test_each_kind_of_task_has_its_row(cluster, client, caplog):  # noqa: F811
    script = f"""case {{item}} in
        long) seq 30000; printf 'bar\\r{{"n": 1, "pad": "%9000s"}}\\r\\n' x;;
        text) echo '{{"n": 2}}'; echo done;;
        huge) printf '{{"n": "%1100000s"}}' x;;
        flaky) echo '{{"n": '$RUNRIG_JOB_ID'}}'; test -e gate;;
        slow) echo '{{"n": 5}}'; {GATE};;
    esac"""
    items = ["long", "text", "huge", "flaky", "slow", "later"]
    job = client.submit(["sh", "-c", script, "gate"], items=items, max_running=1)
    next(piece for piece in job.stream_logs(follow=True, task=5))
    assert [(row["item"], row["state"], row["n"]) for row in job.table()] == [
        ("long", "succeeded", 1),
        ("text", "succeeded", None),
        ("huge", "succeeded", None),
        ("flaky", "failed", job.id),
        ("slow", "running", None),
        ("later", "waiting", None),
    ]
    assert caplog.messages[-3:] == [
        "Task 2 has no JSON object on the last line of stdout.",
        "Task 3 has a last line of stdout that is over 1M.",
        "The table is not final, with 2 tasks to go.",
    ]
    (cluster.cwd / "gate").touch()
    again = job.wait().retry().wait(check=True)
    assert [row["n"] for row in again.table(task=[1, 4, 5])] == [1, again.id, 5]


def test_fields_can_come_from_an_output(client):  # noqa: F811
    script = """mkdir out; printf '{\\n "n": {n}\\n}' > out/{n}.json
        printf '{"n": 0}\\n{"step": {n}}\\n' > out/log; echo '{"printed": 1}'"""
    job = client.submit(["sh", "-c", script], grid={"n": [3, 4]}, output="out").wait(check=True)
    assert [row["step"] for row in job.table(from_="./out/log")] == [3, 4]
    assert list(job.table(from_="out/{n}.json")[0]) == ["index", "n", "state", "duration"]
    with pytest.raises(runrig.Refused, match="no output out/lag: did you mean out/log"):
        job.table(from_="out/lag")


def test_a_grid_over_http_has_all_its_items_and_only_its_owner_reads_the_table(cluster, new_user):
    body = {"command": ["echo", "{a}"], "grid": {"a": [*range(101)], "b": [*range(100)]}}
    job = cluster.call("POST", "/jobs", body | {"hold": True})["id"]
    rows = cluster.get(f"/jobs/{job}/table", sort="-score")["rows"]  # No task has a field yet.
    assert [(row["a"], row["b"]) for row in rows] == [divmod(n, 100) for n in range(10_100)]

    token = new_user()[1]["RUNRIG_TOKEN"]
    assert surface.send(cluster, token, "GET", f"/v1/jobs/{job}/table", None)[0] == 403
    with pytest.raises(runrig.BadInput, match="past the limit"):
        cluster.call("POST", "/jobs", body | {"grid": {name: [*range(100)] for name in "abcdef"}})
