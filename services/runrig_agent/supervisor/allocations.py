"""Carries out the core's actions: allocations' folders on disk, and the runners that serve them."""

import asyncio
import logging
import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from runrig_agent.core import messages
from runrig_agent.core.messages import Journalled, Progressed, Recovered
from runrig_agent.hardware import capacity
from runrig_agent.hardware.machine_status import MachineStatus
from runrig_agent.ipc import journal
from runrig_agent.runner import messages as to_runner
from runrig_agent.runner.containers import container
from runrig_agent.runner.process import slots
from runrig_agent.runner.process.launch import Launcher
from runrig_agent.staging import manager
from runrig_agent.staging.context import Context
from runrig_agent.staging.manager import StagingManager
from runrig_agent.staging.storage.stores import Stores
from runrig_agent.staging.worker_manager import WorkerManager
from runrig_agent.supervisor.gpu_failures import GpuFailures
from runrig_agent.supervisor.grant_file import GrantFile
from runrig_agent.supervisor.iteration_sender import IterationSenders
from runrig_agent.supervisor.runner_pool import Pool, Runner
from runrig_agent.system.address import Route
from runrig_agent.system.threads import Background
from runrig_shared.events.orchestrator import Order
from runrig_shared.files.private_files import sync_folder
from runrig_shared.job.grant import Grant
from runrig_shared.service.core import Action, Local, Query
from runrig_shared.service.store import Store

OPEN_TIMEOUT = 10.0  # An exec may overtake the order for its allocation, and waits this long.

log = logging.getLogger("runrig.agent")


@dataclass
class OpenAllocation:
    id: int
    folder: Path
    saved: GrantFile
    reader: journal.Reader
    runner: Runner | None = None
    end: str | None = None
    staging: StagingManager | None = None  # Only where its attempts have files.
    use: to_runner.Use | None = None  # The last reading that was passed on.
    pids: Sequence[int] = ()  # Only where it has GPUs.

    @property
    def grant(self) -> Grant:
        return self.saved.grant

    def rewind(self) -> None:
        """Make the next read begin at the start of the journal."""
        self.reader.close()
        self.reader = journal.Reader(str(self.folder))


class AgentParts(NamedTuple):
    """What the allocations need from the rest of the agent."""

    work: Path
    node_name: str
    pool: Pool
    stores: Stores
    status: MachineStatus
    post: Callable[[Local], None]
    route: Callable[[], Route]
    iterations: IterationSenders
    start_relay: Callable[[], str]  # It returns the name of the relay's socket.
    shared_paths: Sequence[str]


class Allocations(Store):
    def __init__(self, parts: AgentParts) -> None:
        self._parts, self._post = parts, parts.post
        self._pool, self._stores = parts.pool, parts.stores
        self._folder, self._slots = parts.work / "allocations", parts.stores.slots
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._highest = os.open(parts.work / "highest-allocation", os.O_RDWR | os.O_CREAT, 0o600)
        self._open: dict[int, OpenAllocation] = {}
        self._background = Background()
        self._results = GpuFailures(parts.status, self.running, parts.post, self._background)
        parts.status.after_look.extend((self._name_gpu_holders, self._pass_on_look))

    def running(self) -> list[Grant]:
        return [each.grant for each in self._open.values() if each.end is None]

    @property
    def have_checkpoints(self) -> bool:
        return any(each.grant.spec.files.checkpoint for each in self._open.values())

    def job_with_key(self, key: str) -> int | None:
        for each in self._open.values():
            relay = each.saved.relay
            if relay and not each.end and secrets.compare_digest(relay.key, key):
                return each.grant.job
        return None

    async def opened(self, ident: int) -> OpenAllocation:
        """Find an allocation that has a runner."""
        for _ in range(round(OPEN_TIMEOUT / 0.05)):
            if ident in self._open:
                break
            await asyncio.sleep(0.05)
        if (each := self._open.get(ident)) and each.runner:
            self._pass_on(each, self._read(each))  # A task's start does not wake the agent.
        if not each or not each.runner:
            raise LookupError("its task is not running there")
        return each

    async def admit(self, ident: int, request: to_runner.RunExec, descriptors: list[int]) -> None:
        """Hand a command, and its streams, to an allocation's runner."""
        runner = (await self.opened(ident)).runner
        assert runner is not None
        await runner.send_exec(request, descriptors)

    async def save_checkpoints(self) -> None:
        for each in self._open.values():
            self._pass_on(each, self._read(each))
        await asyncio.gather(*(each.save_checkpoint() for each in self._managers()))

    async def halt(self) -> None:
        await asyncio.gather(self._background.close(), *(each.close() for each in self._managers()))

    async def adopt(self) -> None:
        """Take over what an earlier agent left."""
        adopted = set()
        for folder in sorted(self._folder.iterdir()):
            try:
                ident, saved = int(folder.name), GrantFile.read(folder)
            except (OSError, ValueError, TypeError, KeyError) as error:
                log.warning("allocation %s is damaged, and counts as lost: %r", folder.name, error)
                shutil.rmtree(folder, ignore_errors=True)
                continue
            each = self._register(ident, saved)
            adopted.add(self._take_over(each))
        self._pool.clear_all_but(set(filter(None, adopted)))
        owners = {str(each.id) for each in self._open.values() if each.staging or not each.end}
        for slot in self._slots.iterdir():  # A loss of power leaves some behind.
            if slot.name.partition(".")[0] not in owners and not self._stores.kept.has(slot.name):
                slots.remove(str(slot))
        self._pool.warm()

    def recover(self) -> Recovered:
        """Read every journal from its start."""
        digits = os.pread(self._highest, 20, 0)
        recovered = Recovered(max([int(digits) if digits.isdigit() else 0, *self._open]))
        for _, each in sorted(self._open.items()):
            if not each.staging:
                each.rewind()
            news = each.staging.recover() if each.staging else self._read(each)
            recovered.allocations.append((each.grant, news))
        return recovered

    def read(self, query: Query[Any]) -> Any:
        if not isinstance(query, messages.ReadSpool):
            return capacity.memory_is_short()
        try:
            with open(f"{self._folder}/{query.allocation}/{query.name}", "rb", 0) as spool:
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
                self._send(order.allocation, order)
                if (each := self._open.get(order.allocation)) and each.staging:
                    each.staging.obey(order)
            case messages.Abandon(ident):
                self._send(ident, to_runner.Abandon())
                if (each := self._open.get(ident)) and each.staging:
                    each.staging.abandon()
            case messages.KillForMemory(ident, task, detail):
                self._send(ident, to_runner.KillForMemory(task, detail))
            case messages.Trim(ident, confirmed, spools) if ident in self._open:
                with suppress(OSError):
                    self._trim(self._open[ident], confirmed, spools)
            case messages.Flush(ident) if ident in self._open:
                with suppress(OSError):
                    self._flush(self._open[ident].folder)
            case messages.Discard(ident) if ident in self._open:
                over = self._open.pop(ident)
                over.reader.close()
                shutil.rmtree(over.folder, ignore_errors=True)

    def _register(self, ident: int, saved: GrantFile) -> OpenAllocation:
        folder = self._folder / str(ident)
        self._open[ident] = OpenAllocation(ident, folder, saved, journal.Reader(str(folder)))
        return self._open[ident]

    def _take_over(self, each: OpenAllocation) -> str | None:
        """Adopt one allocation. Returns the name of its runner, if that is still needed."""
        self._read_afresh(each)
        self._pass_on_reports(each)
        if each.end:
            return None
        if each.saved.relay:
            self._parts.start_relay()
        each.runner = self._pool.adopt(each.saved.runner, partial(self._on_death, each))
        if each.runner:
            each.runner.on_message = partial(self._on_message, each)
        return each.saved.runner

    def _read_afresh(self, each: OpenAllocation) -> None:
        if each.saved.staged:
            each.staging = self._new_manager(each)
        entries, each.end = each.reader.read(), each.reader.end
        if each.staging:
            each.staging.adopt(entries, each.end)

    def _managers(self) -> list[StagingManager]:
        return [each.staging for each in self._open.values() if each.staging]

    def _new_context(self, each: OpenAllocation, grant: Grant, offline: bool = False) -> Context:
        launcher = Launcher(grant, self._parts.node_name, "", each.saved.devices)
        send = partial(self._send, each.id)
        return Context(each.folder, grant, launcher, self._stores, each.reader, send, offline)

    def _new_manager(self, each: OpenAllocation) -> StagingManager:
        kind = WorkerManager if each.grant.spec.tasks.worker else StagingManager
        return kind(self._new_context(each, each.grant), partial(self._results.post, each.grant))

    def _trim(self, each: OpenAllocation, confirmed: int, spools: list[str]) -> None:
        if each.staging:
            each.staging.trim(confirmed)
        each.reader.trim(confirmed)
        for name in spools:
            with suppress(FileNotFoundError):
                os.unlink(f"{each.folder}/{name}")

    def _start(self, ident: int, grant: Grant) -> None:
        folder, runner, relay = self._folder / str(ident), None, None
        devices = self._parts.status.devices(grant)
        self._parts.status.expect(grant)
        if grant.spec.ranks.nodes > 1:
            relay = to_runner.RankRelay(self._parts.start_relay(), secrets.token_hex(16))
        try:
            runner = self._pool.take()
            os.pwrite(self._highest, b"%020d" % ident, 0)
            if grant.at_most_once:
                os.fsync(self._highest)  # Not even a loss of power may start it again.
            folder.mkdir(mode=0o700)
            saved = GrantFile(grant, runner.name, devices, self._is_staged(grant), relay)
            saved.write(folder)
            each = self._register(ident, saved)
        except OSError as error:
            log.error("cannot start allocation %d: %s", ident, error)
            shutil.rmtree(folder, ignore_errors=True)
            if runner:
                self._pool.give_back(runner, reusable=True)
            self._post(Journalled(ident, 0, [], "lost"))
            return
        if saved.staged:
            each.staging = self._new_manager(each)
        self._hand_to(runner, each)

    def _is_staged(self, grant: Grant) -> bool:
        return manager.is_needed(grant) or self._stores.inspection is not None

    def _hand_to(self, runner: Runner, each: OpenAllocation) -> None:
        each.runner = runner
        runner.on_message = partial(self._on_message, each)
        runner.on_death = partial(self._on_death, each)
        runner.send(self._opening(each))

    def _opening(self, each: OpenAllocation) -> to_runner.Open:
        return to_runner.Open(
            grant=each.grant,
            folder=str(each.folder),
            slots=str(self._slots),
            node=self._parts.node_name,
            devices=each.saved.devices,
            staged=each.saved.staged,
            shared_paths=self._parts.shared_paths,
            route=None if each.grant.rank is None else self._parts.route(),
            relay=each.saved.relay,
        )

    def _send(self, ident: int, message: to_runner.Message | Order) -> None:
        if (each := self._open.get(ident)) and each.runner:
            each.runner.send(message)

    def _name_gpu_holders(self) -> None:
        """Each runner picks out its own, as only it knows all its processes, in a container too."""
        cards = self._parts.status.cards
        for each in self._open.values():
            if (reserved := each.grant.gpu_memory) and each.saved.keeps_gpu_limit:
                held = (cards[uuid].processes for uuid in each.grant.gpus if uuid in cards)
                if full := [[*sizes.items()] for sizes in held if sum(sizes.values()) > reserved]:
                    self._send(each.id, to_runner.GpuHolders(full))

    def _pass_on_look(self) -> None:
        cards, memory = self._parts.status.cards, {}
        for each in self._open.values():
            if held := [cards[uuid].processes for uuid in each.grant.gpus if uuid in cards]:
                memory[each.id] = max(sum(on.get(pid, 0) for pid in each.pids) for on in held)
        busy = {uuid: card.busy for uuid, card in cards.items() if card.busy is not None}
        self._post(messages.GpusSeen(busy, memory))

    def _on_message(self, each: OpenAllocation, progress: to_runner.Progress | None) -> None:
        self._pass_on(each, self._read(each))
        if progress is None:
            return
        position, task, attempt, memory, spooled, blob, use, each.pids = progress
        if use and use != each.use:
            each.use = use
            self._post(messages.UseRead(each.id, position, *use))
        if position == each.reader.running:  # Otherwise the journal already has its result.
            self._post(Progressed(each.id, task, attempt, memory, spooled))
        elif each.grant.spec.tasks.worker:
            self._post(Progressed(each.id, 0, 0, memory, (0, 0)))
        if isinstance(each.staging, WorkerManager):
            each.staging.want(blob)

    def _on_death(self, each: OpenAllocation) -> None:
        each.runner = None
        news = self._read(each)
        if each.end is None:
            log.warning("the runner of allocation %d died; its tasks were stopped", each.id)
            news.end = each.end = "lost"
            for slot in filter(None, (each.reader.slot, each.reader.lasting_slot)):
                slots.remove(slot)
            if folder := container.folder_of(str(each.folder)):
                slots.remove(folder)
                self._background.start(self._stores.images.remove_container(each.saved.runner))
        self._pass_on(each, news)

    def _pass_on_reports(self, each: OpenAllocation) -> None:
        if each.grant.spec.ranks.contract:
            self._parts.iterations.look(each.id, each.folder, each.grant, bool(each.end))

    def _pass_on(self, each: OpenAllocation, news: Journalled) -> None:
        self._pass_on_reports(each)
        if each.staging:
            each.staging.take(news.entries, news.end)
        elif news.entries or news.end:
            self._results.post(each.grant, news)

    def _read(self, each: OpenAllocation) -> Journalled:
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
        for path in filter(Path.is_file, folder.iterdir()):
            with open(path, "rb") as file:
                os.fsync(file.fileno())
        sync_folder(folder)
        sync_folder(self._folder)
