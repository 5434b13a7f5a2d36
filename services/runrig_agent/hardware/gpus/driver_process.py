"""Asks a driver in a child process, so that its crash or hang costs only its answer."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from runrig_agent.hardware.gpus import sysfs

TIME_LIMITS = {"nvml": 20.0, "amdgpu": 20.0, "opencl": 20.0}

_DRIVERS = os.path.join(os.path.dirname(__file__), "drivers")


class NoAnswer(Exception):
    """Its text completes a sentence that begins "the probe"."""


class TooSlow(NoAnswer):
    pass


class DriverProcess:
    def __init__(
        self, module: str, env: Mapping[str, str] | None = None, stays: bool = False
    ) -> None:
        """One that `stays` can be asked again, and must be closed."""
        self.killed = False
        self._limit, self._env, self._stays = TIME_LIMITS[module], env, stays
        self._argv = [sys.executable, _DRIVERS, module, str(self._limit)]
        self._argv += [sysfs.ROOT] if module == "amdgpu" else []
        self._process: subprocess.Popen[bytes] | None = None
        self._failure = "gave no answer"
        self.ask_again()

    def ask_again(self) -> None:
        self._deadline, self._output = time.monotonic() + self._limit, b""
        # A thread waits for it, since a process stuck in the kernel outlives even SIGKILL.
        self._waiter = threading.Thread(target=self._run, daemon=True)
        self._waiter.start()

    def close(self) -> None:
        """Let it exit once it has answered. This does not wait."""
        threading.Thread(target=self._end, daemon=True).start()

    @property
    def gone(self) -> bool:
        """Whether it has answered, or ended without an answer."""
        return not self._waiter.is_alive()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it has ended or run out of time, so that `answer` will not block."""
        left = max(0.0, self._deadline - time.monotonic())
        self._waiter.join(left if seconds is None else min(seconds, left))
        return self.gone or time.monotonic() >= self._deadline

    def answer(self) -> dict[str, Any]:
        """A child that is too slow is killed, and then has the same time again to exit."""
        if not self.killed:
            self.wait()
        process = self._process
        if self.killed or not self.gone or (process and process.returncode == -signal.SIGALRM):
            self.killed, self._deadline = True, time.monotonic() + self._limit
            if process:
                process.kill()
            raise TooSlow(f"passed its time limit of {self._limit:g} s")
        try:
            found: dict[str, Any] = json.loads(self._output)
        except ValueError:
            raise NoAnswer(self._failure) from None
        return found

    def _end(self) -> None:
        self._waiter.join()
        if self._process and self._process.returncode is None:
            self._process.communicate()

    def _run(self) -> None:
        if (process := self._process) and process.stdin:
            with suppress(OSError, ValueError):  # If it has died, its status says how.
                os.write(process.stdin.fileno(), b"\n")
        else:
            try:
                self._process = process = subprocess.Popen(
                    self._argv,
                    env=self._env,
                    stdin=subprocess.PIPE if self._stays else subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError as error:
                self._failure = f"could not start: {error.strerror}"
                return
        assert process.stdout is not None
        self._output = process.stdout.readline()
        if self._stays and self._output.endswith(b"\n"):
            return
        process.communicate()
        if process.returncode < 0:
            self._failure = f"crashed: {signal.strsignal(-process.returncode)}"
        elif process.returncode:
            self._failure = f"exited with status {process.returncode}"
