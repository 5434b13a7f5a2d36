"""From the command line's options about untrusted nodes to a job's spec, and back to the user."""

import json
import os
import shlex

import pytest

from runrig import Client
from runrig_shared.answers.nodes import Credit, Standing
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import BadInput
from runrig_shared.events.apps import AppVersion
from runrig_shared.events.census import CreditShown, NodesListed
from runrig_shared.events.feeder import AppRecord, AppsListed
from runrig_shared.events.gateway import (
    ListApps,
    ListNodes,
    ListTasks,
    ShowCredit,
    ShowJob,
    SubmitJob,
)
from runrig_shared.events.orchestrator import JobsAccepted
from runrig_shared.events.untrusted import FleetSpeeds, Volunteer
from runrig_shared.events.use import ShowUse, Use, UseShown
from runrig_shared.events.values import NodeInfo
from runrig_shared.events.views import JobShown, TasksListed, TaskView
from runrig_shared.files import manifest
from runrig_shared.job.options import Replication
from runrig_shared.job.spec import JobSpec
from tests.services.gateway.test_files import JOB_7
from tests.support.events import room
from tests.support.untrusted_gateway import in_a_thread, untrusted_rig


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture
async def rig(harness, tmp_path, cli, monkeypatch):
    def apps(asked):
        version = AppVersion(app="fold", number=1, platform="any", files="0" * 64, main="m")
        record = AppRecord(version=version, state="current", added=0, added_by="admin")
        return AppsListed(ask=asked.ask, records=(record,) * (asked.app in (None, "fold")))

    def accept(asked):
        made.spec = asked.spec
        return JobsAccepted(ask=asked.ask, jobs=(JOB_7,), created=True)

    async with untrusted_rig(harness, tmp_path) as made:
        made.answers |= {ListApps: apps, SubmitJob: accept}
        made.cli = lambda line: cli(*shlex.split(line))
        monkeypatch.setenv("RUNRIG_URL", made.url)
        monkeypatch.setenv("RUNRIG_TOKEN", "token")
        # A command leaves its connection for the end of its process to close.
        monkeypatch.setattr(
            "runrig.api.transport.Connection", lambda login, _: made.connection(login.token)
        )
        yield made


def spec_of(rig, line):
    done = rig.cli(f"submit {line}")
    assert done.exit_code == 0, done.output
    return rig.spec


@in_a_thread
def test_only_what_was_given_reaches_the_orchestrator(rig):
    spec = spec_of(rig, "--untrusted --env A=1 -- true")
    assert (spec.policy.untrusted, spec.replication) == (True, Replication())
    assert (spec.execution.folder, spec.execution.env, spec.execution.inherits_env) == (
        None,
        {"A": "1"},
        False,
    )
    spec = spec_of(rig, "--app fold --inherit-env all")
    assert (spec.policy.untrusted, spec.execution.inherits_env) == (False, True)

    counts = {"quorum": 2, "target": 3, "max_errors": 4, "max_total": 9, "max_successes": 5}
    rest = {"tolerance": 1e-6, "abs_tolerance": 0.5, "homogeneous": "fine"}
    flags = " ".join(f"--{k.replace('_', '-')} {v}" for k, v in (counts | rest).items())
    spec = spec_of(rig, f"--app fold {flags} --no-adaptive --deadline 2h")
    assert spec.policy.untrusted
    assert spec.replication == Replication(**counts, **rest, adaptive=False, deadline=7200)
    with Client() as client:
        client.submit(app="fold", **counts, **rest, adaptive=False, deadline=7200)
    assert rig.spec == spec
    assert spec_of(rig, "--app fold --validator fold").replication.validator == "fold"
    assert "there is no app folt" in rig.cli("submit --app fold --validator folt").stderr


@in_a_thread
def test_a_job_for_each_node_is_open_and_one_for_any_names_somebody(rig):
    for target in ("all", "all:user:ann", "all:team:later"):
        spec = spec_of(rig, f"--assign {target} -- echo {{item}}")
        assert (str(spec.policy.assign), spec.tasks.open, spec.tasks.sweep, spec.tasks.indices) == (
            target,
            True,
            True,
            (),
        )
    owner = rig.join(rig.invite(public=True))["owner"]
    for target in ("node:pc", f"user:{owner}", "user:admin"):
        spec = spec_of(rig, f"--assign {target} --untrusted --array 1-2 -- true")
        assert (str(spec.policy.assign), spec.tasks.open) == (target, False)
    assert "there is no node pcs" in rig.cli("submit --assign node:pcs -- true").stderr


@in_a_thread
def test_the_command_line_and_the_gateway_refuse_the_same(rig):
    untrusted, each = {"untrusted": True}, {"assign": "all"}
    for words, body, cause in (
        ("--quorum 2", {"quorum": 2}, "add --untrusted"),
        ("--no-adaptive", {"adaptive": False}, "add --untrusted"),
        ("--app fold --quorum 2 --worker", {"app": "fold", "quorum": 2, "worker": True}, "worker"),
        ("--untrusted --checkpoint c", untrusted | {"checkpoint": "c"}, "with --checkpoint"),
        ("--untrusted --keep-slot", untrusted | {"keep_slot": True}, "with --keep-slot"),
        ("--untrusted --no-requeue", untrusted | {"requeue": False}, "with --no-requeue"),
        ("--untrusted --memory-growth 2", untrusted | {"memory_growth": 2}, "--memory-growth"),
        ("--untrusted --inherit-env all", untrusted | {"inherits_env": True}, "environment"),
        ("--untrusted --chdir /", untrusted | {"folder": "/"}, "with --chdir"),
        ("--untrusted --reserved", untrusted | {"reserved": True}, "with --reserved"),
        ("--untrusted --deadline 0s", untrusted | {"deadline": 0}, "1s"),
        ("--untrusted --quorum 101", untrusted | {"quorum": 101}, "100"),
        ("--assign all --array 1-2", each | {"array": "1-2"}, "with --array"),
        ("--assign all --driver ls", each | {"driver": "ls"}, "with --driver"),
        ("--assign all --untrusted --quorum 2", each | untrusted | {"quorum": 2}, "with --quorum"),
        ("--assign all:node:pc", {"assign": "all:node:pc"}, "is not a target"),
        ("--assign user:", {"assign": "user:"}, "is not a target"),
    ):
        done = rig.cli(f"submit {words} --dry-run -- true")
        assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr
        with pytest.raises(BadInput, match=cause):
            rig.call("POST", "/jobs", {"command": ["true"], **body})


@in_a_thread
def test_doubts_are_told_and_fetch_writes_only_what_was_asked_for(rig, tmp_path):
    rules = Replication(quorum=2, adaptive=True, deadline=3600)
    asked_for = {"outputs": ("out/**/*.csv", "plots"), "untrusted": True, "replication": rules}
    spec = JobSpec.build(command=("true",), **asked_for)
    rig.answers[ShowJob] = lambda asked: JobShown(
        ask=asked.ask, job=JOB_7, spec=spec, suspect=1, refuted=2, rechecked_by=(9,)
    )
    rig.answers[ShowUse] = lambda asked: UseShown(
        ask=asked.ask, job=JOB_7, spec=spec, use=Use(), longest=0, peak_memory=0, step=1, points=()
    )
    locked = manifest.Entry(b"", "file", 0o007, 1, manifest.digest_of(b"x"))
    wanted = {"out/a.csv": b"x", "out/b/c.csv": locked, "plots/.d": b"x"}
    stray = dict.fromkeys((".bashrc", "out/.git/a.csv", "out/a.py", "plotsx"), b"x")
    outputs = rig.tree(wanted | stray)
    view = TaskView(1, "succeeded", outcome="ok", outputs=outputs, validity="suspect", shown=1)
    rig.answers[ListTasks] = lambda asked: TasksListed(
        ask=asked.ask, job=JOB_7, columns=(), tasks=(view,), next=None, untouched_from=2
    )
    for command in ("show 7", "logs 7", "fetch 7 --to got"):
        told = rig.cli(command).stderr
        assert "has 1 suspect result" in told
        assert "has 2 results that a recheck found wrong" in told
    assert "Left out 4 paths" in told
    files = [path for path in (tmp_path / "got").rglob("*") if path.is_file()]
    assert {os.path.relpath(path, "got") for path in files} == wanted.keys()
    assert (tmp_path / "got/out/b/c.csv").stat().st_mode & 0o777 == 0o605
    assert "quorum 2, adaptive, deadline 1h\nrechecked by  9\n" in rig.cli("show 7").stdout
    assert "ok (suspect)" in rig.cli("tasks 7").stdout
    assert rig.cli("tasks 7 --csv").stdout.endswith(",suspect,False,,\n")


@in_a_thread
def test_standings_credit_and_the_fleet_are_shown_and_a_nodes_text_stays_text(rig):
    volunteer = Volunteer()
    about = {"owner": "pc~1", "labels": {"k": "\x1b[2J"}, "volunteer": volunteer}
    nodes = (
        NodeInfo(id="u1", name="pc", capacity=room(1), **about),
        NodeInfo(id="1", name="own", capacity=room(1), owner="admin"),
    )
    standing = Standing(
        **dict.fromkeys(("recent_credit", "valid", "unchecked", "invalid", "errors", "missed"), 0),
        approved=False,
        credit=1234.5,
        streaks={"v": 12},
        longest_streak=12,
        offences={"flood": 3},
        quota=40,
        reliable=["v"],
    )
    fleet = FleetSpeeds(nodes=2, mean=3e9, percentiles=((95, 4e9),), cap=4.4e9)
    rig.answers[ListNodes] = lambda asked: NodesListed(
        ask=asked.ask, nodes=nodes, standings={"u1": standing}, fleet=fleet
    )
    rig.answers[ShowCredit] = lambda asked: CreditShown(
        ask=asked.ask, by=asked.by, rows=(Credit(f"{asked.by} {asked.name}", 2000, 1.5),)
    )

    def rows(command):
        return [" ".join(line.split()) for line in rig.cli(command).stdout.splitlines()[1:]]

    assert rows("nodes")[0].endswith(r"untrusted, pc~1's; k=\x1b[2J")
    assert rows("nodes --untrusted") == [
        "pc up pc~1 - 40 1,234.50 12 0 0 0 0 0 waiting for approval; flood: 3"
    ]
    assert rows("nodes --fleet")[2:] == ["percentile 95 4.00", "cap on claims 4.40"]
    assert rows("credit --by team blue") == ["team blue 2,000.00 1.50"]
    assert json.loads(rig.cli("credit --json").stdout)[0]["total"] == 2000
    ident = json.loads(rig.cli("node invite --public --approve --json").stdout)["id"]
    assert rows("node invites") == [f"{ident} public 10000 never (each its own) - needs approval"]
    with Client() as client:
        theirs, ours = client.nodes()
        assert (theirs.trusted, theirs.standing.reliable, ours.standing) == (False, ["v"], None)
        assert (client.fleet().cap, client.credit("a", by="node")[0].name) == (4.4e9, "node a")
        assert client.revoke_invite(ident).public
        assert client.invites() == []
