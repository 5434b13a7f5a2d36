"""A worker's life: it takes on the client's surroundings, initialises, and answers items."""

import contextlib
import json
import mmap
import os
import signal
import sys
from itertools import islice

from .calling import Caller, described
from .channel import MOST_PRINTED, Channel, Printed
from .wire import FORMAT, HEAD, Start


def main(home: str) -> None:
    """`home` is where the job's inputs put this program."""
    with open(os.path.join(home, "start.json"), "rb") as file:
        start = Start(**json.load(file))
    channel = Channel.take_over()
    _settle(start, os.path.dirname(home))
    if start.calls_per_process is None:
        _serve(start, home, channel, first=True)
        return
    # The node sees one process, whose children serve in turn.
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
    retired[0] = _serve(start, home, channel, first) == start.calls_per_process


def _settle(start: Start, slot: str) -> None:
    sys.argv = start.argv
    if start.folder:
        with contextlib.suppress(OSError):
            os.chdir(start.folder)
            os.environ["PWD"] = start.folder
    # For what cannot be shipped as source, such as a compiled module.
    sys.path += [each for each in (slot, *start.path) if each not in sys.path]


def _serve(start: Start, home: str, channel: Channel, first: bool) -> int:
    """How many items it answered."""

    def fetch(digest: str) -> bytes:
        try:
            with open(os.path.join(home, "parcels", digest), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return channel.parcel(digest)

    caller, printed = Caller(fetch, start.most - 2 * MOST_PRINTED), Printed(home)
    sys.modules["_runrig_boot"] = sys.modules["__main__"]
    sys.modules["__main__"] = caller.definitions.main
    if start.script and os.path.exists(start.script):  # multiprocessing's spawn runs it again
        caller.definitions.main.__file__ = start.script
    os.register_at_fork(after_in_child=channel.deafen)
    if start.initializer:
        try:
            caller.call(start.initializer)
        except BaseException as error:
            sys.stderr.write(printed.take().decode(errors="replace"))
            sys.exit(described(caller.explained(error)).rstrip())
    if first:
        channel.ready()
    count, process = 0, os.getpid()
    for item in islice(channel.items(), start.calls_per_process):
        failure, data = caller.answer(item)
        if os.getpid() != process:  # a forked copy came back from the function
            os._exit(0)
        text = printed.take()
        channel.answer(failure, HEAD.pack(FORMAT, len(text)), text, data)
        count += 1
        del data
    return count
