"""The gateway's options and its parts, as every route receives them."""

import asyncio
import importlib.metadata
from dataclasses import dataclass, field
from pathlib import Path

from runrig_gateway.auth.accounts import Accounts, User
from runrig_gateway.auth.broker_logins import BrokerLogins
from runrig_gateway.auth.disabled_users import DisabledUsers
from runrig_gateway.auth.enrolment import Enrolment
from runrig_gateway.auth.sessions import Sessions
from runrig_gateway.exec_relay import ExecRelay
from runrig_gateway.files.checkpoints import Checkpoints
from runrig_gateway.files.s3.bucket import Bucket, BucketSettings
from runrig_gateway.files.s3.direct_uploads import DirectUploads
from runrig_gateway.files.s3.node_hashing import NodeHashing
from runrig_gateway.files.secret_store import SecretStore
from runrig_gateway.files.space.quota import Quota
from runrig_gateway.files.space.reclaim import Reclaimer
from runrig_gateway.files.space.report import Reports
from runrig_gateway.files.store import FileStore
from runrig_gateway.files.uploads import Uploads
from runrig_gateway.monitoring.heartbeats import Heartbeats
from runrig_gateway.monitoring.job_watches import JobWatches
from runrig_gateway.monitoring.load_history import History
from runrig_gateway.monitoring.low_disk import LowDisk
from runrig_gateway.monitoring.recent_stderr import RecentStderr
from runrig_gateway.monitoring.request_metrics import RequestMetrics
from runrig_gateway.providers import keeper
from runrig_gateway.store import GatewayStoreWithLogs
from runrig_gateway.throttle import Throttle
from runrig_gateway.untrusted.abuse_limits import AbuseLimits
from runrig_gateway.untrusted.holdings import Holdings
from runrig_gateway.untrusted.readable_files import ReadableFiles
from runrig_shared.bus import Bus
from runrig_shared.config import Config, parse_config
from runrig_shared.errors import Refused
from runrig_shared.events.census import NodesListed
from runrig_shared.events.feeder import ConfigShown
from runrig_shared.events.gateway import ControlNode, ListNodes, ShowConfig
from runrig_shared.events.values import NodeInfo
from runrig_shared.net import certificates, tokens
from runrig_shared.service.database import Location
from runrig_shared.service.runtime import Runtime

VERSION = importlib.metadata.version("runrig")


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
    broker: BrokerLogins | None  # None on the embedded bus
    tls: Path | None = None  # the folder with its certificate, its key and its authority
    standing_invite_hash: str | None = None  # lets the container stack's own agents join
    bucket: BucketSettings | None = None  # for files' contents


class Gateway:
    def __init__(
        self, options: Options, store: GatewayStoreWithLogs, runtime: Runtime, bus: Bus
    ) -> None:
        self.runtime, self.bus = runtime, bus
        self.url, self.cluster, self.broker = options.url, options.cluster, options.broker
        self.authority = (options.tls / "authority.pem").read_text() if options.tls else None
        self.closing = asyncio.Event()
        self.throttle = Throttle()

        self.accounts = Accounts(store)
        self.sessions = Sessions(store, self.accounts, has_tls=options.tls is not None)
        self.disabled_users = DisabledUsers(store, self.accounts, runtime)
        self.enrolment = Enrolment(store)
        self.joining = asyncio.Lock()

        self.logs = store.logs
        bucket = Bucket(options.bucket) if options.bucket else None
        self.files = FileStore(options.logs, bucket)
        self.node_hashing = NodeHashing(runtime)
        self.direct_uploads = bucket and DirectUploads(self.files, bucket, self.node_hashing)
        self.secrets = SecretStore(options.logs)
        self.uploads = Uploads(self.files)
        self.checkpoints = Checkpoints(self.files)
        self.reports = Reports(self.files, self.checkpoints, self.logs, runtime)
        self.quota = Quota(self.files, store, self.reports, runtime)
        self.reclaimer = Reclaimer(self.files, self.checkpoints, self.accounts, self.quota, runtime)
        self.large_tables = asyncio.Semaphore(2)  # Each is held in memory while it is made.
        self.exec_relay = ExecRelay(runtime)

        self.abuse_limits = AbuseLimits(self.enrolment, options.broker, runtime)
        self.holdings = Holdings(runtime)
        self.readable = ReadableFiles(self.files)

        self.heartbeats = Heartbeats()
        self.history = History()
        self.job_watches = JobWatches(self.closing)
        self.recent_stderr = RecentStderr(self.logs)
        self.low_disk = LowDisk(options.database)
        self.request_metrics = RequestMetrics()

        token = tokens.JoinToken(self.url, self.cluster, "", self.fingerprint)
        own = keeper.Cluster(options.owner, token, self._why_no_node_can_join, self.remove_node)
        self.providers = keeper.Keeper(
            own, runtime, store, self.enrolment, options.logs / "providers"
        )

    async def remove_node(self, ident: str) -> NodesListed:
        """The login goes first, so that a failure leaves a node to remove again."""
        self.enrolment.remove_node(ident)
        if self.broker:
            await self.broker.revoke(ident)
        return await self.runtime.ask(ControlNode(action="remove", node=ident), NodesListed)

    def _why_no_node_can_join(self) -> str | None:
        if self.broker is None:
            return "an embedded cluster takes no other nodes: run `runrig up --broker local`"
        if self.broker.api is None:
            return "each node needs a login of its own: run `runrig up --broker-api URL`"
        return None

    @property
    def cookie(self) -> str:
        """The session cookie's name. It has the cluster's id, as a host's ports share cookies."""
        return f"{'__Host-' if self.authority else ''}runrig-{self.cluster}"

    @property
    def fingerprint(self) -> str | None:
        return certificates.fingerprint(self.authority) if self.authority else None


@dataclass
class Call:
    """One request's gateway and user."""

    gateway: Gateway
    user: User
    secrets_ids: dict[frozenset[tuple[str, str]], str] = field(
        default_factory=dict
    )  # stored so far

    _nodes: tuple[NodeInfo, ...] | None = None
    _config: Config | None = None

    async def nodes(self) -> tuple[NodeInfo, ...]:
        """This and `config` ask only once, since a batch has a thousand jobs to check."""
        if self._nodes is None:
            self._nodes = (await self.gateway.runtime.ask(ListNodes(left=True), NodesListed)).nodes
        return self._nodes

    async def config(self) -> Config:
        if self._config is None:
            shown = await self.gateway.runtime.ask(ShowConfig(), ConfigShown)
            self._config = parse_config(shown.text)
        return self._config

    def must_be_admin(self, to: str) -> None:
        if not self.user.admin:
            raise Refused("forbidden", f"only an administrator may {to}")
