"""What a job's owner sees, against what another user sees.

Jobs carry a marked word, a canary, in everything that is private. Every route, page and command is
then tried as another user, and no canary may come back. They are found from the product's own
descriptions, so a new one is tried with no change here.
"""

import base64
import contextlib
import itertools
import os
import re
import secrets
import signal
import subprocess
import sys
import threading
from typing import NamedTuple

import click
import pytest

import runrig
from runrig.cli.commands.tools import slurm
from runrig_shared.files import manifest
from runrig_shared.home import read_login
from tests.support import surface
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("canaries")  # They need not wait for the other programs.

KINDS = (
    *("argument", "item", "column", "cell", "variable", "stdout", "stderr", "large", "exception"),
    *("answer", "startup", "driver", "setup", "input", "output", "content", "folder", "redirected"),
    *("missing", "oneword", "retried", "held"),
)
CANARY = {kind: f"canary{kind}{secrets.token_hex(8)}" for kind in KINDS}

# These start servers on this machine or work on its files. They ask no cluster anything.
LOCAL_COMMANDS = ("up", "serve", "agent", "probe", "simulate", "restore")
SLURM_ARGUMENTS = {
    "squeue": [["--states=all", "--format=%i %j %Z %R"], ["--states=all", "--long"]],
    "sacct": [["--allusers", "--parsable2", "--format=JobID,JobName,State,WorkDir,Reason"]],
    "scontrol": [["show", "job"], ["show", "job", "{job}"], ["show", "node"]],
}

CALLS = """
import os, runrig
def fail(word):
    raise ValueError(word)
with runrig.Executor(1) as pool:
    assert pool.submit(fail, os.environ["WORD"]).exception()
"""


class Scene(NamedTuple):
    owners: dict  # each job's id, and its owner's token
    user: str  # who owns most of them


def canaries_in(data):
    """Also in base64, wherever in a block of three bytes one begins."""

    def forms(word):
        return [word, *(base64.b64encode(word[-15 - skip :][:15]) for skip in range(3))]

    return {kind for kind, word in CANARY.items() if any(f in data for f in forms(word.encode()))}


@pytest.fixture
def scene(cluster, new_user, tmp_path):
    (user, env), c = new_user(), CANARY
    before = max((job["id"] for job in cluster.get("/jobs")["jobs"]), default=0)

    def submit(*words, stdin=""):
        return cluster.submit("--no-check", *words, env=env, stdin=stdin.encode())

    def shell(script, *options, stdin=""):
        """The script is an argument, so it is given its canaries only as variables."""
        return submit("--sandbox", *options, "--", "sh", "-c", script, stdin=stdin)

    def variable(kind):
        return "--env", f"{kind.upper()}={c[kind]}"

    (tmp_path / c["input"]).write_text(c["content"])
    failed = shell(
        f"echo {c['argument']} $STDOUT; echo $STDERR >&2; cp canaryinput* $OUTPUT; exit 3",
        *("--input", c["input"], "--output", "canaryoutput*", "--setup", f": {c['setup']}"),
        *(*variable("variable"), *variable("stdout"), *variable("stderr"), *variable("output")),
    )
    worker = "echo '{\"ready\": true}'; while read line; do echo $STARTUP >&2; exit 1; done"
    ending = [
        failed,
        shell("yes $LARGE | head -c 20000", *variable("large")),
        shell("true", "--after", failed),
        shell("true", "--output", c["missing"]),
        submit("--sandbox", "--each-line", "-", "--", "{item}", stdin=f"{c['item']}\n"),
        shell("true", "--each-row", "-", stdin=f"a,{c['column']}\nb,{c['cell']}\n"),
        shell("echo $STARTUP >&2; exit 1", "--worker", "--array", "1-2", *variable("startup")),
        shell(worker, "--worker", "--array", "1", *variable("startup")),
        shell("true", "--driver", f"echo {c['answer']}; {c['driver']}"),
        submit("--chdir", "/", "--stdout", f"/nowhere/{c['redirected']}", "--", "true"),
        submit("--sandbox", "--", f"python --key={c['oneword']}"),
        shell("echo $STDOUT >&$RUNRIG_REPORT_FD", "--contract", "1s", *variable("stdout")),
    ]
    stages = {
        "first": {"command": [f"/{c['argument']}"], "outputs": [c["output"]]},
        "second": {"command": ["true"], "input_from": [f"first:{c['folder']}"]},
    }
    staged = cluster.call("POST", "/pipelines", {"stages": stages}, token=env["RUNRIG_TOKEN"])
    ending += [stage["job"]["id"] for stage in staged["stages"]]
    held = submit("--sandbox", "--array", "1-200", "--", "{item}/" + c["held"] + "/x")
    retried = submit("--sandbox", "--retries", 1000, "--", f"/{c['retried']}/x")
    nowhere = submit("--chdir", f"/{c['folder']}", "--", "true")
    running = shell(f": {c['argument']}; sleep 600", "--open")
    cluster.run("add", running, c["item"], env=env)
    with_word = cluster.env | {"WORD": c["exception"]}
    subprocess.run([sys.executable, "-c", CALLS], env=with_word, cwd=tmp_path, check=True)

    for job in ending:
        cluster.wait(job)
    until(lambda: cluster.job(held)["held_for_failures"])
    until(lambda: "back-off" in cluster.reasons(retried))
    until(lambda: "folder" in cluster.reasons(nowhere))
    cluster.wait_running(running)

    tokens = {user: env["RUNRIG_TOKEN"]}
    admin = read_login(cluster.home.owner_login).token
    last = max(job["id"] for job in cluster.get("/jobs")["jobs"])
    every = range(before + 1, last + 1)  # with the drivers, which lists leave out
    return Scene({job: tokens.get(cluster.job(job)["user"], admin) for job in every}, user)


def values_for(cluster, scene, jobs, digests=()):
    return {
        "job": jobs,
        "pipeline": jobs,
        "jobs": [[job] for job in jobs],
        "ids": [str(job) for job in jobs],
        "search": [str(job) for job in jobs],
        "user": [scene.user],
        "name": [*cluster.nodes(), scene.user],
        "digest": [*digests] or ["0" * 64],
        "digests": [[each] for each in digests],
        "signal": ["CONT"],
    }


def as_owners(cluster, scene, routes):
    """All that the owners can read by these routes, following the digests that they are shown."""
    seen = b""
    for token in set(scene.owners.values()):
        jobs = [job for job, owner in scene.owners.items() if owner == token]
        digests, of_owner = set(), b""
        reading = [route for route in routes if route.method == "GET"]
        for route in (each for each in reading if "{job}" in each.path):
            for address, _ in route.requests(values_for(cluster, scene, jobs)):
                of_owner += surface.send(cluster, token, "GET", address, None)[1]
        downloads = [route for route in reading if "{digest}" in route.path]
        while new := digests_in(of_owner) - digests:
            digests |= new
            for download, digest in itertools.product(downloads, new):
                address, _ = download.request({"digest": digest})
                of_owner += surface.send(cluster, token, "GET", address, None)[1]
        seen += of_owner
    return seen


def digests_in(data):
    """With that of the input file, which manifests hold in binary."""
    found = {each.decode() for each in re.findall(rb"[0-9a-f]{64}", data)}
    return found | {manifest.digest_of(CANARY["content"].encode())}


def test_no_route_or_page_shows_a_canary_to_another_user(cluster, scene, new_user):
    routes, pages = surface.api_routes(cluster), surface.pages()
    by_routes = as_owners(cluster, scene, routes)
    assert canaries_in(by_routes) == set(KINDS)
    assert canaries_in(as_owners(cluster, scene, pages)) >= set(KINDS) - {
        *("variable", "input", "column")  # no page has these
    }

    values = values_for(cluster, scene, [*scene.owners], digests_in(by_routes))
    leaks, answered = [], set()
    for route in (*routes, *pages):
        for number, (address, body) in enumerate(route.requests(values)):
            if number % 500 == 0:  # a route may end its caller's token, and a user has a rate
                token = new_user()[1]["RUNRIG_TOKEN"]
            status, answer = surface.send(cluster, token, route.method, address, body)
            assert status < 500, (address, answer)
            assert status not in (401, 429) or "join" in address or "node-login" in address
            answered.add((route.path, status))
            leaks += [(route.method, address, kind) for kind in canaries_in(answer)]
    assert not leaks
    for path in ("/v1/jobs/{job}/why", "/v1/jobs/{job}/contract", "/jobs/{job}", "/metrics"):
        assert (path, 200) in answered
    assert cluster.call("GET", "/jobs", token=token, search="canary")["jobs"] == []


def command_lines(words, command, scene):
    """For each job if it takes one, and with each flag in turn."""
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    options = [each for each in command.params if isinstance(each, click.Option)]
    flags = [[], *([each.opts[0]] for each in options if each.is_flag)]
    takes_job = any(each.name in ("job", "jobs") for each in command.params)
    by_option = ["--job"] * any(each.name == "job" for each in options)
    everyone = ["--all-users"] * any(each.name == "all_users" for each in options)
    briefly = ["--timeout", "1ms"] * any(each.name == "timeout" for each in options)
    for job, flag in itertools.product(map(str, scene.owners) if takes_job else [""], flags):
        filled = [
            job if each.name in ("job", "jobs") else "1"
            for each in arguments
            if each.required or each.name == "job"
        ]
        named = [*by_option, job] if by_option else []
        yield [*words, *everyone, *briefly, *flag, *named, *filled]


@contextlib.contextmanager
def interrupted_after(seconds):
    """As by Ctrl-C, for commands that follow a job for as long as it lasts."""
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    timer = threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGUSR1, before)


@surface.leaving_sockets_open()
def test_no_command_shows_a_canary_to_another_user(
    cluster, scene, new_user, cli, monkeypatch, capfdbinary, tmp_path
):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    monkeypatch.setenv("RUNRIG_URL", cluster.get("/status")["url"])
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)

    def output(token, *line):
        """With the names and the contents of the files that it leaves."""
        monkeypatch.setenv("RUNRIG_TOKEN", token)
        follows = "--follow" in line or line[0] == "top"
        with interrupted_after(1 if follows else 60):
            printed = cli(*line).output_bytes
        left = [path for path in elsewhere.rglob("*") if path.is_file()]
        printed += b"".join(bytes(path) + path.read_bytes() for path in left)
        return printed + b"".join(capfdbinary.readouterr())

    leaks = []
    for words, command in surface.commands():
        for line in () if words[0] in LOCAL_COMMANDS else command_lines(words, command, scene):
            token = new_user()[1]["RUNRIG_TOKEN"]
            leaks += [(line, kind) for kind in canaries_in(output(token, *line))]
    assert not leaks

    looks = (["show", "--json"], ["tasks"], ["why"], ["logs"], ["logs", "--stderr"], ["fetch"])
    pairs = itertools.product(scene.owners.items(), looks)
    by_owners = b"".join(output(token, *look, str(job)) for (job, token), look in pairs)
    assert canaries_in(by_owners) == set(KINDS) - {"input"}  # only its manifest names that


def test_none_of_slurms_commands_shows_a_canary_or_fails_on_anothers_job(
    cluster, scene, new_user, tmp_path
):
    cluster.run("slurm", "install", tmp_path / "bin")

    def output(token, name, words):
        env = cluster.env | {"RUNRIG_TOKEN": token}
        line = [tmp_path / "bin" / name, *words]
        done = subprocess.run(line, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        assert b"Traceback" not in done.stderr, done.stderr
        assert done.returncode == 0 or not words, (line, done.stderr)
        return done.stdout + done.stderr

    own, other, seen = scene.owners[min(scene.owners)], new_user()[1]["RUNRIG_TOKEN"], b""
    for name in slurm.COMMANDS:
        for template in ([], *SLURM_ARGUMENTS.get(name, ())):
            words = [word.replace("{job}", str(min(scene.owners))) for word in template]
            assert not canaries_in(output(other, name, words)), (name, words)
            seen += output(own, name, words)
    assert canaries_in(seen) >= {"folder"}


def test_the_python_client_reads_anothers_jobs_and_finds_no_canary(cluster, scene, new_user):
    url = cluster.get("/status")["url"]
    with runrig.Client(url, new_user()[1]["RUNRIG_TOKEN"]) as client:
        for job in map(client.job, scene.owners):
            assert (job.command, job.folder, job.env) == ([], None, {})
            assert not canaries_in(os.fsencode(repr([*job.tasks(), job.why(), job.reason])))
