"""Starting a task's process: its account, its environment, and why it would not start."""

import copy
import errno
import fcntl
import os
import pwd
import signal
import termios
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from runrig_agent.runner.messages import Image
from runrig_agent.runner.process.ulimits import Ulimits
from runrig_agent.runner.sandbox.confinement import Confinement
from runrig_agent.system import syscalls
from runrig_shared.job import same_folder, template
from runrig_shared.job.grant import Grant, Identity
from runrig_shared.job.process import redirection
from runrig_shared.units import MILLI, from_millicpus

PLAIN_PATH = "/usr/local/bin:/usr/bin:/bin"
MARK = "RUNRIG_RUNNER"  # It finds a dead runner's tasks where there is no cgroup.

# For the jobs of a user who was given no uid. The gateway gives out higher ones.
UIDS_BY_NAME = range(1_700_000_000, 1_800_000_000)

_TEMPORARY = ("TMPDIR", "TMP", "TEMP")
# A job that a task submits gets neither of the first two. The last would renumber AMD's cards.
_NEVER_INHERITED = ("RUNRIG_SETUP", "RUNRIG_GPU_MEMORY", "ROCR_VISIBLE_DEVICES")
_OF_AN_ATTEMPT = (b"RUNRIG_TASK_INDEX", b"RUNRIG_ATTEMPT", b"RUNRIG_ITEM")
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# For a signal that is not named, glibc makes a second system call in the child.
_EVERY_SIGNAL = [*map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})]


class StartFailed(Exception):
    def __init__(self, detail: str, exit_code: int = 126, errno: int | None = None) -> None:
        super().__init__(detail)
        self.errno = errno
        self.exit_code = exit_code  # A shell would give the same.


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str

    @property
    def is_foreign(self) -> bool:
        return self.uid != os.geteuid()

    def give(self, file: str | int) -> None:
        if self.is_foreign:
            os.chown(file, self.uid, self.gid)


class _Launch(NamedTuple):
    argv: Sequence[str]
    folder: str
    pipes: dict[int, int]
    terminal: str | None
    paths: dict[int, str]
    image: Image | None  # With it, `argv` is a container runtime's.


def choose_account(identity: Identity) -> Account:
    """Use the agent's account. Under root, use the user's, or else a uid that is theirs alone."""
    if os.geteuid() != 0 or identity.as_root:
        own = Account(str(os.geteuid()), os.geteuid(), os.getegid(), "/")
        with suppress(KeyError):  # A container may run as a user that it does not list.
            own = _listed(pwd.getpwuid(own.uid))
        return own
    with suppress(KeyError):
        if (account := _listed(pwd.getpwnam(identity.account))).uid != 0:
            return account
    user = identity.user
    uid = identity.uid or UIDS_BY_NAME[zlib.crc32(user.encode()) % len(UIDS_BY_NAME)]
    return Account(f"runrig-{uid}", uid, uid, "/")


def _listed(entry: pwd.struct_passwd) -> Account:
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)


class Launcher:
    """Starts the tasks of one grant."""

    def __init__(
        self,
        grant: Grant,
        node: str,
        runner: str,
        devices: dict[str, str],
        confinement: Confinement | None = None,
    ) -> None:
        millicpus, execution, tasks = grant.room.millicpus, grant.spec.execution, grant.spec.tasks
        driven_job = grant.spec.role.drives
        self.account = account = choose_account(grant.identity)
        self.foreign = account.is_foreign
        self.folder = "/"  # It is the folder that was last described.
        self._grant, self._confinement, self._setup = grant, confinement, ""
        self.groups = os.getgrouplist(account.name, account.gid) if self.foreign else []
        self._programs: dict[str, str] = {}
        self._node, self._paths = node, dict[int, str]()  # The paths replace its streams.
        needs_flushing = (tasks.worker and not tasks.function) or driven_job is not None
        self._ulimits = Ulimits(execution.rlimits)
        env = {
            **({} if execution.inherits_env else _plain_environment(account)),
            **({} if "OMP_NUM_THREADS" in execution.env else _threads(millicpus)),
            **({"PYTHONUNBUFFERED": "1"} if needs_flushing else {}),
            **{name: text for name, text in execution.env.items() if name not in _NEVER_INHERITED},
            **devices,
            "RUNRIG_JOB_ID": str(grant.job if driven_job is None else driven_job),
            "RUNRIG_NODE": node,
            "RUNRIG_CPUS": str(from_millicpus(millicpus or MILLI)),  # A driver reserves none.
            MARK: runner,
        }
        self._path = self._own_path = env.get("PATH", PLAIN_PATH)
        self._environments_path = ""
        self._temporary = {name: env[name] for name in _TEMPORARY if env.get(name)}
        self._env = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}

    def for_job(self, grant: Grant) -> "Launcher":
        """Copy an unused launcher for a job of its line that has the same environment."""
        other = copy.copy(self)
        other._grant, other._env = grant, self._env | {b"RUNRIG_JOB_ID": b"%d" % grant.job}
        return other

    def find_folder(self, shared_paths: Sequence[str]) -> bool:
        """Return False if the job needs a folder that this node lacks."""
        folder, origin = self._grant.spec.execution.folder, self._grant.spec.execution.origin
        if not origin:
            return folder is None or os.path.isdir(folder)
        is_here = same_folder.is_here(origin, shared_paths)
        if is_here and folder is None:  # An Executor's worker goes there if it can.
            self.add({"RUNRIG_SUBMIT_DIR": origin.path})
        return is_here or folder is None

    def use_setup(self, folder: str) -> None:
        self._setup = folder
        self._use({"RUNRIG_SETUP": folder})

    def use_environment(self, variables: Mapping[str, str]) -> None:
        """Its PATH comes after the setup's, and before the task's own."""
        self._environments_path = variables.get("PATH", "")
        self._use(variables)

    def _use(self, variables: Mapping[str, str]) -> None:
        paths = (self._setup and f"{self._setup}/bin", self._environments_path, self._own_path)
        self._path, self._programs = ":".join(filter(None, paths)), {}
        self.add({**variables, "PATH": self._path})

    def add(self, env: dict[str, str]) -> None:
        self._env |= {os.fsencode(name): os.fsencode(value) for name, value in env.items()}

    def environment(self) -> dict[str, str]:
        return {os.fsdecode(name): os.fsdecode(value) for name, value in self._env.items()}

    def describe(
        self, task: int, attempt: int, item: template.Item, folder: str
    ) -> tuple[Sequence[str], dict[bytes, bytes]]:
        """Return an attempt's arguments and environment, and keep them for `start`."""
        grant, env = self._grant, self._env
        execution, tasks = grant.spec.execution, grant.spec.tasks
        argv, self.folder = execution.command, folder
        if grant.line:
            (_, task), item = grant.task_of(task), None
        env[b"PWD"] = os.fsencode(folder)
        if self._confinement:  # It may write nowhere else.
            env[b"HOME"] = env[b"TMPDIR"] = env[b"PWD"]
            self._temporary = {}
        if tasks.worker:
            for name in _OF_AN_ATTEMPT:
                env.pop(name, None)
            return argv, env
        if any(paths := (execution.stdin, execution.stdout, execution.stderr)):
            values = {"job": grant.job, "index": task, "attempt": attempt, "node": self._node}
            self._paths = {
                number: redirection.fill(path, **values, rank=grant.rank or 0)
                for number, path in enumerate(paths)
                if path
            }
        if tasks.sweep:
            argv = tuple(template.fill(argv, task, item, tasks.columns))
        env[b"RUNRIG_TASK_INDEX"] = b"%d" % task
        if grant.spec.files.hides_index and item is not None:  # It is not in the cache's key.
            del env[b"RUNRIG_TASK_INDEX"]
        env[b"RUNRIG_ATTEMPT"] = b"%d" % attempt
        env[b"RUNRIG_ITEM"] = os.fsencode(template.item_text(task, item, tasks.columns))
        return argv, env

    def start(
        self,
        argv: Sequence[str],
        folder: str,
        pipes: dict[int, int],
        terminal: str | None = None,
        redirected: bool = False,
        image: Image | None = None,
    ) -> int:
        """Start a process in the environment last described. `pipes` are keyed by its descriptors.

        Where its stdin is a terminal, `terminal` is the type of that.
        """
        os.umask(self._grant.spec.execution.umask)
        try:
            paths = self._paths if redirected else {}
            is_special = self.foreign or self._confinement or terminal or image
            if is_special or paths or self._ulimits.need_fork:
                return self._fork(_Launch(argv, folder, pipes, terminal, paths, image))
            _enter(folder)
            self._make_temporary_folders()
            return self._spawn(argv, pipes)
        finally:
            os.umask(0o077)
            os.chdir("/")  # An idle runner must not keep a disk from being unmounted.

    def _spawn(self, argv: Sequence[str], pipes: dict[int, int]) -> int:
        program = self._programs.get(argv[0]) or _find(argv[0], self._path)
        try:
            self._ulimits.apply()
            pid = os.posix_spawn(
                program,
                list(argv),
                self._env,
                file_actions=[(os.POSIX_SPAWN_DUP2, pipe, n) for n, pipe in pipes.items()],
                setpgroup=0,
                setsigdef=_EVERY_SIGNAL,
            )
        except (OSError, ValueError) as error:
            self._programs = {}
            raise _diagnose(program, error) from None
        finally:
            self._ulimits.undo()
        self._programs = {argv[0]: program}
        return pid

    def _fork(self, launch: _Launch) -> int:
        """Fork where posix_spawn will not do: it can neither confine nor change the account."""
        read_end, write_end = os.pipe()
        try:
            if (pid := os.fork()) == 0:
                self._become_task(launch, write_end)
        except OSError as error:
            os.close(read_end)
            raise _diagnose(launch.argv[0], error) from None
        finally:
            os.close(write_end)
        with open(read_end, "rb") as pipe:
            failure = pipe.read()  # A successful exec closes the other end.
        if failure:
            os.waitpid(pid, 0)
            raise StartFailed(f"{failure[1:].decode()} (as {self.account.name})", failure[0])
        return pid

    def _become_task(self, launch: _Launch, write_end: int) -> NoReturn:
        argv, folder, pipes, terminal, paths, image = launch
        program = argv[0]
        try:
            try:
                self._detach(pipes, terminal)
                for number, pipe in pipes.items():
                    self.account.give(pipe)  # Allow /dev/stdout.
                    os.dup2(pipe, number)
                for ignored in _IGNORED_BY_PYTHON:
                    signal.signal(ignored, signal.SIG_DFL)
                if image:
                    self._become_runtime(launch, image)
                if self._confinement:
                    self._confinement.lower()
                if self.foreign:
                    with suppress(OSError):  # Most containers forbid it.
                        syscalls.hide_other_accounts()
                    os.setgroups(self.groups)
                    os.setgid(self.account.gid)
                    os.setuid(self.account.uid)
                _enter(folder)
                if self._confinement:
                    own = filter(None, (folder, self._setup))
                    self._confinement.confine(own, gpus=bool(self._grant.gpus))
                self._make_temporary_folders()
                self._redirect(paths)
                program = _find(program, self._path)
                self._ulimits.apply()
                os.execve(program, list(argv), self._env)
            except (OSError, ValueError) as error:
                raise _diagnose(program, error) from None
        except StartFailed as failure:
            os.write(write_end, bytes([failure.exit_code]) + str(failure).encode(errors="replace"))
        finally:
            os._exit(126)

    def _become_runtime(self, launch: _Launch, image: Image) -> NoReturn:
        """Even for a runtime that needs root, the account enters the folder and opens the files."""
        if self.foreign:
            os.setgroups(self.groups)
            (os.setgid if image.rootless else os.setegid)(self.account.gid)
            (os.setuid if image.rootless else os.seteuid)(self.account.uid)
        _enter(launch.folder)
        self._redirect(launch.paths)
        if self.foreign and not image.rootless:
            os.seteuid(0)
            os.setegid(os.getgid())
            os.setgroups([])
        os.chdir("/")
        os.umask(0o022)
        os.execve(launch.argv[0], list(launch.argv), image.env)

    def _make_temporary_folders(self) -> None:
        """Make the submitter's folders if they are missing here. That is safer than naming another,
        since a script may empty its $TMPDIR."""
        for name, folder in self._temporary.items():
            if not _is_writable(folder):
                with suppress(OSError):
                    os.makedirs(folder, 0o700)
                folder = folder if _is_writable(folder) else "/tmp"
            self.add({name: folder})

    def _redirect(self, paths: dict[int, str]) -> None:
        for number, path in paths.items():
            flags = os.O_RDONLY
            if number:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                flags |= 0 if self._grant.spec.execution.append else os.O_TRUNC
                with suppress(OSError):  # Opening the file gives a better error.
                    os.makedirs(os.path.dirname(path), exist_ok=True)
            try:  # A pipe with nobody at its other end must not hold the runner.
                os.dup2(os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666), number)
            except OSError as error:
                stream = redirection.STREAMS[number]
                raise StartFailed(f"cannot open {path} as its {stream}: {error.strerror}") from None
            os.set_blocking(number, True)

    def _detach(self, pipes: dict[int, int], terminal: str | None) -> None:
        if terminal:
            os.setsid()
            fcntl.ioctl(pipes[0], termios.TIOCSCTTY, 0)
            self.add({"TERM": terminal})
        else:
            os.setpgid(0, 0)


def _plain_environment(account: Account) -> dict[str, str]:
    names = {"USER": account.name, "LOGNAME": account.name}
    return {"PATH": PLAIN_PATH, "HOME": account.home, "LANG": "C.UTF-8", **names}


def _threads(millicpus: int) -> dict[str, str]:
    """RUNRIG_THREADS tells a job submitted from this one that nobody chose OMP_NUM_THREADS."""
    return dict.fromkeys(("OMP_NUM_THREADS", "RUNRIG_THREADS"), str(max(1, millicpus // MILLI)))


def _is_writable(folder: str) -> bool:
    return os.access(f"{folder}/.", os.W_OK)


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise StartFailed(f"cannot enter the folder {folder}: {error.strerror}") from None


def _find(name: str, path: str) -> str:
    if "/" in name:
        return name
    for folder in path.split(":"):
        program = f"{(folder or '.').rstrip('/')}/{name}"
        if os.access(program, os.X_OK) and os.path.isfile(program):
            return program
    hint = f", which is {path}: see --env PATH and --setup" if path == PLAIN_PATH else ""
    raise StartFailed(f"the program {name!r} was not found on the task's PATH{hint}", 127)


def _diagnose(program: str, error: OSError | ValueError) -> StartFailed:
    number = getattr(error, "errno", None)
    if number == errno.ENOEXEC:
        return StartFailed(f"{program} is not a program: a script needs a #! line")
    if number != errno.ENOENT:
        return StartFailed(f"cannot run {program}: {getattr(error, 'strerror', error)}")
    try:
        with open(program, "rb") as script:
            first = script.readline(256)
    except OSError:
        return StartFailed(f"the program {program} was not found", 127)
    if first.startswith(b"#!") and first.endswith(b"\r\n"):
        return StartFailed(f"{program} has Windows (CRLF) line ends: convert it with dos2unix")
    named = f" {first[2:].strip().decode(errors='replace')}" if first.startswith(b"#!") else ""
    return StartFailed(f"the interpreter{named} that {program} needs was not found", 127)
