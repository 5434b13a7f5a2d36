"""What `runrig.Client` does with no cluster, and that it keeps up with the command line."""

import dataclasses
import inspect
import io
import os
import pickle
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from typing import get_args

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runrig
from runrig import Client, Job, answers, arguments
from runrig.cli.group import runrig as command_line
from runrig.textfile import Pipe, TextFile
from runrig_shared.answers.conversion import from_json
from runrig_shared.home import Home, Login, write_login
from runrig_shared.job import value_types
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.states import Outcome
from tests.client.test_command_line import commands
from tests.support.paths import ROOT

MANUAL = ROOT / "docs/reference/python.md"

ON_THIS_MACHINE = {
    *("up", "down", "restart", "serve", "agent", "backup", "restore", "repair", "probe"),
    *("simulate", "predict", "config check", "config import", "login", "logout", "completion"),
    *("dashboard", "doctor", "slurm install", "node add", "node upgrade"),
}
METHODS = {
    **dict.fromkeys(("submit", "run"), Client.submit),
    "show": Client.job,
    "top": Client.load,
    "requeue": Job.requeue_tasks,
    "close": Job.close,
    "wait": Job.wait,
    "cancel": Job.cancel,
    "contract": Job.performance,
    "results": Job.table,
    "logs": Job.stream_logs,
    "user list": Client.users,
    "user rotate-token": Client.rotate_token,
    "node invites": Client.invites,
    "node revoke": Client.revoke_invite,
    "app list": Client.apps,
    "config show": Client.config,
}
# Options that are about printing, or that the method has in another shape.
OTHERWISE = {
    "submit": {"dry_run", "file"},
    "run": {"dry_run", "file", "pty"},
    "exec": {"pty"},
    "top": {"interval", "once"},
    "retry": {"wait"},
    "contract": {"plot"},
    "add": {"each_line", "null", "each_row", "no_check", "close"},
    "shares": {"what_if"},
    "nodes": {"untrusted", "fleet"},
    "providers": {"forget"},
    "delete": {"unused"},
    "usage": {"efficiency", "limit"},  # `Client.efficiency`
    "node label": {"remove"},
}


def options_of(words):
    command = command_line
    for word in words:
        command = command.get_command(click.Context(command), word)
    if isinstance(command, click.Group):
        return None
    flags = (each.opts[0] for each in command.params if isinstance(each, click.Option))
    return {flag.removeprefix("--").replace("-", "_") for flag in flags} - {"json", "csv"}


@pytest.fixture
def client(cli):
    """Nothing can listen on port 0."""
    with Client("http://127.0.0.1:0", "token") as made:
        yield made


def test_every_command_that_speaks_to_the_gateway_has_a_method_with_its_options():
    for words in commands():
        command, name = " ".join(words), "_".join(reversed(words))
        if command in ON_THIS_MACHINE or (wanted := options_of(words)) is None:
            continue
        method = METHODS.get(command) or getattr(Client, name, None) or getattr(Job, name)
        if method.__qualname__.startswith("Job."):
            wanted -= {"user", "all_users"}  # which `Client.job` takes
        taken = {each.removesuffix("_") for each in inspect.signature(method).parameters}
        assert wanted - taken == OTHERWISE.get(command, set()), command


def test_the_manual_names_all_that_is_public():
    methods = [name for kind in (Client, Job) for name in dir(kind) if name[0] != "_"]
    text = MANUAL.read_text()
    for name in (*runrig.__all__, *answers.__all__, *methods, *ON_THIS_MACHINE):
        assert re.search(rf"`(runrig\.)?{name}[`(]", text), name
    assert all(getattr(runrig, name) for name in runrig.__all__)
    assert all((getattr(Client, name, None) or getattr(Job, name)).__doc__ for name in methods)


def test_names_are_loaded_when_used_and_without_the_command_line():
    code = "import sys, runrig; print(*sys.modules); runrig.Client; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    before, after = (set(line.split()) for line in done.stdout.splitlines())
    assert [name for name in before if name.startswith("runrig")] == ["runrig"]
    assert "runrig.client" in after
    assert not {"click", "rich", "pydantic", "cloudpickle", "runrig.cli"} & after


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("echo 'a b'", {}, "give a list, such as ['echo', 'a b']"),
        ([], {}, "the command is empty"),
        (["echo", None], {}, "None is not text"),
        (["no-such-program"], {}, "was not found"),
        (["true"], {"memory": "4"}, "memory: the size '4' has no unit"),
        (["true"], {"memory": -1}, "not a size"),
        (["true"], {"time": float("nan")}, "not a time"),
        (["true"], {"cpus": 0}, "between 0.01"),
        (["true"], {"gpus": 0.5}, "--gpu-memory"),
        (["true"], {"retries": True}, "retries: True is not a whole number"),
        (["true"], {"array": range(0)}, "give 1 to"),
        (["true"], {"array": range(-1, 5)}, "not a whole number"),
        (["true"], {"array": range(10**9)}, "limit of 100,000,000"),
        (["true"], {"array": "1-2", "items": ["a"]}, "only one of"),
        (["true"], {"items": "abc"}, "give ['abc']"),
        (["true"], {"items": []}, "nothing to run"),
        (["true"], {"items": range(10**9)}, "more than 10,000,000 items"),
        (["true"], {"items": ["a", "b\0"], "open": True}, "item 2 holds a NUL"),
        (["true"], {"items": ["x" * 70_000]}, "item 1 is past the limit of 64K"),
        (["true"], {"items": [{"a": 1}, {"b": 1}]}, "item 2: {'b': 1} is not a dict with just"),
        (["true"], {"items": ["a", {"b": 1}]}, "columns=['b']"),
        (["true"], {"items": [{"a": [1]}]}, "[1] is not text"),
        (["echo", "{nmae}"], {"items": [{"name": 1}]}, "did you mean {name}"),
        (["true"], {"columns": ["a"]}, "open=True"),
        (["true"], {"env": {"A=B": "c"}}, "has = in it"),
        (["true"], {"inherit_env": True}, "not one of all, none"),
        (["true"], {"worker": True, "output": "x"}, "cannot go with --worker"),
        (["true"], {"input": Path("absent")}, "absent does not exist"),
    ],
)
def test_bad_input_is_refused_before_the_cluster_is_asked(client, command, options, cause):
    with pytest.raises(runrig.BadInput, match=re.escape(cause)):
        client.submit(command, **options)


def test_a_dry_run_takes_pythons_own_values(client):
    assert client.dry_run(["echo", Path("a/{index}"), 1.5], array=range(9, 0, -4)) == [
        ["echo", f"a/{index}", "1.5"] for index in (1, 5, 9)
    ]
    rows = ({"b": n, "a": Path("p")} if n else {"a": "x", "b": 0} for n in range(2))
    assert client.dry_run(["echo", "{a}{b}"], items=rows) == [["echo", "x0"], ["echo", "p1"]]
    assert (
        value_types.seconds(timedelta(minutes=5))
        == value_types.seconds("5m")
        == value_types.seconds(300)
    )
    with pytest.raises(TypeError, match="memroy"):
        client.dry_run(["true"], memroy="1G")


@given(st.integers(0, 50), st.integers(0, 50), st.integers(-7, 7).filter(bool))
def test_a_range_and_a_list_name_the_same_indices_as_in_python(start, stop, step):
    if wanted := range(start, stop, step):
        for form in (wanted, list(wanted)):
            assert list(IndexSet.parse(value_types.indices(form))) == sorted(wanted)


@given(
    st.text("aé€ \n\r", max_size=30),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.integers(4, 40),
)
def test_a_pipe_gives_the_lines_of_a_file_wherever_it_pauses(text, encoding, pause):
    data, (reading, writing) = text.encode(encoding), os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as writer:

        def write_the_rest():
            with writer:
                writer.write(data[pause:])

        writer.write(data[:pause])
        pipe = Pipe(reading)
        pipe.before_waiting = write_the_rest
        assert list(TextFile("x", pipe).lines()) == list(TextFile("x", io.BytesIO(data)).lines())


def test_a_retry_can_name_every_way_to_fail():
    assert set(arguments.RETRIED_OUTCOMES) == set(get_args(Outcome)) - {"ok"}


def test_a_token_goes_only_to_the_cluster_that_it_is_for(cli, tmp_path, monkeypatch):
    def login(*given, **named):
        with Client(*given, **named) as client:
            return client._session.login[:2]

    with pytest.raises(runrig.Unreachable, match="runrig up"):
        Client()
    ours, named, other = (f"http://127.0.0.1:0/{path}" for path in "abc")
    Home().path.mkdir()
    write_login(Home().owner_login, Login(ours, "stored"))
    assert login() == (ours, "stored")
    monkeypatch.setenv("RUNRIG_URL", named)
    monkeypatch.setenv("RUNRIG_TOKEN", "set")
    assert login() == login(named) == (named, "set")
    assert login(ours) == login(home=tmp_path / "home") == (ours, "stored")
    assert login(other, "given") == (other, "given")
    with pytest.raises(runrig.BadInput, match="needs a token"):
        Client(other)


def test_an_answer_ignores_fields_that_it_does_not_know():
    found = {"summary": "s", "reasons": [{"code": "c", "text": "t", "new": 1}], "new": 1}
    why = from_json(answers.Why, found)
    assert why == answers.Why("s", [answers.Reason("c", "t")])
    assert dataclasses.asdict(why) == {"summary": "s", "reasons": [{"code": "c", "text": "t"}]}


def test_exceptions_cross_to_another_process():
    for error in (runrig.Refused("conflict", "a"), runrig.BadInput("b"), runrig.Unreachable("c")):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
        assert isinstance(copy, runrig.Error)
