"""A real cluster, driven by the command line as a user would drive it."""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from runrig_cluster.admin import start_stop
from runrig_shared.home import Home, read_login
from runrig_shared.net.http import Connection, Unreachable
from tests.support import described
from tests.support.folders import remove_kept_elsewhere
from tests.support.waiting import until

RUNRIG = str(Path(sys.executable).with_name("runrig"))

# A task that runs until the test lets it go: `sh -c GATE FILE`.
GATE = 'while [ ! -e "$0" ]; do sleep 0.02; done'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


class Cluster:
    def __init__(self, folder, program=RUNRIG):
        self.folder, self.program = folder, program
        self.home = Home(folder / "home")
        self.cwd = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("RUNRIG_", "OMP_"))}
        self.env["RUNRIG_HOME"] = str(self.home.path)
        self.prefix = []  # such as nsenter
        self.agents = {}
        self._started = []
        self._cleanups = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with process:
                process.kill()
        self.cwd = self.folder
        if self.agents:  # `down` would wait for those that were just killed to stop their tasks
            start_stop.stop(self.home)
        else:
            self.run("down", "--requeue", status=None)
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        for work in (self.home.agent, *(self.folder / name for name in self.agents)):
            remove_kept_elsewhere(work)
        self._cleanups.close()

    def run(self, *words, status=0, env=None, stdin=None):
        """`out` and `err` are the text of `stdout` and `stderr`."""
        done = subprocess.run(
            self._argv(words),
            env=self.env | (env or {}),
            cwd=self.cwd,
            input=stdin or b"",
            capture_output=True,
            timeout=200,
        )
        done.out, done.err = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        assert "Traceback" not in done.err, done.err
        assert status in (None, done.returncode), f"{words}: {done.returncode}\n{done.err}"
        return done

    def start(self, *words, env=None, prefix=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        # A shell may have started the tests with Ctrl-C ignored, which children inherit.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        options["env"] = self.env | (env or {})
        process = subprocess.Popen([*prefix, *self._argv(words)], cwd=self.cwd, **options)
        self._started.append(process)
        return process

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def submit(self, *words, **options):
        return int(self.run("submit", *words, **options).out)

    def refused(self, *words, **options):
        """The message, of a command that must exit as for bad input."""
        done = self.run(*words, status=2, **options)
        assert not done.stdout
        return done.err

    def call(self, method, path, body=None, token=None, **query):
        """Straight to the API, where the command line's start-up time would add up."""
        login = read_login(self.home.owner_login)
        with contextlib.closing(Connection(login._replace(token=token or login.token))) as gateway:
            answer = gateway.call(method, path, body, **query)
        described.check(method, path, answer)
        return answer

    def get(self, path, **query):
        def answered():
            with contextlib.suppress(Unreachable):
                return self.call("GET", path, **query)

        return until(answered)

    def job(self, job):
        return self.get(f"/jobs/{job}")

    def tasks(self, job):
        found, first = [], 0
        while first is not None:
            page = self.get(f"/jobs/{job}/tasks", first=first)
            found, first = found + page["tasks"], page["next"]
        return found

    def reasons(self, job):
        return [reason["code"] for reason in self.get(f"/jobs/{job}/why")["reasons"]]

    def nodes(self):
        return {node["name"]: node for node in self.get("/nodes")["nodes"]}

    def wait(self, job, timeout=120):
        """Its state at the end."""
        ended = until(
            lambda: (j := self.get(f"/jobs/{job}/wait", timeout=1))["ended"] and j, timeout
        )
        return ended["state"]

    def wait_running(self, job, count=1):
        until(lambda: self.job(job)["tasks"]["running"] == count)

    def join(self, name, *options, token=None, prefix=()):
        token = token or self.call("POST", "/invites", {})["token"]
        return self.start_agent(name, "--join", token, "--name", name, *options, prefix=prefix)

    def volunteer(self, name, *options, token=None, via=None):
        """An untrusted node with an owner of its own. Its tasks can read `commons`, and little
        else. `via` is a `Proxy` before the broker's MQTT listener."""
        token = token or self.call("POST", "/invites", {"untrusted": True})["token"]
        options += ("--broker-address", via.address) if via else ()
        return self.join(name, "--readable", self.commons, *options, token=token)

    @functools.cached_property
    def commons(self):
        """A folder that any account can read, for gates."""
        folder = Path(self._cleanups.enter_context(tempfile.TemporaryDirectory(prefix="runrig-")))
        folder.chmod(0o755)
        return folder

    def start_agent(self, name, *options, prefix=()):
        with open(self.folder / f"{name}.log", "ab") as log:
            work = self.folder / name
            words = ("agent", "--work-dir", work, *options)
            agent = self.start(*words, prefix=prefix, stdout=log, stderr=log)
        self.agents[name] = agent
        until(lambda: agent.poll() is not None or self.nodes().get(name, {}).get("connected"))
        assert agent.poll() is None, (self.folder / f"{name}.log").read_text()
        return agent

    def pids(self, name):
        if name == "broker":
            return [each["pid"] for each in self.json("status")["services"] if each["name"] == name]
        return [each["pid"] for each in self.get("/status")["services"] if each["name"] == name]

    def processes(self):
        """Every process that this cluster started, runners and the broker included."""
        found, inside = [], str(self.folder) + os.sep
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                places = [*process.cmdline(), process.environ().get("HOME", "")]
                places.append(os.readlink(f"/proc/{process.pid}/fd/2"))
                if process.pid != os.getpid() and any(p.startswith(inside) for p in places):
                    found.append(process)
        return found

    def faults(self):
        """What the services logged that they never should."""
        logs = [*self.home.logs.glob("*.log"), *self.folder.glob("*.log")]
        logs += [*self.folder.glob("*/runners.log"), self.home.agent / "runners.log"]
        texts = (log.read_text(errors="replace") for log in logs if log.exists())
        return [text[text.index("Traceback") :][:3000] for text in texts if "Traceback" in text]

    def _argv(self, words):
        return [
            *self.prefix,
            self.program,
            *(word if isinstance(word, bytes) else str(word) for word in words),
        ]
