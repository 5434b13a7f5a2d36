"""Installs this copy of Runrig on a host, and starts or restarts its agent there."""

import contextlib
import platform
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from runrig_cluster.ssh import own_wheel, records, tunnels
from runrig_cluster.ssh.host import Host, connected
from runrig_cluster.ssh.records import SshNode
from runrig_shared.answers.nodes import Invitation
from runrig_shared.errors import BadInput
from runrig_shared.home import Home
from runrig_shared.net.http import Unreachable
from runrig_shared.net.tokens import JoinToken

JOIN_WITHIN = 60.0


class Installer(NamedTuple):
    home: Home
    is_connected: Callable[[str], bool]
    tell: Callable[[str], None]

    def add(
        self, node: SshNode, invitation: Invitation, tunnel: bool, options: Sequence[str]
    ) -> str:
        """Give the node's name, which is its host's if it has none. It is safe to run again."""
        token = JoinToken.parse(invitation.token or "")
        with connected(node.target, node.config) as host:
            build, host_name = self._install(host)
            joined_as = host.run("joined_as", cluster=token.cluster, build=build)
            if joined_as and node.name not in ("", joined_as):
                raise BadInput(f"{node.target} is already the node {joined_as}")
            node.name = node.name or joined_as or host_name.partition(".")[0]
            node.cluster = token.cluster
            if "/" in node.name:  # The cluster checks the rest, but it names a file here first.
                raise BadInput(f"{node.name!r} is not a node's name")
            known = records.load(self.home).get(node.name)
            if known and (known.target, known.cluster) != (node.target, node.cluster):
                raise BadInput(f"the node {node.name} is {known.target}: give another --name")
            address = ""
            if tunnel or (known and known.forwards):
                ports = (known and _ports(known)) or host.run("free_ports", build=build).split()
                gateway, address = (f"127.0.0.1:{port}" for port in ports)
                url = urlsplit(token.url)
                port = url.port or (443 if url.scheme == "https" else 80)
                here = url.netloc if url.port else f"{url.netloc}:{port}"
                node.forwards = [f"{gateway}:{here}", f"{address}:{invitation.broker}"]
                token = token._replace(url=url._replace(netloc=gateway).geturl())
            with self._recorded(node, known):
                self._wait_for_tunnel(host, node, build)
                options = [f"--name={node.name}", f"--broker-address={address}", *options]
                try:
                    self._start(host, node, build, str(token), options)
                except BadInput:
                    if joined_as:  # A mistake in its options must not take a node down.
                        host.run("start", invitation="", cluster=node.cluster, build=build)
                    raise
        return node.name

    def upgrade(self, node: SshNode) -> None:
        """Running tasks go on under the old version, which stays installed."""
        with connected(node.target, node.config) as host:
            tunnels.start(self.home, node)
            self._start(host, node, self._install(host)[0], "", ())

    def _install(self, host: Host) -> tuple[str, str]:
        wheel = own_wheel.pack()
        state, machine, name = host.run("describe", build=wheel.build).split()
        if state != "installed":
            self.tell(f"Installing Runrig on {host.target}.")
            folder = host.run("make_room")
            host.send(wheel.data, f"{folder}/{wheel.name}")
            if sys.platform == "linux" and machine == platform.machine():
                from uv import find_uv_bin  # It can fetch a Python, and needs no ensurepip.

                host.send(Path(find_uv_bin()).read_bytes(), f"{folder}/uv")
            host.run("install", folder, build=wheel.build)
        return wheel.build, name

    @contextlib.contextmanager
    def _recorded(self, node: SshNode, before: SshNode | None) -> Iterator[None]:
        if before and (before.forwards, before.config) != (node.forwards, node.config):
            tunnels.stop(self.home, before)
        records.save(self.home, node)
        tunnels.start(self.home, node)
        try:
            yield
        except BaseException:
            if before != node:
                tunnels.stop(self.home, node)
                records.forget(self.home, node.name)
            if before:
                records.save(self.home, before)
                tunnels.start(self.home, before)
            raise

    def _wait_for_tunnel(self, host: Host, node: SshNode, build: str) -> None:
        for port in _ports(node):
            if host.run("is_listening", port, build=build) != "yes":
                cause = tunnels.problem(self.home, node) or "ssh gave no cause"
                raise Unreachable(f"no tunnel to {node.target} opens without a prompt: {cause}")

    def _start(
        self, host: Host, node: SshNode, build: str, token: str, options: Sequence[str]
    ) -> None:
        place = {"cluster": node.cluster, "build": build}
        host.run("start", *options, invitation=token, **place)

        def has_joined() -> bool:
            """The cluster alone may still be speaking of the agent before this one."""
            return host.run("has_connected", **place) == "yes" and self.is_connected(node.name)

        try:
            if not self._wait(has_joined, JOIN_WITHIN):
                raise BadInput(f"the agent on {node.target} cannot reach the broker")
        except BadInput as error:
            if node.forwards or "cannot reach" not in str(error):
                raise
            raise BadInput(f"{error}\nIf it has no route to the cluster, add --tunnel.") from None
        if host.run("start_at_boot", **place) != "yes":
            self.tell(
                f"{node.target} allows no crontab: after a reboot, run `runrig node upgrade`."
            )

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (is_met := condition()) and time.monotonic() < deadline:
            time.sleep(0.2)
        return is_met


def _ports(node: SshNode) -> list[str]:
    return [each.split(":")[1] for each in node.forwards]


def removed(home: Home, name: str) -> None:
    """Its tunnel stays until the agent has heard, and has stopped its tasks."""
    if node := records.load(home).get(name):
        if node.forwards:
            with (
                contextlib.suppress(BadInput, Unreachable),
                connected(node.target, node.config) as host,
            ):
                host.run("wait_until_stopped", cluster=node.cluster)
        tunnels.stop(home, node)
        records.forget(home, name)
