"""--image, in real containers."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest

import runrig
from runrig_shared.home import read_login
from runrig_shared.net import tcp_table
from tests.support.cluster import Cluster, free_port
from tests.support.programs import containers
from tests.support.waiting import until

pytestmark = [pytest.mark.long, pytest.mark.root, pytest.mark.xdist_group("containers")]

NOBODY = pwd.getpwnam("nobody")
MARKED = ("sleep", "86399")


class Node(Cluster):
    def image(self, *words, name="tiny"):
        return ("--image", f"{self.registry}/{name}", *words)

    def sh(self, script, *options, name="tiny", **more):
        return self.run("run", *self.image(*options, "--", "sh", "-c", script, name=name), **more)

    def last_task(self):
        return self.tasks(self.get("/jobs", limit=1)["jobs"][0]["id"])[0]

    def runtime_says(self, *words, **options):
        return subprocess.check_output([self.runtime, *words], env=self.env, **options)

    def is_clear(self):
        """Whether nothing of any container is left."""
        listed = self.runtime != "apptainer" and self.runtime_says("ps", "--all", "--quiet")
        slots = set(self.home.agent.glob("slots/*")) - set(self.home.agent.glob("slots/*-spare-*"))
        return not (listed or sleepers() or slots)


def sleepers():
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if tuple(each.info["cmdline"] or ()) == MARKED]


@pytest.fixture(scope="module")
def registry():
    with containers.registry() as address:
        yield address


@pytest.fixture(scope="module", params=containers.RUNTIMES)
def node(request, registry):
    """Its folder is one that other accounts can reach."""
    folder = Path(tempfile.mkdtemp(prefix="runrig-"))
    folder.chmod(0o755)
    with Node(folder) as cluster:
        cluster.runtime, cluster.registry = request.param, registry
        cluster.env |= containers.environment(request.param, folder, registry)
        cluster.run("up", "--broker", "embedded", "--container-runtime", request.param)
        cluster.call("POST", "/users", {"name": "ann", "account": "nobody"})
        yield cluster
        assert not cluster.faults()
    shutil.rmtree(folder)


def test_a_job_waits_for_a_node_with_a_runtime(own_cluster):
    own_cluster.run("up", "--broker", "embedded", "--container-runtime", "none")
    done = own_cluster.run("submit", "--image", "localhost/any", "--", "true")
    assert "no Podman, Docker or Apptainer" in done.err
    until(lambda: own_cluster.reasons(int(done.out)) == ["no-runtime"])


def test_a_task_runs_in_the_image_with_its_folder_and_variables(node):
    (node.cwd / "in.txt").write_text("from the folder\n")
    odd = "two\nlines, 'quotes' and $(more)"
    script = 'where; cat - in.txt; echo "$IMAGE|$ODD|$OMP_NUM_THREADS|$OURS" >out.txt; echo e >&2'
    options = ("--env", f"ODD={odd}", "--stdin", "in.txt")
    done = node.sh(f"{script}; exit 137", *options, status=137, env={"OURS": "not inherited"})
    assert done.out == "in the image\n" + 2 * "from the folder\n"
    assert done.err.startswith("e\n")
    assert (node.cwd / "out.txt").read_text() == f"tiny|{odd}|1|\n"
    assert node.last_task()["outcome"] == "exit"

    node.sh("kill -SEGV $$", status=139)
    assert node.last_task()["signal"] == "SIGSEGV"
    assert node.nodes().popitem()[1]["container_runtime"] == node.runtime
    assert node.is_clear()


def test_a_slot_a_setup_and_a_worker_are_in_the_container(node):
    (node.cwd / "data").write_text("input\n")
    setup = 'mkdir "$RUNRIG_SETUP/bin" && cp /tools/where "$RUNRIG_SETUP/bin/made"'
    options = ("--input", "data", "--output", "out", "--setup", setup)
    node.sh("(made; where; cat data) >out", *options)
    node.run("fetch", "last", "--to", "fetched")
    assert (node.cwd / "fetched/out").read_text() == "in the image\nin the image\ninput\n"

    answer = """echo '{"index":'$((n += 1))',"result":"'$(where)'"}'"""
    worker = f"""echo '{{"ready": true}}'; while read -r line; do {answer}; done"""
    done = node.sh(worker, "--worker", "--array", "1-3", "--max-running", "1")
    assert done.out == 3 * '"in the image"\n'


def test_signals_and_limits_reach_the_processes_inside(node):
    # The child goes on after the main process has died, as one that saves its state would.
    child = "trap 'sleep 0.3; echo saved; exit' TERM; while :; do sleep 0.05; done"
    script = f"""trap 'echo warned' USR1; sh -c "{child}" & while :; do sleep 0.05; done"""
    done = node.sh(script, "--time", "1s", "--warn", "USR1@0.5s:main", status=1)
    assert node.last_task()["outcome"] == "timeout"
    assert done.out == "warned\nsaved\n"

    node.sh("dd if=/dev/zero of=/dev/null bs=400M count=9; exit 0", "--memory", "32M", status=1)
    assert node.last_task()["outcome"] == "out-of-memory"
    assert node.is_clear()


def test_no_container_outlives_a_cancel_or_its_runner(node):
    job = node.submit(*node.image("--", *MARKED))
    until(sleepers)
    node.run("cancel", job)
    assert node.wait(job) == "cancelled"
    assert node.is_clear()

    job = node.submit(*node.image("--no-requeue", "--", *MARKED))
    name = until(sleepers)[0].environ()["RUNRIG_RUNNER"]
    runners = [p for p in node.processes() if "runrig_agent.runner" in p.cmdline()]
    next(p for p in runners if p.environ()["RUNRIG_RUNNER"] == name).kill()
    assert node.wait(job) == "failed"
    until(node.is_clear)


def test_what_cannot_start_says_why(node):
    missing = node.sh("true", name="missing", status=126).err
    assert f"cannot pull the image {node.registry}/missing" in missing
    assert "manifest unknown" in missing
    assert "needs /bin/sh" in node.sh("true", name="no-shell", status=126).err
    done = node.run("run", *node.image("--", "python3"), status=127)
    assert "'python3' was not found in its container" in done.err
    assert node.is_clear()


def test_a_user_gets_no_more_than_in_a_plain_task(node):
    script = "id -u; /setuid/id -u; grep -E 'CapEff|NoNewPrivs' /proc/self/status; echo >out"
    done = node.sh(script, "--user", "ann", "--output", "out")
    uid = str(NOBODY.pw_uid)
    assert done.out.split() == [uid, uid, "CapEff:", 16 * "0", "NoNewPrivs:", "1"]

    (inner := node.folder / "closed" / "open").mkdir(parents=True)
    inner.parent.chmod(0o700)
    assert "Permission denied" in node.sh("ls", "--user", "ann", "--chdir", inner, status=126).err
    options = ("--user", "ann", "--stdout", inner / "out")
    assert "Permission denied" in node.sh("ls", *options, status=126).err

    node.sh("true", name="private")  # Root has a login, and the node now has the image.
    done = node.sh("true", "--user", "ann", name="private", status=126)
    assert "cannot pull the image" in done.err
    if node.runtime == "apptainer":
        return
    node.runtime_says("import", "-", "localhost/own", input=containers.layer(), stderr=-3)
    run = ("run", "--user", "ann", "--image")
    assert "is not shared" in node.run(*run, "localhost/own", "--", "true", status=126).err
    node.runtime_says("tag", "localhost/own", "localhost/shared/own")
    node.run(*run, "localhost/shared/own", "--", "true")


def test_a_shipped_project_uses_the_images_packages(node, monkeypatch):
    (project := node.folder / "project").mkdir()
    (project / "requirements.txt").write_text("./no-such-package\n")
    monkeypatch.setattr(node, "cwd", project)
    node.sh("where >result", "--ship")
    assert (project / "result").read_text() == "in the image\n"


def test_an_executors_calls_run_in_the_image(node, monkeypatch, capfd):
    look = """
import os, subprocess
print(os.environ.get("OURS"), subprocess.check_output(["where"], text=True), end="")
open("written", "w").write(open("data").read())
"""
    (folder := node.folder / "notebook").mkdir()
    (folder / "data").write_text("read")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OURS", "not inherited")
    large = os.urandom(1 << 20)
    with runrig.Client(home=node.home.path) as client:
        with runrig.Executor(1, image=f"{node.registry}/python", client=client) as pool:
            pool.submit(exec, look).result()
            assert capfd.readouterr().out == "None in the image\n"
            assert (folder / "written").read_text() == "read"
            assert pool.submit(bytes, large).result() == large
            with pytest.raises(ModuleNotFoundError, match=r"add numpy==\S+ to the image"):
                pool.submit(exec, "import numpy").result()
            with pytest.raises(RuntimeWarning, match=r"joblib 0\.1, from the image"):
                pool.submit(exec, "import joblib").result()
        with runrig.Executor(1, image=f"{node.registry}/tiny", client=client) as pool:
            assert "choose an image that has Python 3." in str(pool.submit(int).exception())
    until(node.is_clear)


def test_another_accounts_executor_has_its_folder_or_its_project_in_the_image(node, monkeypatch):
    (folder := node.folder / "bobs").mkdir()
    (folder / "requirements.txt").write_text("./no-such-package\n")
    monkeypatch.chdir(folder)
    token = node.call("POST", "/users", {"name": "bob", "account": "nobody"})["token"]
    with runrig.Client(url=read_login(node.home.owner_login).url, token=token) as client:
        for ship, refusal in ((False, "Read-only|Permission denied"), (True, "never get it")):
            image = f"{node.registry}/python"
            with runrig.Executor(1, ship=ship, image=image, client=client) as pool:
                assert pool.submit(os.getuid).result() == NOBODY.pw_uid
                assert "requirements.txt" in pool.submit(os.listdir).result()
                assert (pool.submit(os.getcwd).result() == str(folder)) is not ship
                with pytest.raises(OSError, match=refusal):
                    pool.submit(os.mkdir, "made").result()
    until(node.is_clear)


def test_a_secret_is_in_nothing_that_the_runtime_shows(node):
    value, script = "a-value-to-hide", f'echo "$TOKEN"; exec {" ".join(MARKED)}'
    words = node.image("--secret", "TOKEN", "--", "sh", "-c", script)
    job = node.submit(*words, env={"TOKEN": value})
    assert until(sleepers)[0].environ()["TOKEN"] == value
    assert not [p for p in psutil.process_iter(["cmdline"]) if value in str(p.info["cmdline"])]
    if node.runtime != "apptainer":
        ident = node.runtime_says("ps", "--quiet").strip()
        assert value.encode() not in node.runtime_says("inspect", ident)
    node.run("cancel", job)
    node.wait(job)
    assert node.run("logs", job).out == "***\n"


def test_a_server_in_a_container_is_forwarded_and_its_outputs_so_far_are_fetched(node):
    port = free_port()
    script = f"echo inside > page; exec httpd -f -p 127.0.0.1:{port}"
    job = node.submit(*node.image("--output", "page", "--", "sh", "-c", script))
    until(lambda: any(tcp_table.listeners(port)))
    with runrig.Client(home=node.home.path) as client, client.job(job).forward(port) as opened:
        with contextlib.closing(HTTPConnection("127.0.0.1", opened.port)) as link:
            link.request("GET", "/page")
            assert link.getresponse().read() == b"inside\n"
        client.job(job).fetch(node.folder / "early", running=True)
    assert (node.folder / "early/page").read_text() == "inside\n"
    node.run("cancel", job)
