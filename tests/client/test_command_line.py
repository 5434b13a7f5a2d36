"""What the command line does with no cluster."""

import os
import subprocess
import sys

import click
import pytest

from runrig.cli.group import runrig
from runrig_cluster.hosting import joined_agent
from runrig_shared.home import Home, Login, write_login
from tests.support.cluster import RUNRIG


def commands(group=runrig, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield (*path, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_every_command_has_help_with_an_example(cli, words):
    assert "Example" in cli(*words, "--help").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("submit -- no-such-program", "'no-such-program' was not found"),
        ("submit -- ./absent.sh", "'./absent.sh' was not found"),
        ("submit -- good.sh", "write ./good.sh"),
        ("submit -- ./crlf.sh", "CRLF"),
        ("submit -- bash -e crlf.sh", "CRLF"),
        ("submit -- ./plain.sh", "no #! line"),
        ("submit -- ./locked.sh", "chmod +x"),
        ("submit --sandbox -- ./good.sh", "add --input ./good.sh"),
        ("submit --sandbox -- sh good.sh", "add --input good.sh"),
        ("submit --sandbox --chdir /tmp -- true", "cannot go with --chdir"),
        ("submit --output x -- python3 plain.sh", "add --input plain.sh"),
        ("submit --array 1 --keep-slot -- sh {item}.sh", "add --input 1.sh"),
        ("submit --input good.sh -- good.sh", "write ./good.sh"),
        ("submit --input . -- ./crlf.sh", "CRLF"),
        ("submit --input crlf.sh -- bash crlf.sh", "CRLF"),
        ("submit --input plain.sh -- ./plain.sh", "no #! line"),
        ("submit --input locked.sh -- ./locked.sh", "chmod +x"),
        ("submit --input absent -- true", "absent does not exist"),
        ("submit --input {index} --array 1-9999999 -- true", "at most 1,000,000 tasks"),
        ("submit --input {flie} --each-row rows.csv -- true", "did you mean {file}"),
        ("submit --input . --chdir /tmp -- true", "--input cannot go with --chdir"),
        ("submit --output ../x -- true", "not inside the slot"),
        ("submit --output . -- true", "names nothing"),
        ("submit --checkpoint /tmp/x -- true", "not inside the slot"),
        ("submit --sandbox --stdout log -- true", "deleted with the slot folder"),
        ("submit -0 --array 1-3 -- true", "-0 is for --each-line"),
        ("submit --setup-time 5m -- true", "needs --setup"),
        ("submit --setup true --setup-time 0s -- true", "more than 0"),
        ("submit --checkpoint-every 5m -- true", "needs --checkpoint"),
        ("submit --checkpoint x --checkpoint-every 0s -- true", "100ms or more"),
        ("submit --checkpoint ck*.pt -- true", "not a pattern"),
        ("submit --checkpoint a --checkpoint b -- true", "put the files in a folder"),
        ("submit --setup a --setup b -- true", "join the commands"),
        ("submit --setup ./good.sh -- true", "add --input ./good.sh"),
        ("submit --input /bin/sh -- wc /bin/sh", "in the slot folder is sh"),
        ("submit --gpus 0.5 -- true", "--gpu-memory"),
        ("submit --setup= -- true", "--setup: '' is not a command"),
        ("submit --array 9-1 -- true", "runs backward"),
        ("submit --array 1-999999999999 -- true", "limit of 100,000,000"),
        ("submit --array 1-2 --each-line x -- true", "only one of"),
        ("submit --each-line absent -- true", "cannot read absent"),
        ("submit --worker --output x -- true", "--output cannot go with --worker"),
        ("submit --worker --checkpoint x -- true", "--checkpoint cannot go with --worker"),
        ("submit --worker --keep-slot -- true", "--keep-slot cannot go with --worker"),
        ("submit --worker --array 1-2 -- echo {index}", "{index} cannot be filled in"),
        ("submit --worker --each-row rows.csv --input {file} -- true", "same inputs"),
        ("submit --open --input {item} -- true", "same inputs"),
        ("submit --driver ls --input in/{index} -- true", "same inputs"),
        ("submit --init-time 5m -- true", "--init-time needs --worker"),
        ("submit --worker --init-time 0s -- true", "more than 0"),
        ("submit --open --array 1-2 -- true", "cannot go with --array"),
        ("submit --backlog 5 -- true", "needs --open or --driver"),
        ("submit --open --backlog 0 -- true", "from 1 to 10,000,000"),
        ("submit --close-after 1h -- true", "needs --open"),
        ("submit --driver ls --close-after 1h -- true", "--close-after cannot go with --driver"),
        ("submit --driver ls --each-line 1.sh -- true", "--each-line cannot go with --driver"),
        ("submit --driver ls --driver ls -- true", "join the commands"),
        ("submit --driver= -- true", "--driver: '' is not a command"),
        ("submit --driver ./good.sh --sandbox -- true", "add --input ./good.sh"),
        ("submit --driver ./absent.sh -- true", "'./absent.sh' was not found"),
        ("submit --driver ./locked.sh -- true", "chmod +x"),
        ("submit --memory 4 -- true", "no unit"),
        ("submit --time soon -- true", "not a time"),
        ("submit --cpus 0 -- true", "between 0.01"),
        ("submit --cpus nan -- true", "between 0.01"),
        ("submit --env NOT_SET_ANYWHERE -- true", "not set here"),
        ("sumbit", "Did you mean 'submit'"),
        (
            "config check typo.toml",
            "line 3: unknown key node_timout in [cluster]: did you mean node_timeout",
        ),
        ("config check table.toml", "did you mean cluster"),
        ("config check bare.toml", "line 2: node_timeout: the time '60' has no unit"),
        ("config check good.sh", "not valid TOML"),
        ("up --config typo.toml", "did you mean node_timeout"),
        ("up --broker rabbit", "embedded, local, or a URL"),
        ("agent --join nonsense", "not a whole join token"),
        ("agent", "give --join"),
        ("login nowhere --token t", "not a gateway's URL"),
        ("submit --chdir good.sh -- true", "not a folder"),
        ("up --database mysql://db", "postgresql://"),
        ("up --advertise head", "--listen"),
        ("up --label room", "give up to 100 of KEY=VALUE"),
        ("up --memory 0M", "--memory must be more than 0"),
        ("agent --address a/b", "--address takes a host's name"),
        ("agent --disk 0M", "--disk must be 1M or more"),
        ("agent --buffer 31d", "--buffer may be 30d at most"),
        ("agent --readable absent", "there is no such file or folder"),
        ("agent --pause --hours sat", "no option but --work-dir"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(cli, tmp_path, words, cause):
    files = {
        "good.sh": "#!/bin/sh\ntrue\n",
        "crlf.sh": "#!/bin/sh\r\ntrue\r\n",
        "plain.sh": "true\n",
        "1.sh": "true\n",
        "rows.csv": "file,seed\ngood.sh,1\n",
        "locked.sh": "#!/bin/sh\n",
        "typo.toml": '# node_timout\n[cluster]\nnode_timout = "5s"\n',
        "table.toml": "[clustre]\n",
        "bare.toml": "[cluster]\nnode_timeout = 60\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
        (tmp_path / name).chmod(0o644 if name == "locked.sh" else 0o755)
    done = cli(*words.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


def test_an_agent_gets_only_the_options_that_were_given(cli, monkeypatch):
    calls = []
    monkeypatch.setattr(joined_agent, "run_agent", lambda *given, **_: calls.append(given[2:4]))
    cli("agent")
    offer = ("--cpus", "1.5", "--label", "a=b=c", "--shared-path", "", "--no-cgroups")
    cli("agent", *offer, "--hours", "sat", "--readable", ".", "--no-apps-only")
    assert calls == [
        ({}, {}),
        (
            {"millicpus": 1500, "labels": {"a": "b=c"}, "shared_paths": [], "cgroups": False},
            {"hours": ["sat"], "readable": [os.getcwd()], "apps_only": False},
        ),
    ]


def test_with_no_cluster_the_status_is_3(cli):
    done = cli("submit", "--", "true")
    assert (done.exit_code, "runrig up" in done.stderr) == (3, True)


def test_dry_run_prints_commands_that_a_shell_could_run(cli):
    done = cli("submit", "--dry-run", "--array", "0-1", "--", "echo", "a b{index}", "$x")
    assert done.stdout == "echo 'a b0' '$x'\necho 'a b1' '$x'\n"


@pytest.mark.parametrize(
    ("words", "commands", "notice"),
    [
        ("--worker --array 1-3 -- echo {other}", "echo '{other}'\n", "answer 3 items"),
        ("--open -- echo {item}", "echo '{item}'\n", "each item that is added"),
        ("--open --each-line items -- echo {item}", "echo a\necho b\n", "each item that is added"),
        ("--driver ls -- echo {index}", "echo '{index}'\n", "the driver prints: ls"),
    ],
)
def test_dry_run_says_where_the_items_would_go(cli, tmp_path, words, commands, notice):
    (tmp_path / "items").write_text("a\nb\n")
    done = cli("submit", "--dry-run", *words.split())
    assert (done.exit_code, done.stdout) == (0, commands)
    assert notice in done.stderr


def test_a_shell_completes_commands_and_options():
    script = """eval "$(runrig completion bash)"
        COMP_WORDS=(runrig submit --each); COMP_CWORD=2
        _runrig_completion runrig; echo "${COMPREPLY[@]}"
    """
    env = os.environ | {"PATH": f"{os.path.dirname(RUNRIG)}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout == "--each-line --each-row\n"


def test_a_job_without_files_loads_nothing_for_them():
    code = "import atexit, sys; from runrig.cli.group import runrig\n"
    code += "atexit.register(lambda: print(*sys.modules)); runrig('submit --dry-run true'.split())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    assert "runrig.submit.submission" in loaded
    assert not {"msgpack", "runrig.files.inputs", "runrig_shared.files.trees"} & loaded
    assert not {"runrig.items.item_adder", "runrig.client", "runrig.executor", "logging"} & loaded
    assert not {"runrig_shared.answers.cluster", "runrig_shared.answers.nodes"} & loaded


def test_the_client_loads_nothing_heavy():
    code = "import sys; from runrig.cli.group import runrig\n"
    code += "runrig(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "runrig.cli.commands.jobs.submit" in loaded
    assert not {"pydantic", "sqlalchemy", "aio_pika", "rich", "runrig_cluster", "asyncio"} & set(
        loaded
    )


def test_a_plain_look_at_the_jobs_loads_no_parser(tmp_path):
    code = "import atexit, sys; from runrig.cli import main\n"
    code += "atexit.register(lambda: print(*sys.modules)); main()"
    argv, env = [sys.executable, "-c", code, "jobs"], {"HOME": str(tmp_path)}
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert done.returncode == 3
    assert f"no cluster in {tmp_path}/.local/state/runrig" in done.stderr
    assert not {"click", "dataclasses", "platformdirs"} & set(done.stdout.split())


@pytest.mark.parametrize("was_up", [False, True])
def test_the_doctor_says_once_how_to_start_a_cluster(cli, was_up):
    if was_up:
        write_login(Home().owner_login, Login("http://127.0.0.1:0", "token"))
    done = cli("doctor")
    assert (done.exit_code, done.stdout.count("`runrig up`")) == (3, 1)
