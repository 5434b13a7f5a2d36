"""A real PgBouncer, with its default settings, before a test's PostgreSQL."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import sqlalchemy as sa

from runrig_cluster.settings import Settings
from tests.support.programs.postgres import AS_USER
from tests.support.waiting import until


@contextlib.contextmanager
def behind_pgbouncer(url, mode):
    """Gives the URL that reaches the same database through it."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pgbouncer")
    server, free = sa.make_url(url), Settings(owner="")
    free.choose_ports()
    port = free.ports["gateway"]
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "users").write_text(f'"{server.username}" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.host} port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {folder}/users\npool_mode = {mode}\n"
        )
        for file in folder.iterdir():
            file.chmod(0o644)
        argv = [program, "--quiet", folder / "pgbouncer.ini"]
        with subprocess.Popen(argv, cwd="/", **AS_USER) as process:
            try:
                until(lambda: _listens(port))
                yield server.set(port=port).render_as_string()
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
