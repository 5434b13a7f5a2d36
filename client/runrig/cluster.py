"""The requests that are about the cluster and not about jobs, for commands and `Client` alike."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from urllib.parse import quote

from runrig import arguments
from runrig.api.connection import Api
from runrig.api.job_selector import Selector
from runrig.api.transport import Tell
from runrig.arguments import PathName, Time, checked, each, job_word
from runrig.files.meter import Meters
from runrig_shared import limits
from runrig_shared.answers.cluster import (
    AppVersion,
    AppVersions,
    Config,
    Empty,
    Load,
    Published,
    Shares,
    Status,
    Usage,
    UsageReport,
)
from runrig_shared.answers.conversion import to_json
from runrig_shared.answers.nodes import (
    Credit,
    CreditPage,
    Fleet,
    Invitation,
    Invitations,
    Node,
    NodesPage,
    Provider,
    Providers,
)
from runrig_shared.answers.storage import Deleted, Storage
from runrig_shared.answers.use import EfficiencyReport
from runrig_shared.answers.users import User, UsersPage
from runrig_shared.errors import BadInput
from runrig_shared.files.private_files import read_record
from runrig_shared.home import Home, read_login, write_login
from runrig_shared.job import value_types
from runrig_shared.job.value_types import word

if TYPE_CHECKING:
    from runrig.client.job import Job

T = TypeVar("T")


class Cluster:
    """Modules that only one method needs are loaded by it, so that a client starts quickly."""

    def __init__(self, tell: Tell, meters: Meters, home: Home | None = None) -> None:
        self._tell, self._meters, self._home = tell, meters, home

    def _api(self, may_repeat: bool = True) -> AbstractContextManager[Api]:
        """A command connects afresh. `Client` lends a connection from its pool."""
        return Api(self._tell)

    def _use_token(self, token: str) -> None:
        """`Client` keeps its login in memory, where a command reads it from a file."""

    def status(self) -> Status:
        """The services, and whether each is healthy."""
        with self._api() as api:
            found = api.get(Status, "/status")
        own = read_login((home := self._home or Home()).owner_login)
        if own and own.url == api.login.url:  # Only this machine knows a private broker's process.
            pid = (read_record(home.run / "broker.json", 1) or {}).get("pid")
            found.services[:] = [
                replace(s, pid=pid) if s.name == "broker" else s for s in found.services
            ]
        return found

    def load(self) -> Load:
        """What is in use, in each pool and by each user, and what waits."""
        return self._get(Load, "/load", users=1000)

    def nodes(self, *, used: bool = False) -> list[Node]:
        """The nodes, with their GPUs; and if asked, what is `used` on each."""
        return self._get(NodesPage, "/nodes", load=used).nodes

    def me(self) -> User:
        """The user whose token this client has."""
        return self._get(User, "/me")

    def drain_node(self, name: str, *, reason: str = "") -> Node:
        """Start nothing more on a node. Running tasks finish."""
        return self._post(Node, f"/nodes/{_in_path(name)}/drain", reason=reason)

    def resume_node(self, name: str) -> Node:
        """Let a node take work again."""
        return self._post(Node, f"/nodes/{_in_path(name)}/resume")

    def remove_node(self, name: str) -> Node:
        """Remove a node for good. Its tasks are stopped and requeued."""
        return self._post(Node, f"/nodes/{_in_path(name)}/remove")

    def label_node(self, name: str, labels: Mapping[str, str | None]) -> Node:
        """Set some of a node's labels, over its agent's own. None takes one away."""
        return self._post(Node, f"/nodes/{_in_path(name)}/label", labels=dict(labels))

    def approve_node(self, name: str) -> Node:
        """Admit an untrusted node that is waiting for approval."""
        return self._post(Node, f"/nodes/{_in_path(name)}/approve")

    def providers(self) -> list[Provider]:
        """The providers, with the nodes that each has or is starting."""
        return self._get(Providers, "/providers").providers

    def forget_provided_node(self, name: str) -> None:
        """Have a provider stop trying to stop a node that is known to be gone."""
        self._post(Empty, f"/provided-nodes/{_in_path(name)}/forget")

    def fleet(self) -> Fleet:
        """The statistics of nodes' speeds."""
        return self._get(NodesPage, "/nodes").fleet

    def credit(
        self, name: str | None = None, *, by: arguments.Credited = "user", limit: int = 100
    ) -> list[Credit]:
        """What untrusted nodes have earned, the greatest total first."""
        checked("by", value_types.one_of(*arguments.CREDITED), by)
        checked("limit", arguments.credit_rows, limit)
        return self._get(CreditPage, "/credit", by=by, name=name, limit=limit).credit

    def invites(self) -> list[Invitation]:
        """The invitations that can still be used, without their tokens."""
        return self._get(Invitations, "/invites").invites

    def revoke_invite(self, id: str) -> Invitation:  # noqa: A002
        """Let no more machines join by an invitation. Those that have joined stay."""
        return self._post(Invitation, f"/invites/{_in_path(id)}/revoke")

    def invite_node(
        self,
        *,
        uses: int | None = None,
        expires: Time | None = None,
        owner: str | None = None,
        team: str | None = None,
        untrusted: bool = False,
        public: bool = False,
        approve: bool = False,
        share_broker_login: bool = False,
    ) -> Invitation:
        """A token with which machines can join: by default one, within a day."""
        lasts = checked("expires", value_types.seconds, expires)
        answer = self._post(
            Invitation,
            "/invites",
            expires=None if lasts is None else f"{lasts:f}s",
            uses=checked("uses", value_types.whole(1), uses),
            owner=owner,
            team=team,
            untrusted=untrusted,
            public=public,
            approve=approve,
            share_broker_login=share_broker_login,
        )
        for text in answer.notices or ():
            self._tell(text)
        return answer

    def users(self) -> list[User]:
        """All the users."""
        return self._get(UsersPage, "/users").users

    def add_user(
        self, name: str, *, admin: bool = False, team: str | None = None, account: str | None = None
    ) -> User:
        """Add a user. The answer has their token, which is not shown again."""
        return self._post(User, "/users", name=name, admin=admin, team=team, account=account)

    def disable_user(self, name: str) -> User:
        """Lock a user out, end their browser logins, and hold their jobs."""
        return self._post(User, f"/users/{_in_path(name)}/disable")

    def enable_user(self, name: str) -> User:
        """Accept a disabled user's token again, and release the jobs that were held for that."""
        return self._post(User, f"/users/{_in_path(name)}/enable")

    def remove_user(self, name: str) -> User:
        """Remove a user, and cancel their jobs. The answer has the name that those now have."""
        return self._post(User, f"/users/{_in_path(name)}/remove")

    def rotate_token(self, name: str | None = None) -> User:
        """Make a user a new token. If it is yours, this client and your stored login take it."""
        with self._api(may_repeat=False) as api:
            me, home = api.me().name, self._home or Home()
            user = api.post(User, f"/users/{_in_path(name or me)}/rotate-token")
        if user.name == me and user.token:
            for path in (home.remote_login, home.owner_login):
                if (stored := read_login(path)) and stored.token == api.login.token:
                    write_login(path, stored._replace(token=user.token))
            self._use_token(user.token)
        return user

    def config(self, version: int | None = None) -> Config:
        """The running configuration, or an earlier version, defaults included."""
        version = checked("version", value_types.whole(0), version)
        return self._get(Config, "/config", version=version)

    def apply_config(self, file: PathName | None = None, *, text: str | None = None) -> Config:
        """Replace the configuration by a TOML file, or by TOML as `text`."""
        from runrig import importers
        from runrig.textfile import read_text

        if (file is None) == (text is None) or "\n" in str(file):
            raise BadInput("give either a file's path, or the TOML itself as text=")
        source = "text" if file is None else word(file)
        text = read_text(source, limits.MAX_CONFIG_BYTES) if text is None else text
        importers.require_toml(text, source)
        with self._api(may_repeat=False) as api:
            return api.call(Config, "PUT", "/config", {"text": text})

    def shares(self) -> Shares:
        """The share tree: who deserves what, and who has had it."""
        return self._get(Shares, "/shares")

    def usage(
        self,
        *,
        since: date | Time | None = None,
        until: date | Time | None = None,
        by: str | Iterable[str] = (),
        period: Literal["day", "week", "month", "all"] = "all",
        user: str | None = None,
        project: str | None = None,
    ) -> list[Usage]:
        """What was used, by default in the last 30 days. A day is a date, or a time ago."""
        from runrig.api import usage

        asked = usage.query(
            checked("since", usage.day, since),
            checked("until", usage.day, until),
            checked("by", each(usage.groupings), by) or [],
        )
        checked("period", value_types.one_of(*usage.PERIODS), period)
        return self._get(
            UsageReport, "/usage", **asked, period=period, user=user, project=project
        ).usage

    def efficiency(
        self,
        *,
        since: date | Time | None = None,
        until: date | Time | None = None,
        user: str | None = None,
        project: str | None = None,
        limit: int | None = None,
    ) -> EfficiencyReport:
        """What was used over what was reserved, by user and job, by default in the last 30 days."""
        from runrig.api import usage

        days = usage.query(
            checked("since", usage.day, since), checked("until", usage.day, until), []
        )
        return self._get(
            EfficiencyReport,
            "/usage/efficiency",
            since=days["since"],
            until=days["until"],
            user=user,
            project=project,
            limit=checked("limit", value_types.whole(0, limits.MAX_EFFICIENCY_JOBS), limit),
        )

    def storage(self, *, user: str | None = None, limit: int = 100) -> Storage:
        """What is stored, by user and by the `limit` largest jobs. An administrator sees all."""
        checked("limit", value_types.whole(1, 1_000_000), limit)
        return self._get(Storage, "/storage", user=user, limit=limit)

    def delete_jobs(self, jobs: "Iterable[Job | int | str]") -> Deleted:
        """Delete ended jobs together, such as a job and its retry, or a pipeline as "p7"."""
        from runrig.api import storage

        words = checked("jobs", each(job_word), jobs) or []
        with self._api(may_repeat=False) as api:
            return storage.delete(api, Selector(api).several(words, to_change=True))

    def delete_unused(self, *, user: str | None = None) -> Deleted:
        """Delete your files that no job refers to, or a user's."""
        return self._post(Deleted, "/storage/delete-unused", user=user)

    def apps(self, name: str | None = None) -> list[AppVersion]:
        """The versions of an app, or of all, with their measured speeds."""
        return self._get(AppVersions, "/apps", app=name).versions

    def add_app(
        self,
        name: str,
        path: PathName,
        *,
        version: int | str | None = None,
        platform: str | None = None,
        plan_class: str | None = None,
        main: PathName | None = None,
    ) -> list[AppVersion]:
        """Upload a program, a folder or a tree of versions."""
        from runrig.apps import build_folders, registry

        given = build_folders.Given.parse(name, version, platform, plan_class)
        builds = build_folders.find(word(path), given, checked("main", word, main))
        with self._api() as api:
            return registry.add(api, name, builds, self._meters)

    def deprecate_app(
        self,
        name: str,
        *,
        version: int | str | None = None,
        platform: str | None = None,
        plan_class: str | None = None,
        all: bool = False,  # noqa: A002
    ) -> list[AppVersion]:
        """Stop choosing some versions, for good."""
        from runrig.apps import build_folders

        filters = build_folders.Given.parse(name, version, platform, plan_class)
        if all == any(value is not None for value in filters):
            raise BadInput(
                "say which versions: either --all, or --version, --platform or --plan-class"
            )
        found = self._post(AppVersions, "/apps/deprecate", app=name, **filters._asdict()).versions
        if not any(each.state == "current" for each in self.apps(name)):
            self._tell(f"{name} has no current version now, so its jobs wait until one is added.")
        return found

    def events(
        self,
        *,
        follow: bool = False,
        type: str | Iterable[str] = (),  # noqa: A002
        heartbeats: bool = False,
        dead_letters: bool = False,
        job: "Job | int | str | None" = None,
        task: int | None = None,
    ) -> Iterator[dict[str, Any]]:
        """The bus's latest events, or a job's timeline; or with `follow`, each as it happens."""
        from runrig.api import events

        types = checked("type", each(word), type) or []
        task = checked("task", value_types.whole(0), task)
        named = checked("job", job_word, job)
        with self._api(may_repeat=not follow or job is not None) as api:
            if named is None and task is not None:
                raise BadInput("--task needs --job")
            if named is None:
                yield from events.of_bus(api, types, follow, heartbeats, dead_letters)
            elif heartbeats or dead_letters:
                raise BadInput(
                    "--heartbeats and --dead-letters are about the bus, not about a --job"
                )
            else:
                timeline = events.of_job(api, Selector(api).one(named), task, follow)
                yield from (to_json(each) for each in timeline if not types or each.type in types)

    def inject(self, events: Iterable[Mapping[str, Any]]) -> int:
        """Publish events, all or none, and give their count. Each has a `type` and a `body`."""
        return self._post(Published, "/events", events=[*map(dict, events)]).published

    def _get(self, kind: type[T], path: str, **query: object) -> T:
        with self._api() as api:
            return api.get(kind, path, **query)

    def _post(self, kind: type[T], path: str, /, **body: object) -> T:
        with self._api(may_repeat=False) as api:
            return api.post(kind, path, body)


def _in_path(name: object) -> str:
    return quote(word(name), safe="", errors="replace")
