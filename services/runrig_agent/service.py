"""The agent, put together: a work folder, a pool of runners, and the core on the runtime."""

import asyncio
import fcntl
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from runrig_agent.core import messages
from runrig_agent.core.agent import AgentCore, Dismissed
from runrig_agent.hardware import capacity
from runrig_agent.hardware.machine_status import MachineStatus
from runrig_agent.hardware.measuring import measure
from runrig_agent.runner.sandbox.confinement import Confinement
from runrig_agent.staging.storage import images, object_hashing
from runrig_agent.staging.storage.disk import Disk
from runrig_agent.staging.storage.disk_backoff import DiskBackoff
from runrig_agent.staging.storage.inspection import Inspection, Moment
from runrig_agent.staging.storage.quota import Quota
from runrig_agent.staging.storage.stores import Stores
from runrig_agent.supervisor.allocations import AgentParts, Allocations
from runrig_agent.supervisor.iteration_sender import IterationSenders
from runrig_agent.supervisor.runner_pool import Pool
from runrig_agent.system import cgroups, delegation
from runrig_agent.system.address import Route
from runrig_agent.system.threads import Background
from runrig_agent.volunteer import terms
from runrig_agent.volunteer.allocations import VolunteeredAllocations
from runrig_agent.volunteer.hours import Hours
from runrig_shared import routing_keys
from runrig_shared.bus import Bus
from runrig_shared.errors import BadInput
from runrig_shared.events.agent import Machine
from runrig_shared.events.base import Event
from runrig_shared.events.census import MeasureOrdered
from runrig_shared.events.gateway import ExecOrdered, HashOrdered
from runrig_shared.events.monitor import IterationsTaken
from runrig_shared.events.untrusted import OwnerPreferences
from runrig_shared.home import Login
from runrig_shared.net.certificates import is_loopback
from runrig_shared.scheduling import lifetimes
from runrig_shared.scheduling.resources import Resources
from runrig_shared.service.core import Action, Local
from runrig_shared.service.engine import Service
from runrig_shared.service.runtime import Runtime

FINAL_SAVE_TIMEOUT = 15.0  # A supervisor waits 20 s, and a spot machine's notice is 30 s or more.
SHUTDOWN_STEP_TIMEOUT = 1.0
KEEP_TICKET_FOR = 60.0  # An exec's order may be sent again, and must not run twice.

log = logging.getLogger("runrig.agent")


@dataclass
class Offer:
    """What the machine's owner chose. A field that is None is probed."""

    millicpus: int | None = None
    memory: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    resources: dict[str, int] = field(default_factory=dict)
    shared_account: bool = False
    cgroups: bool = True
    opencl_cpus: bool = False
    container_runtime: str = "auto"
    cache_size: int | None = None
    min_free_disk: int | None = None
    address: str = ""  # Other nodes reach it by this.
    shared_paths: list[str] = field(default_factory=list)  # They are the same on every machine.
    # Only on an untrusted node:
    disk: int = terms.DISK
    hours: list[str] = field(default_factory=list)
    buffer: float = terms.BUFFER
    apps_only: bool = False
    readable: list[str] = field(default_factory=list)
    allow_unconfined: bool = False


@dataclass
class ExitOptions:
    """When this run of an agent should end by itself. Unlike its offer, it is not remembered."""

    idle_exit: float | None = None
    lifetime: float | None = None
    inspect: Moment | None = None
    show_slot: Callable[[str], None] = print


@contextmanager
def claim(work: Path) -> Iterator[None]:
    """Lock the work folder for one agent. Tasks' accounts may pass through it, but not read."""
    work.parent.mkdir(parents=True, exist_ok=True)
    work.mkdir(mode=0o711, exist_ok=True)
    with open(os.open(work / "lock", os.O_RDWR | os.O_CREAT, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                f"an agent is already running in {work}: give a second one its own --work-dir"
            ) from None
        yield


def _confinement(node: str, millicpus: int, work: Path, offer: Offer) -> Confinement:
    cpus = terms.choose_cpus(node, millicpus)
    confinement = Confinement.plan(cpus, offer.readable, str(work), offer.disk)
    if (exposed := confinement.exposed()) and not offer.allow_unconfined:
        raise BadInput(
            f"this kernel cannot shut tasks off from {exposed}, so none will run. That needs "
            "seccomp, and Landlock from Linux 6.12, or from 5.13 if the agent is root. To run "
            "them all the same, as in a virtual machine, start it with --allow-unconfined"
        )
    log.info("%s", confinement.describe())
    return confinement


def _cgroup_parent(
    node: str, memory: cgroups.Place | None, cpu: cgroups.Place | None, millicpus: int
) -> cgroups.Parent | None:
    try:
        parent = delegation.make_parent(f"runrig-{node}", memory, cpu, millicpus)
    except delegation.Unusable as reason:
        log.warning("the watchdog keeps --memory, and nothing keeps --cpus, because %s", reason)
        return None
    if cpu and not parent.cpu_prefix:
        log.warning(
            "nothing keeps --cpus, because it may not use the cpu controller in %s", cpu.path
        )
    return parent


class Agent:
    def __init__(
        self,
        node: str,
        name: str,
        work: Path,
        offer: Offer,
        bus: Bus,
        login: Callable[[], Login | None] = lambda: None,
        has_service_login: bool = False,
        exit_options: ExitOptions | None = None,
        gateway_host: str = "",
    ) -> None:
        """`login` is for the gateway. `gateway_host` is its name to others, if that differs."""
        self._node, self._login, self._gateway_host = node, login, gateway_host
        self.removed = self.departed = False
        self._offer, self._exit_options = offer, exit_options or ExitOptions()
        self._background, self._is_saving = Background(), False
        self._untrusted = untrusted = routing_keys.is_untrusted(node)
        memory, cpu = delegation.places()
        millicpus = offer.millicpus or capacity.millicpus(cpu)
        confinement = _confinement(node, millicpus, work, offer) if untrusted else None
        # A CPU group would hide a volunteer's tasks' low priority from its owner's programs.
        weighed = None if untrusted else cpu
        parent = _cgroup_parent(node, memory, weighed, millicpus) if offer.cgroups else None
        containers = None if untrusted else images.find_runtime(offer.container_runtime)
        machine = Machine(
            millicpus=millicpus,
            memory=offer.memory or capacity.memory(memory),
            memory_given=offer.memory is not None,
            enforcement=parent.kind if parent else cgroups.WATCHDOG,
            takes_all_users=offer.shared_account or untrusted or os.geteuid() == 0,
            labels=offer.labels,
            resources=offer.resources,
            container_runtime=containers.name if containers else "",
        )
        room = Resources(machine.millicpus, machine.memory)
        log.info("node %s has %s, with limits kept by %s", name, room, machine.enforcement)
        self._status = status = MachineStatus(
            machine, lambda changed: self._post(messages.MachineChanged(changed))
        )
        quota, cache_size = Quota(offer.disk) if untrusted else Quota(), offer.cache_size
        if untrusted:
            cache_size = min(quota.limit, quota.limit // 2 if cache_size is None else cache_size)
        disk = Disk(str(work), offer.min_free_disk, partial(status.set_trouble, "disk"), quota)
        inspection = None
        if moment := self._exit_options.inspect:
            inspection = Inspection(moment, partial(status.set_trouble, "agent"), self._show_slot)
        backoff = DiskBackoff(lambda jobs: status.update(disk_full=jobs))
        self._stores = Stores(node, work, login, cache_size, disk, backoff, inspection, containers)
        self._pool = Pool(work / "runners", parent)
        self._iterations = IterationSenders(node, self._publish)
        parts = AgentParts(
            work=work,
            node_name=name,
            pool=self._pool,
            stores=self._stores,
            status=status,
            post=self._post,
            route=self._route,
            iterations=self._iterations,
            start_relay=self._serve_launchers,
            shared_paths=offer.shared_paths,
        )
        if confinement:
            preferences = OwnerPreferences(buffer=offer.buffer, apps_only=offer.apps_only)
            owner_terms = terms.Terms(room, Hours(offer.hours), preferences, confinement)
            self._allocations: Allocations = VolunteeredAllocations(parts, owner_terms)
        else:
            self._allocations = Allocations(parts)
        idle_exit, lifetime = self._exit_options.idle_exit, self._exit_options.lifetime
        self._ends_at = lifetime and time.monotonic() + lifetime
        retires_at = lifetime and self._ends_at and self._ends_at - lifetimes.notice(lifetime)
        service = Service(
            name="agent",
            sender=f"agent-{node}",
            build=lambda now: AgentCore(
                node, status.machine, self._allocations.recover(), now, idle_exit, retires_at
            ),
            store=self._allocations,
            follows=("orchestrator",),
            node=node,
            has_service_login=has_service_login,
        )
        self.runtime: Runtime = Runtime(service, bus, self._perform)

    async def run(self) -> None:
        stores, status, background = self._stores, self._status, self._background
        try:
            await stores.cache.load()
            await self._allocations.adopt()
            background.start(stores.maintain(lambda names: status.update(cached=names)))
            await status.probe(self._offer.opencl_cpus)
            background.start(status.keep_watching(self._allocations.running))
            if self._ends_at:
                background.start(self._stop_at(self._ends_at))
            await self.runtime.run()
        finally:
            await self._pool.close(busy_too=self._untrusted)
            for ending in (
                self._iterations.close,
                background.close,
                self._allocations.halt,
                partial(stores.close, may_be_leaving=self._untrusted),
            ):
                with suppress(TimeoutError):  # A thread may be waiting on a silent gateway.
                    await asyncio.wait_for(ending(), SHUTDOWN_STEP_TIMEOUT)
        running = len(self._allocations.running())
        if running and self._untrusted:
            log.info("its tasks have been stopped; an agent in this folder runs them again")
        elif running:
            log.info("%d running tasks go on; an agent started in this folder adopts them", running)

    def stop(self) -> None:
        """Save checkpoints and stop, as the machine may be going. A second call stops at once."""
        can_save = self._allocations.have_checkpoints and self.runtime.active.is_set()
        if can_save and not self._is_saving:
            self._is_saving = True
            self._background.start(self._save_and_stop())
        else:
            self.runtime.stop()

    def dismiss(self) -> None:
        self.runtime.post(Dismissed())

    async def _stop_at(self, end: float) -> None:
        """It has usually left by then, unless the cluster is out of reach or a task lingers."""
        await asyncio.sleep(end - time.monotonic())
        log.warning("its lifetime is over, and it still holds work")
        self.stop()

    async def _save_and_stop(self) -> None:
        self._status.set_trouble("agent", "its agent is stopping")
        try:
            await asyncio.wait_for(self._allocations.save_checkpoints(), FINAL_SAVE_TIMEOUT)
        except TimeoutError:
            log.warning("stopping before every checkpoint has been saved")
        finally:
            self.runtime.stop()

    def _post(self, news: Local) -> None:
        self.runtime.post(news)

    def _publish(self, event: Event) -> None:
        self.runtime.post(messages.Say(event))

    def _route(self) -> Route:
        login = self._login()
        host = self._gateway_host or (login and urlsplit(login.url).hostname) or "localhost"
        return Route(self._offer.address, host, is_loopback(host))

    def _serve_launchers(self) -> str:
        from runrig_agent.execs import rank_relay  # Most agents never need to load it.

        name = f"runrig-launch-{self._node}"
        serving = rank_relay.serve(name, self._login, self._allocations.job_with_key)
        self._background.start(serving, name)
        return name

    def _serve_exec(self, order: ExecOrdered) -> None:
        from runrig_agent.execs import session

        if login := self._login():
            serving = session.serve(order, login, self._allocations)
            self._background.start(serving, order.ticket, KEEP_TICKET_FOR)

    def _show_slot(self, allocation: int, slot: str) -> None:
        self._exit_options.show_slot(slot)
        self.runtime.post(messages.Inspected(allocation))

    def _perform(self, action: Action) -> None:
        match action:
            case messages.Leave():
                self.removed = True
                self.runtime.stop()
            case messages.Depart():
                self.departed = True
                self.runtime.stop()
            case messages.Heard(MeasureOrdered() as order):
                measuring = measure(order, lambda: self._route().address(), self._publish)
                self._background.start(measuring, (order.ticket, order.what))
            case messages.Heard(ExecOrdered() as order):
                self._serve_exec(order)
            case messages.Heard(HashOrdered() as order):
                object_hashing.obey(order, self._background, self._publish)
            case messages.Heard(IterationsTaken() as receipt):
                self._iterations.take(receipt)
            case _:
                self._allocations.perform(action)
