"""A login on the broker for each node, good only for that node's keys."""

import asyncio
import base64
import json
import re
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from runrig_shared.errors import Refusal


@dataclass(frozen=True)
class BrokerLogins:
    url: str  # as nodes reach the broker, with the cluster's own login
    api: str | None  # RabbitMQ's management API; without it, nodes share the cluster's login
    exchange: str
    nearby: dict[str, str] = field(
        default_factory=dict
    )  # its address, by the gateway's other names

    async def grant(self, node: str, password: str, reached_as: str | None) -> str:
        """Make or remake the node's login, and give the URL to connect with."""
        if self.api is None:
            return self.url
        parts, user, exchange = urlsplit(self.url), self._user(node), re.escape(self.exchange)
        where = f"{quote(unquote(parts.path[1:]) or '/', safe='')}/{user}"
        queues = rf"{exchange}\.node-{node}\..*"
        both = f"^({exchange}|{queues})$"
        await self._call("PUT", f"users/{user}", {"password": password, "tags": ""})
        # Topics first: a login with no topic permissions may use every topic.
        topics = {"write": rf"^from\.{node}\.", "read": rf"^to\.{node}$"}
        await self._call("PUT", f"topic-permissions/{where}", {"exchange": self.exchange, **topics})
        resources = {"configure": f"^{queues}$", "write": both, "read": both}
        await self._call("PUT", f"permissions/{where}", resources)
        address = self.nearby.get(reached_as or "", parts.netloc.rpartition("@")[2])
        return parts._replace(netloc=f"{user}:{password}@{address}").geturl()

    async def revoke(self, node: str) -> None:
        """The broker also closes the connections that use it."""
        if self.api is not None:
            await self._call("DELETE", f"users/{self._user(node)}")

    def _user(self, node: str) -> str:
        return f"{self.exchange}-node-{node}"

    async def _call(self, method: str, path: str, body: dict[str, str] | None = None) -> None:
        assert self.api
        api = urlsplit(self.api)
        holder = api if api.username else urlsplit(self.url)
        login = f"{unquote(holder.username or 'guest')}:{unquote(holder.password or 'guest')}"
        address = api._replace(netloc=api.netloc.rpartition("@")[2]).geturl().rstrip("/")
        request = urllib.request.Request(
            f"{address}/api/{path}",
            json.dumps(body).encode() if body else None,
            {
                "Authorization": f"Basic {base64.b64encode(login.encode()).decode()}",
                "Content-Type": "application/json",
            },
            method=method,
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            (await asyncio.to_thread(direct.open, request, timeout=10)).close()
        except OSError as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()
                if (method, error.code) == ("DELETE", 404):
                    return
            raise Refusal("unavailable", f"the broker's API at {address} failed: {error}") from None
