"""Puts the gateway together: its runtime on the bus, its HTTP server and its background tasks."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from runrig_gateway import app
from runrig_gateway.auth.accounts import Accounts
from runrig_gateway.auth.broker_logins import BrokerLogins
from runrig_gateway.auth.enrolment import Enrolment, Invite
from runrig_gateway.auth.sessions import Sessions
from runrig_gateway.context import Gateway
from runrig_gateway.core import GatewayCore, Heard, TooMuch, Vet
from runrig_gateway.exec_relay import ExecRelay
from runrig_gateway.files import garbage_collection
from runrig_gateway.files.checkpoints import Checkpoints
from runrig_gateway.files.store import FileStore
from runrig_gateway.files.uploads import Uploads
from runrig_gateway.http.header_limit import HeaderLimitProtocol
from runrig_gateway.monitoring.low_disk import LowDisk
from runrig_gateway.store import GatewayStoreWithLogs
from runrig_gateway.untrusted.abuse_limits import AbuseLimits
from runrig_gateway.untrusted.comparisons.queue import ComparisonQueue
from runrig_gateway.untrusted.holdings import Holdings
from runrig_gateway.untrusted.output_intake import OutputIntake
from runrig_gateway.untrusted.readable_files import ReadableFiles
from runrig_shared.bus import Bus
from runrig_shared.errors import BadInput, Refused, StoreError
from runrig_shared.events.agent import OutputSent
from runrig_shared.events.gateway import ListJobs
from runrig_shared.events.orchestrator import ComparisonWanted, JobsAdvanced, JobsEnded
from runrig_shared.events.runtime import Heartbeat, OffencesSeen
from runrig_shared.events.views import JobsListed
from runrig_shared.net import exec_protocol
from runrig_shared.service.core import Action
from runrig_shared.service.database import Location
from runrig_shared.service.engine import Service
from runrig_shared.service.runtime import Runtime

TIDY_EVERY = 10.0
JOBS_AT_ONCE = 1000
SAVE_HISTORY_EVERY = 300.0

log = logging.getLogger("runrig.gateway")


@dataclass(frozen=True)
class Options:
    cluster: str
    host: str
    port: int
    url: str  # as others reach it
    owner: str
    owner_token_hash: str
    database: Location
    logs: Path  # tasks' output, and their files
    broker: BrokerLogins | None
    tls: Path | None = None  # the folder with its certificate, its key and its authority
    standing_invite_hash: str | None = None  # lets the container stack's own agents join


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._stopped = asyncio.Event()

    def stop(self) -> None:
        self.should_exit = True
        self._stopped.set()

    async def main_loop(self) -> None:
        """Tick once a second, to renew the Date header. uvicorn's own loop ticks ten times."""
        while not await self.on_tick(0):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._stopped.wait()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process has other services, and its own handlers


class GatewayService:
    def __init__(self, options: Options, bus: Bus) -> None:
        self._options = options
        store = self._store = GatewayStoreWithLogs(options.database, options.logs)
        service = Service("gateway", "gateway", lambda now: GatewayCore(), store)
        self.runtime = Runtime(service, bus, self._perform)
        files, enrolment, accounts = FileStore(options.logs), Enrolment(store), Accounts(store)
        self._gateway = Gateway(
            runtime=self.runtime,
            bus=bus,
            accounts=accounts,
            sessions=Sessions(store, accounts, has_tls=options.tls is not None),
            enrolment=enrolment,
            abuse_limits=AbuseLimits(enrolment, options.broker, self.runtime),
            holdings=Holdings(self.runtime),
            readable=ReadableFiles(files),
            logs=store.logs,
            low_disk=LowDisk(options.database),
            files=files,
            uploads=Uploads(files),
            checkpoints=Checkpoints(files),
            exec_relay=ExecRelay(self.runtime),
            url=options.url,
            cluster=options.cluster,
            broker=options.broker,
            authority=(options.tls / "authority.pem").read_text() if options.tls else None,
        )
        self._output_intake = OutputIntake(
            self._gateway.holdings, self._gateway.abuse_limits, self.runtime
        )
        self._comparisons = ComparisonQueue(self.runtime, accounts, files, store.logs)
        config = uvicorn.Config(
            app.build(self._gateway),
            http=HeaderLimitProtocol,
            ws="websockets-sansio",
            ws_max_size=exec_protocol.MAX_MESSAGE,
            ws_ping_timeout=None,  # an answer may wait behind output that nobody is reading
            ws_per_message_deflate=False,
            ssl_certfile=options.tls and options.tls / "server.pem",
            ssl_keyfile=options.tls and options.tls / "server.key",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=60,
            timeout_graceful_shutdown=2,
        )
        self._server = _Server(config)

    async def run(self) -> None:
        runtime_task = asyncio.create_task(self.runtime.run())
        active = asyncio.create_task(self.runtime.active.wait())
        chores = (
            self._delete_old_logs(),
            self._collect_files(),
            self._gateway.abuse_limits.keep_shutting_out(),
            self._gateway.low_disk.keep_paused(self.runtime),
            self._comparisons.run(),
        )
        background = [active, *map(asyncio.create_task, chores)]
        try:
            await asyncio.wait([runtime_task, active], return_when=asyncio.FIRST_COMPLETED)
            if active.done():
                runtime_task.add_done_callback(lambda _: self.stop())
                await self._load_stored()
                background.append(asyncio.create_task(self._keep_history()))
                with _listen(self._options.host, self._options.port) as listener:
                    await self._server.serve([listener])
                if not runtime_task.done():
                    self._save_history()
        finally:
            for task in background:
                task.cancel()
            self.runtime.stop()
            await runtime_task
            self._output_intake.close()

    def stop(self) -> None:
        self._gateway.closing = True
        self._server.stop()
        if not self.runtime.active.is_set():
            self.runtime.stop()

    async def _load_stored(self) -> None:
        """Load users, sessions and the history, waiting for a database server if need be."""
        accounts, options = self._gateway.accounts, self._options
        while not self._gateway.closing:
            try:
                accounts.load(options.owner, options.owner_token_hash)
                self._gateway.sessions.load()
                with self._store.transaction():
                    self._gateway.history.restore(self._store.fact("history", {}))
                if options.standing_invite_hash:
                    standing = Invite(options.standing_invite_hash, options.owner, 1 << 30)
                    self._gateway.enrolment.add_invite(standing, time.time())
            except StoreError as error:
                if isinstance(options.database, Path):  # a server may come back; a file will not
                    raise BadInput(str(error)) from None
                await asyncio.sleep(1)
            else:
                return

    def _perform(self, action: Action) -> None:
        match action:
            case Vet(chunk):
                self._output_intake.offer(chunk)
            case TooMuch(node):
                self._gateway.abuse_limits.count(node, "upload")
            case Heard(OffencesSeen() as seen):
                self._gateway.abuse_limits.review(seen)
            case Heard(ComparisonWanted() as wanted):
                self._comparisons.offer(wanted)
            case Heard(Heartbeat() as beat):
                self._gateway.heartbeats.record(beat)
                if beat.service == "orchestrator":
                    self._gateway.history.record(beat.metrics, time.time())
            case Heard(JobsEnded() | JobsAdvanced() | OutputSent() as progress):
                self._gateway.job_watches.record(progress)

    async def _keep_history(self) -> None:
        while True:
            await asyncio.sleep(SAVE_HISTORY_EVERY)
            self._save_history()

    def _save_history(self) -> None:
        with contextlib.suppress(StoreError), self._store.transaction():  # A loss does little harm.
            self._store.set_fact("history", self._gateway.history.to_stored())

    async def _collect_files(self) -> None:
        await self.runtime.active.wait()  # a standby shares the folder, but not the store's lock
        await garbage_collection.keep_sweeping(
            self._gateway.files, self._gateway.checkpoints, self.runtime
        )

    async def _delete_old_logs(self) -> None:
        """Delete the logs of jobs that the orchestrator no longer has, a slice at a time."""
        logs, after = self._gateway.logs, 0
        while True:
            await asyncio.sleep(TIDY_EVERY)
            try:
                jobs = await asyncio.to_thread(logs.jobs)
                batch = [job for job in jobs if job > after][:JOBS_AT_ONCE]
                after = batch[-1] if len(batch) == JOBS_AT_ONCE else 0
                if batch:
                    listed = await self.runtime.ask(ListJobs(ids=tuple(batch)), JobsListed)
                    for job in set(batch) - {job.id for job in listed.jobs}:
                        await asyncio.to_thread(logs.delete_job, job)
            except (Refused, OSError) as error:
                log.debug("old logs are left for later: %s", error)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise BadInput(
            f"the gateway cannot listen on {host}:{port} ({error.strerror}): "
            "choose another port with `runrig up --listen`"
        ) from None
