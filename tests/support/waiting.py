"""Waiting on conditions."""

import asyncio
import time

import psutil

TIMEOUT = 60


def until(condition, timeout=TIMEOUT):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {_where(condition)}"
        time.sleep(0.02)
    return value


async def eventually(condition, timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {_where(condition)}"
        await asyncio.sleep(0.005)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_suspended(process):
    """A shell whose child was stopped between vfork and exec waits for it, and is not stopped."""
    try:
        states = {each.status() for each in (process, *process.children(recursive=True))}
    except psutil.NoSuchProcess:
        return False
    stopped = psutil.STATUS_STOPPED
    return stopped in states and states <= {stopped, psutil.STATUS_DISK_SLEEP, psutil.STATUS_ZOMBIE}


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def _where(condition):
    code = getattr(condition, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
