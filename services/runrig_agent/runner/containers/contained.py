"""Tasks and workers whose processes are in a container.

The runtime's client is the runner's child, and carries the streams. Signals and limits bypass it:
they apply to the processes inside, just as they do to a plain task's.
"""

import math
import os
import signal
import time
from collections.abc import Sequence
from typing import Self

from runrig_agent.runner.containers import arguments, script
from runrig_agent.runner.containers.container import Container
from runrig_agent.runner.messages import Image, Open
from runrig_agent.runner.process.launch import MARK, Launcher, StartFailed
from runrig_agent.runner.process.pipes import Pipes
from runrig_agent.runner.process.processes import KILL_AGAIN, Ending, Processes
from runrig_agent.runner.process.task import Task
from runrig_agent.runner.worker.process import Worker
from runrig_agent.system import process_tree
from runrig_shared.units import format_time

START_TIMEOUT = 600.0  # Rootless Podman may first copy the whole image.
END_TIMEOUT = 600.0  # It has the rest of the output to pass on, and the task's files to delete.
STOP_TIMEOUT = 10.0  # This applies once a task that was stopped has been killed.
RUNTIME_MEMORY = 128 << 20  # The runtime's own processes are in the task's cgroup too.


class Contained(Processes):
    _container: Container | None = None  # It is None once the runtime's client has exited.
    _failure: Ending | None = None
    _give_up_at: float | None = None  # The runtime must start or end the container by then.
    _has_begun = _is_released = False

    def inside(self, image: Image, opening: Open, pipes: Pipes) -> Self:
        self._image, self._opening, self._watched = image, opening, pipes
        return self

    @property
    def _needs_watchdog(self) -> bool:
        """The cgroup's limit allows for the runtime, and may not reach Docker's processes."""
        return self._limits.memory is not None

    def spawn(
        self,
        launcher: Launcher,
        argv: Sequence[str],
        folder: str,
        pipes: dict[int, int],
        redirected: bool = False,
    ) -> None:
        if (group := self._limits.group) and self._limits.memory:
            group.limit_next_task(self._limits.memory + RUNTIME_MEMORY)
            group.offer_to_oom_killer(False)
        env, self._program, self._folder = launcher.environment(), argv[0], folder
        container = Container(self._opening, self._image, env[MARK], launcher.account)
        if self._opening.grant.spec.tasks.function:  # Its worker goes on to the client's folder.
            folder = env.get("RUNRIG_SUBMIT_DIR", folder)
        try:
            try:
                self._prepare(container, argv, env)
                start = arguments.to_start(self._plan(launcher, container, env, folder))
            except OSError as error:
                raise StartFailed(f"cannot prepare its container: {error}") from None
            self.pid = launcher.start(start, folder, pipes, None, redirected, self._image)
        except StartFailed:
            container.close()
            raise
        self._container, self._deadline = container, None
        self._give_up_at = time.monotonic() + START_TIMEOUT
        self._watched.watch(container.report_pipe, self._read_report)

    def members(self) -> list[int]:
        if not self._container:
            return super().members()
        execs = [pid for each in self.on_exit for pid in (each, *process_tree.descendants(each))]
        return self._container.members() + execs

    def wake_at(self) -> float:
        # No signal tells the runner that the last process in the container has gone.
        is_emptying = self._container and self._status is not None and not self._is_released
        soon = time.monotonic() + KILL_AGAIN if is_emptying else None
        return min(filter(None, (super().wake_at(), self._give_up_at, soon)))

    def tend(self, now: float) -> bool:
        news = super().tend(now)
        if not (container := self._container):
            return news
        if self._status is not None and not self._is_released and not container.members():
            self._release(container, now)
        elif self._give_up_at and now >= self._give_up_at:
            if not self._has_begun and not self._verdict:
                self._fail(f"{self._image.runtime} took over {format_time(START_TIMEOUT)}")
            self._give_up_at = None
            process_tree.send([self.pid], signal.SIGKILL)  # `_collect` removes the container.
        return news

    def _kill(self) -> None:
        super()._kill()
        if self._container and (self.stopped or self._evicted):
            self._give_up_at = min(self._give_up_at or math.inf, time.monotonic() + STOP_TIMEOUT)

    def _prepare(self, container: Container, argv: Sequence[str], env: dict[str, str]) -> None:
        container.prepare(self._script(argv, env))

    def _script(self, argv: Sequence[str], env: dict[str, str], direct: bool = False) -> bytes:
        execution, folder = self._opening.grant.spec.execution, os.path.realpath(self._folder)
        home = {} if "HOME" in execution.env else {"HOME": f"{arguments.CONTROL}/home"}
        env = env | home | {"PWD": folder}
        return script.write(argv, folder, env, execution.umask, execution.rlimits, direct)

    def _plan(
        self, launcher: Launcher, container: Container, env: dict[str, str], folder: str
    ) -> arguments.Plan:
        shared = [
            path for path in self._opening.shared_paths if path != "/" and os.path.isdir(path)
        ]
        own = (env.get("RUNRIG_SETUP"), self._folder if folder != self._folder else None)
        return arguments.Plan(
            image=self._image,
            runner=env[MARK],
            account=launcher.account,
            groups=launcher.groups or os.getgroups(),
            control=container.folder,
            folder=folder,
            other_folders=[*filter(None, own), *shared],
            gpus=bool(self._opening.grant.gpus),
            nvidia=bool(self._opening.devices.get("CUDA_VISIBLE_DEVICES")),
        )

    def _main(self) -> list[int]:
        return self._container.members()[:1] if self._container and self._status is None else []

    def _read_report(self, now: float) -> bool:
        if not (container := self._container):
            return False
        container.read_report()
        report = container.report
        if not self._has_begun and script.READY in report:
            self._begin(container)
        if script.NO_FOLDER in report:
            self._fail(f"it cannot enter the folder {self._folder}")
        if script.NO_PROGRAM in report:
            detail = f"the program {self._program!r} was not found in its container"
            self._failure = Ending("start-failed", 127, None, detail)
        if self._status is None and (status := script.wait_status(report)) is not None:
            self._main_exited(status)
        return True

    def _begin(self, container: Container) -> None:
        """Put the container under the task's limits, and start the command and its clock."""
        self._has_begun, self._give_up_at = True, None
        if not (pids := container.find_processes()):
            self._fail(f"{self._image.runtime} did not start it on this machine")
        if self._verdict or not pids:
            self._release(container, time.monotonic())
            return
        if self._limits.group:
            self._limits.group.take_in(pids, offer_to_oom_killer=bool(self._limits.memory))
        self._start_clock()
        container.open_gate()

    def _release(self, container: Container, now: float) -> None:
        self._is_released = True
        if self._opening.grant.spec.role.drives is None:  # A driver's output may wait for long.
            self._give_up_at = self._give_up_at or now + END_TIMEOUT
        if container.init:
            self._cpu_time = process_tree.cpu_time(container.init)
        container.release()

    def _collect(self, pid: int, status: int, usage: object) -> None:
        """What the runtime's own processes used is not the task's."""
        if pid != self.pid or not (container := self._container):
            return
        self._read_report(time.monotonic())
        if status or not self._is_released:
            container.remove()
        self._watched.forget(container.report_pipe)
        container.close()
        self._container = self._give_up_at = None
        if not self._has_begun and not self._failure:
            self._fail(f"its stderr has {self._image.runtime}'s reason. An image needs /bin/sh")
        if self._status is None:
            self._main_exited(signal.SIGKILL)  # That is what ends a container's processes.
        elif status and not self._verdict:  # The client carries the output, so some may be lost.
            self._verdict = ("lost", f"{self._image.runtime} failed as its container ended")

    def _fail(self, cause: str) -> None:
        self._failure = Ending("start-failed", 126, None, f"its container did not start: {cause}")

    def _ending(self) -> Ending:
        ending = super()._ending()
        return ending if self._verdict else self._failure or ending


class ContainedTask(Contained, Task):
    pass


class ContainedWorker(Contained, Worker):
    def _prepare(self, container: Container, argv: Sequence[str], env: dict[str, str]) -> None:
        direct = self._opening.grant.spec.tasks.function
        container.prepare(self._script(argv, env, direct))
        for number, name in script.DIRECT.items() if direct else ():
            self._add_stream(container.make_pipe(name), number)
