"""Runs a worker: it adopts the client's surroundings, initialises, and then answers items."""

import contextlib
import json
import mmap
import os
import signal
import sys
import warnings
from itertools import islice

from .caller import Caller, format_traceback
from .channel import Channel
from .importer import PACKAGES
from .memory import Bytes
from .reporting import WarningForwarder, open_streams
from .stray_files import StrayFiles
from .wire import Start


def main(home: str) -> None:
    """`home` is where the job's inputs put this program."""
    with open(os.path.join(home, "start.json"), "rb") as file:
        start = Start(**json.load(file))
    channel = Channel()
    shares_folder = _adopt_surroundings(start, home)
    slot = None if shares_folder else StrayFiles(os.path.dirname(home))
    if start.calls_per_process is None:
        _serve(start, home, slot, channel, first=True)
        return
    # The node sees one process. Its children serve in turn, and set `retired` to be replaced.
    retired, first = mmap.mmap(-1, 1), True
    while child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            with contextlib.suppress(OSError):
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        if not retired[0]:
            sys.exit(status)
        retired[0], first = 0, False
        channel.forget_item()  # A child has answered it.
    retired[0] = _serve(start, home, slot, channel, first) == start.calls_per_process


def _adopt_surroundings(start: Start, home: str) -> bool:
    """Return whether this node shares the client's folder."""
    sys.argv = start.argv
    for name, value in start.env.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    open_streams()
    sys.path.remove(home)
    sys.path.append(os.path.dirname(home))
    if folder := os.environ.pop("RUNRIG_SUBMIT_DIR", None):
        os.chdir(folder)
        os.environ["PWD"] = folder
        # These are for what cannot be shipped as source, such as a compiled module.
        sys.path += [each for each in start.path if each not in sys.path]
    return bool(folder)


def _serve(start: Start, home: str, slot: StrayFiles | None, channel: Channel, first: bool) -> int:
    """Return how many items were answered. With `slot`, the client's folder is not here."""

    def fetch(digest: str) -> Bytes:
        try:
            with open(os.path.join(home, "blobs", digest), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return channel.blob(digest)

    caller = Caller(fetch, start.max_answer_bytes)
    caller.lacks_folder = slot is not None
    sys.modules["_runrig_boot"] = sys.modules["__main__"]
    sys.modules["__main__"] = main = caller.definitions.modules["__main__"]
    if start.script and os.path.exists(start.script) and not slot:
        main.__file__ = start.script  # multiprocessing's spawn runs it again.
    os.register_at_fork(after_in_child=channel.disconnect)
    warnings.showwarning = warned = WarningForwarder()
    if os.path.exists(os.path.join(home, PACKAGES)):
        from . import software  # Other workers start sooner without it.

        software.adopt(home, start.path, caller, channel.installing)
    try:
        if channel.item:  # This worker has restarted, so as to initialise with these modules.
            caller.take_modules(channel.item)
        with channel.installing():
            _initialize(start, caller)
    except BaseException as error:
        sys.exit(format_traceback(caller.explain(error)).rstrip())
    if slot:
        slot.allow_present()
        caller.checks.insert(0, slot.check)
    # A reload would leave the old code in other modules, in globals and in the initializer's work.
    caller.importer.on_edit = channel.restart
    if first and not channel.item:
        channel.ready()
    count, process = 0, os.getpid()
    for item in islice(channel.items(), start.calls_per_process):
        failure, parts = caller.answer(item)
        if os.getpid() != process:  # A forked copy came back from the function.
            os._exit(0)
        _flush()
        warned.forget()
        channel.answer(failure, *parts)
        count += 1
        del parts
    return count


def _initialize(start: Start, caller: Caller) -> None:
    caller.call(start.settings)
    for item in start.registrations:
        with contextlib.suppress(ImportError):  # No call may need it.
            caller.call(item)
    if start.initializer:
        caller.call(start.initializer)


def _flush() -> None:
    """Python runs unbuffered, but a function may have put a buffer in front of a stream."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105
            stream.flush()
        except (OSError, ValueError, AttributeError):  # A function closed it.
            pass
