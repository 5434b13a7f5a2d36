"""A real PostgreSQL: the system's if there is one, else conda-forge's."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from runrig_cluster.settings import Settings
from tests.support.programs.conda import installed
from tests.support.waiting import until

# It refuses to run as root.
AS_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def programs():
    if system := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return system[-1].parent
    return installed("postgresql") / "bin"


class Server:
    def __init__(self, folder):
        self._folder, self._programs = folder, programs()
        free = Settings(owner="")
        free.choose_ports()
        self._port = free.ports["gateway"]
        initdb = [
            self._programs / "initdb",
            "-D",
            folder,
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, cwd="/", **AS_USER)

    def start(self):
        argv = [
            self._programs / "postgres",
            "-D",
            self._folder,
            "-h",
            "127.0.0.1",
            "-p",
            str(self._port),
        ]
        self._process = subprocess.Popen(
            [*argv, "-k", ""], stderr=subprocess.DEVNULL, cwd="/", **AS_USER
        )
        until(self._answers)

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def url(self, name="postgres"):
        return f"postgresql://test@127.0.0.1:{self._port}/{name}"

    def execute(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        self.execute(f"CREATE DATABASE {(name := 'd' + secrets.token_hex(4))}")
        return self.url(name)

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True


@contextlib.contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        if AS_USER:
            shutil.chown(folder, AS_USER["user"])
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()
