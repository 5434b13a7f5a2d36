"""Gives each node a login on the broker that is good only for that node's routing keys.

An MQTT login may declare and bind nothing. Its session's queue is made here, with its bounds and
its one binding, so a node has no subscription to abuse and no queue of its own to fill.
"""

import asyncio
import base64
import json
import re
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote, unquote, urlsplit

from runrig_shared import routing_keys
from runrig_shared.bus import port_owner
from runrig_shared.errors import Refused
from runrig_shared.net import tokens

Transport = Literal["amqp", "mqtt"]

MQTT_EXCHANGE = "amq.topic"  # the plug-in's, which all clusters on a broker share
MOST_CONNECTIONS = 3  # a dead one counts until its keep-alive has run out
SESSION = {"x-message-ttl": 30_000, "x-max-length": 1000, "x-max-length-bytes": 16 << 20}

_SESSION_PREFIX = "mqtt-subscription-"  # then the client's id and its QoS, as the plug-in has it


@dataclass(frozen=True)
class BrokerLogins:
    url: str  # as nodes reach the broker, with the cluster's own login
    api: str | None  # RabbitMQ's management API; without it, nodes share the cluster's login
    exchange: str
    nearby: dict[str, str] = field(default_factory=dict)  # its address, by the gateway's names
    mqtt: str | None = None  # as nodes reach its MQTT plug-in, with no login
    mqtt_nearby: dict[str, str] = field(default_factory=dict)
    private: bool = False  # the broker runs on loopback, under this process's own account

    @property
    def address(self) -> str:
        parts = urlsplit(self.url)
        usual = "" if parts.port else ":5671" if parts.scheme == "amqps" else ":5672"
        return parts.netloc.rpartition("@")[2] + usual

    def check(self, transport: str, untrusted: bool) -> None:
        """Refuse a kind of node that this cluster cannot serve."""
        if untrusted and transport != "mqtt":
            raise Refused("invalid", "an untrusted node must use MQTT: leave out --transport")
        if transport != "mqtt":
            return
        needs = {"--broker-api URL": self.api, "--broker-mqtt URL": self.mqtt}
        if lacking := " ".join(option for option, given in needs.items() if given is None):
            who = "an untrusted node" if untrusted else "a node on MQTT"
            raise Refused(
                "conflict",
                f"{who} needs a login of its own on the broker's MQTT plug-in: "
                f"the cluster's administrator must run `runrig up {lacking}`",
            )

    async def grant(
        self, node: str, password: str, reached_as: str | None, transport: str = "amqp"
    ) -> str:
        """Make or remake the node's login, and give the URL to connect with."""
        self.check(transport, routing_keys.is_untrusted(node))
        if self.api is None:
            return self.url
        await self._call("PUT", f"users/{self._user(node)}", {"password": password, "tags": ""})
        if transport == "mqtt":
            return await self._grant_mqtt(node, password, reached_as or "")
        if self.mqtt:  # The node may have used MQTT until now.
            await self._call("DELETE", f"queues/{self._vhost}/{self._session(node, password)}")
        return await self._grant_amqp(node, password, reached_as or "")

    async def revoke(self, node: str) -> None:
        """Delete a node's login, which also closes its connections."""
        if self.api is None:
            return
        vhost, user = self._vhost, self._user(node)
        await self._call("DELETE", f"users/{user}")
        # The API names a binding by its quoted key, which is then quoted for the path.
        binding = quote(quote(routing_keys.from_node(node, "*")))
        await self._call("DELETE", f"{self._inward}/{binding}")
        search = f"page=1&disable_stats=true&name={_SESSION_PREFIX}{user}-"
        for queue in (await self._call("GET", f"queues/{vhost}?{search}"))["items"]:
            await self._call("DELETE", f"queues/{vhost}/{queue['name']}")

    async def _grant_amqp(self, node: str, password: str, reached_as: str) -> str:
        parts, exchange = urlsplit(self.url), re.escape(self.exchange)
        queues = rf"{exchange}\.node-{node}\..*"
        both = f"^({exchange}|{queues})$"
        topics = {"exchange": self.exchange, "write": rf"^from\.{node}\.", "read": rf"^to\.{node}$"}
        await self._permit(node, topics, {"configure": f"^{queues}$", "write": both, "read": both})
        address = self.nearby.get(reached_as, parts.netloc.rpartition("@")[2])
        return parts._replace(netloc=f"{self._user(node)}:{password}@{address}").geturl()

    async def _grant_mqtt(self, node: str, password: str, reached_as: str) -> str:
        assert self.mqtt
        vhost, user, session = self._vhost, self._user(node), self._session(node, password)
        readers = "census|orchestrator|gateway"
        if routing_keys.is_untrusted(node):
            # A login is good for every protocol, but with no channel it can do nothing in AMQP.
            for limit, value in (("max-channels", 0), ("max-connections", MOST_CONNECTIONS)):
                await self._call("PUT", f"user-limits/{user}/{limit}", {"value": value})
        else:
            readers += f"|monitor|{routing_keys.DEAD}"
        queue = {"durable": True, "arguments": {"x-queue-type": "classic", **SESSION}}
        await self._call("PUT", f"queues/{vhost}/{session}", queue)
        outward = f"bindings/{vhost}/e/{self.exchange}/q/{session}"
        await self._call("POST", outward, {"routing_key": routing_keys.to_node(node)})
        await self._call("POST", self._inward, {"routing_key": routing_keys.from_node(node, "*")})
        topics = {
            "exchange": MQTT_EXCHANGE,
            "write": rf"^from\.{node}\.({readers})\z",
            "read": "^$",
        }
        only = {"write": MQTT_EXCHANGE, "read": session}
        resources = {right: rf"^{re.escape(name)}\z" for right, name in only.items()}
        await self._permit(node, topics, {"configure": "^$", **resources})

        parts = urlsplit(self.mqtt)
        name = quote(f"{unquote(vhost)}:{user}", safe="")  # the plug-in's way to choose a vhost
        address = self.mqtt_nearby.get(reached_as, parts.netloc)
        return f"{parts.scheme}://{name}:{password}@{address}/{self._client_id(node, password)}"

    async def _permit(self, node: str, topics: dict[str, str], resources: dict[str, str]) -> None:
        where = f"{self._vhost}/{self._user(node)}"
        # Topics first: a login with no topic permissions may use every topic.
        await self._call("PUT", f"topic-permissions/{where}", topics)
        await self._call("PUT", f"permissions/{where}", resources)

    @property
    def _vhost(self) -> str:
        return quote(unquote(urlsplit(self.url).path[1:]) or "/", safe="")

    @property
    def _inward(self) -> str:
        return f"bindings/{self._vhost}/e/{MQTT_EXCHANGE}/e/{self.exchange}"

    def _user(self, node: str) -> str:
        return f"{self.exchange}-node-{node}"

    def _client_id(self, node: str, password: str) -> str:
        """This must be a secret, as the broker cuts a client off when another gives its id."""
        return f"{self._user(node)}-{tokens.digest(f'client {password}')[:32]}"

    def _session(self, node: str, password: str) -> str:
        return f"{_SESSION_PREFIX}{self._client_id(node, password)}qos1"

    async def _call(self, method: str, path: str, body: object = None) -> Any:
        assert self.api
        api = urlsplit(self.api)
        if self.private and not port_owner.is_own_or_roots(api.port or 80):
            raise Refused(
                "unavailable", "the broker's API is down, or another account has its port"
            )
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
        try:
            return await asyncio.to_thread(_send, request)
        except (OSError, ValueError) as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()
                if (method, error.code) == ("DELETE", 404):
                    return None
            raise Refused("unavailable", f"the broker's API at {address} failed: {error}") from None


def _send(request: urllib.request.Request) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=10) as response:
        return json.loads(response.read() or "null")
