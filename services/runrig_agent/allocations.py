"""Carries out the core's actions: allocations' folders on disk, and the runners that serve them."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runrig_agent import journal, messages, probe
from runrig_agent.messages import Journalled, Progressed, Recovered
from runrig_agent.pool import Pool, Runner
from runrig_agent.runner import slots
from runrig_shared.codec import pack, unpack
from runrig_shared.core import Action, Local, Query
from runrig_shared.events.orchestrator import Grant
from runrig_shared.files import sync_folder
from runrig_shared.store import Store

FORMAT = 1  # of an allocation's folder, and of what its runner understands

log = logging.getLogger("runrig.agent")


@dataclass
class _Open:
    id: int
    folder: Path
    grant: Grant
    reader: journal.Reader
    runner: Runner | None = None
    end: str | None = None


class Allocations(Store):
    def __init__(
        self, work: Path, node_name: str, pool: Pool, post: Callable[[Local], None]
    ) -> None:
        self._folder, self._slots = work / "allocations", work / "slots"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._slots.mkdir(mode=0o711, exist_ok=True)
        self._highest = os.open(work / "highest-allocation", os.O_RDWR | os.O_CREAT, 0o600)
        self._node_name, self._pool, self._post = node_name, pool, post
        self._open: dict[int, _Open] = {}

    @property
    def running(self) -> int:
        return sum(each.end is None for each in self._open.values())

    def adopt(self) -> None:
        """Take over what an earlier agent left."""
        adopted = set()
        for folder in sorted(self._folder.iterdir()):
            try:
                record = unpack((folder / "grant").read_bytes())
                ident, grant = int(folder.name), Grant.model_validate(record["grant"])
            except (OSError, ValueError, TypeError, KeyError, ValidationError) as error:
                log.warning("allocation %s is damaged, and counts as lost: %r", folder.name, error)
                shutil.rmtree(folder, ignore_errors=True)
                continue
            each = self._open[ident] = _Open(ident, folder, grant, journal.Reader(str(folder)))
            each.reader.read()
            each.end = each.reader.end
            if each.end is None:
                adopted.add(record["runner"])
                self._attach(each, self._pool.adopt(record["runner"], partial(self._died, each)))
        self._pool.forget_strangers(adopted)
        for slot in self._slots.iterdir():  # left by a loss of power; named for its allocation
            owner = slot.name.partition(".")[0]
            if not any(str(each.id) == owner and not each.end for each in self._open.values()):
                slots.remove(str(slot))
        self._pool.warm()

    def recover(self) -> Recovered:
        """Every journal, from its start."""
        digits = os.pread(self._highest, 20, 0)
        recovered = Recovered(max([int(digits) if digits.isdigit() else 0, *self._open]))
        for _, each in sorted(self._open.items()):
            each.reader.close()
            each.reader = journal.Reader(str(each.folder))
            recovered.allocations.append((each.grant, self._read(each)))
        return recovered

    def read(self, query: Query[Any]) -> Any:
        if not isinstance(query, messages.ReadSpool):
            return probe.memory_is_short()
        try:
            with open(self._folder / str(query.allocation) / query.name, "rb") as spool:
                return os.pread(spool.fileno(), query.size, query.offset)
        except OSError:
            return b""

    def close(self) -> None:
        for each in self._open.values():
            each.reader.close()
        os.close(self._highest)

    def perform(self, action: Action) -> None:
        match action:
            case messages.Start():
                self._start(action.allocation, action.grant)
            case messages.Tell(order):
                self._send(order.allocation, "order", order.model_dump(exclude={"grant"}))
            case messages.Abandon(ident):
                self._send(ident, "abandon")
            case messages.KillForMemory(ident, task, detail):
                self._send(ident, "kill", {"task": task, "detail": detail})
            case messages.Trim(ident, confirmed, spools) if ident in self._open:
                with suppress(OSError):
                    self._open[ident].reader.trim(confirmed)
                    for name in spools:
                        (self._open[ident].folder / name).unlink(missing_ok=True)
            case messages.Flush(ident) if ident in self._open:
                with suppress(OSError):
                    self._flush(self._open[ident].folder)
            case messages.Discard(ident) if ident in self._open:
                each = self._open.pop(ident)
                each.reader.close()
                shutil.rmtree(each.folder, ignore_errors=True)

    def _start(self, ident: int, grant: Grant) -> None:
        folder, fields, runner = self._folder / str(ident), grant.model_dump(), None
        try:
            runner = self._pool.take()
            os.pwrite(self._highest, b"%020d" % ident, 0)
            if grant.at_most_once:
                os.fsync(self._highest)  # so that not even a loss of power starts it again
            folder.mkdir(mode=0o700)
            record = {"format": FORMAT, "runner": runner.name, "grant": fields}
            (folder / "grant").write_bytes(pack(record))
            each = self._open[ident] = _Open(ident, folder, grant, journal.Reader(str(folder)))
        except OSError as error:
            log.error("cannot start allocation %d: %s", ident, error)
            shutil.rmtree(folder, ignore_errors=True)
            if runner:
                self._pool.give_back(runner, reusable=True)
            self._post(Journalled(ident, 0, [], "lost"))
            return
        runner.on_death = partial(self._died, each)
        self._attach(each, runner)
        opening = {"folder": str(folder), "slots": str(self._slots), "node": self._node_name}
        runner.send("open", {**opening, "grant": fields, "devices": {}, "staged": False})

    def _attach(self, each: _Open, runner: Runner | None) -> None:
        each.runner = runner
        if runner:
            runner.on_message = partial(self._heard, each)

    def _send(self, ident: int, kind: str, body: object = None) -> None:
        if (each := self._open.get(ident)) and each.runner:
            each.runner.send(kind, body)

    def _heard(self, each: _Open, heard: list[Any]) -> None:
        news = self._read(each)
        if news.entries or news.end:
            self._post(news)
        for position, *progress in [message for message in heard if message][-1:]:
            if position == each.reader.running:  # or the journal has its end already
                self._post(Progressed(each.id, *progress))

    def _died(self, each: _Open) -> None:
        each.runner = None
        news = self._read(each)
        if each.end is None:
            log.warning("the runner of allocation %d died; its tasks were stopped", each.id)
            news.end = each.end = "lost"
            if each.reader.slot:
                slots.remove(each.reader.slot)
        self._post(news)

    def _read(self, each: _Open) -> Journalled:
        first, entries = each.reader.count, each.reader.read()
        each.end = each.end or each.reader.end
        if each.runner and each.end:
            self._pool.give_back(each.runner, each.reader.reusable)
            each.runner = None
        elif each.runner and each.reader.damaged:
            log.error("the journal of allocation %d is damaged; stopping it", each.id)
            self._pool.dismiss(each.runner)
            each.runner = None
        return Journalled(each.id, first, entries, each.end)

    def _flush(self, folder: Path) -> None:
        for path in folder.iterdir():
            with open(path, "rb") as file:
                os.fsync(file.fileno())
        sync_folder(folder)
        sync_folder(self._folder)
