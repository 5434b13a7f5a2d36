"""Keeps `ssh` forwarding the gateway and the broker to a host that cannot reach them."""

import contextlib
import os
import signal
import subprocess

import psutil

from runrig_cluster.ssh import host, records
from runrig_cluster.ssh.records import SshNode
from runrig_shared.home import Home

_AGAIN_AND_AGAIN = 'while :; do "$@" 2> "$0"; sleep 5; done'
_OPTIONS = "BatchMode=yes ControlPath=none ExitOnForwardFailure=yes ServerAliveInterval=15"


def start(home: Home, node: SshNode) -> None:
    if not node.forwards or _running(home, node):
        return
    options = [*(f"-o{each}" for each in _OPTIONS.split()), *(f"-R{f}" for f in node.forwards)]
    argv = host.command(node.target, node.config, "-N", *options)
    # The outer shell leaves at once, so that the loop is nobody's child to wait for.
    loop = ["sh", "-c", _AGAIN_AND_AGAIN, str(records.path(home, node.name, "log")), *argv]
    detach = 'setsid "$@" < /dev/null > /dev/null 2>&1 & echo $! > "$0"'
    subprocess.run(["sh", "-c", detach, records.path(home, node.name, "pid"), *loop], cwd="/")


def stop(home: Home, node: SshNode) -> None:
    if process := _running(home, node):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        records.path(home, node.name, "pid").unlink()


def start_all(home: Home) -> None:
    for node in records.load(home).values():
        start(home, node)


def stop_all(home: Home) -> None:
    for node in records.load(home).values():
        stop(home, node)


def problem(home: Home, node: SshNode) -> str:
    log = records.path(home, node.name, "log")
    return log.read_text(errors="replace").strip() if log.exists() else ""


def _running(home: Home, node: SshNode) -> psutil.Process | None:
    with contextlib.suppress(FileNotFoundError, ValueError, psutil.Error):
        process = psutil.Process(int(records.path(home, node.name, "pid").read_text()))
        return process if str(records.path(home, node.name, "log")) in process.cmdline() else None
    return None
