"""Joins a connection from `runrig forward` to a port, if the task itself listens on it."""

import asyncio
import os
import socket
from contextlib import suppress

from websockets.asyncio.client import ClientConnection

from runrig_agent.runner.process.launch import MARK, Account, choose_account
from runrig_agent.supervisor.allocations import OpenAllocation
from runrig_agent.system import process_tree
from runrig_shared.errors import Refused
from runrig_shared.net import forwarding, tcp_table

CONNECT_TIMEOUT = 30.0
NAMED = 10  # A refusal names this many of the task's other ports.

_CAP_SYS_PTRACE = 19
_FOR_WILDCARD = {"0.0.0.0": ["127.0.0.1"], "::": ["::1", "127.0.0.1"]}


async def serve(link: ClientConnection, allocation: OpenAllocation, port: int, probe: bool) -> None:
    """With `probe`, only say whether a connection would be made."""
    account = choose_account(allocation.grant.identity)
    found = await asyncio.to_thread(_own_listeners, allocation.saved.runner, account, port)
    if probe:
        return await link.send('{"listening":true}')
    with await _connect(found) as server:
        # Another process may have taken the port in between.
        if await asyncio.to_thread(lambda: set(tcp_table.listeners(port))) - found:
            raise Refused("conflict", f"port {port} has just changed hands")
        await link.send('{"listening":true}')
        return await forwarding.carry(link, server)


def _own_listeners(runner: str, account: Account, port: int) -> set[tcp_table.Socket]:
    """All that listen on the port must be the task's, since any might get the connection."""
    everyone, held = list(tcp_table.listeners()), _sockets_of(runner)
    # In a container, root may be unable to look into other accounts' processes.
    by_account = account.is_foreign and not _can_trace()

    def is_own(each: tcp_table.Socket) -> bool:
        return each.uid == account.uid and (by_account or each.inode in held)

    found = {each for each in everyone if each.local[1] == port}
    if found and all(map(is_own, found)):
        return found
    ports = sorted({each.local[1] for each in everyone if is_own(each)} - {port})[:NAMED]
    others = f". The task listens on {', '.join(map(str, ports))}" if ports else ""
    if found:
        raise Refused("forbidden", f"port {port} on its node is not the task's own{others}")
    raise Refused("not-found", f"nothing in the task listens on port {port}{others}")


def _can_trace() -> bool:
    capabilities = process_tree.read("self", "status").split(b"CapEff:")[1].split()[0]
    return bool(int(capabilities, 16) >> _CAP_SYS_PTRACE & 1)


def _sockets_of(runner: str) -> set[int]:
    """A container's processes may not descend from the runner, but have its mark as it does."""
    mark = f"{MARK}={runner}".encode()
    marked = [
        pid
        for pid in process_tree.everyone()
        if mark in process_tree.read(pid, "environ").split(b"\0")
    ]
    family, inodes = set[int](), set[int]()
    for pid in marked:
        if pid not in family:
            family.update([pid], process_tree.descendants(pid))
    for pid in family:
        with suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    kind, _, inode = os.readlink(f"/proc/{pid}/fd/{name}").partition(":[")
                    inodes.update([int(inode[:-1])] if kind == "socket" else ())
    return inodes


async def _connect(listeners: set[tcp_table.Socket]) -> socket.socket:
    ends = sorted(each.local for each in listeners)
    failure: OSError | None = None
    for end in [(host, port) for at, port in ends for host in _FOR_WILDCARD.get(at, [at])]:
        server = socket.socket(socket.AF_INET6 if ":" in end[0] else socket.AF_INET)
        try:
            server.setblocking(False)
            async with asyncio.timeout(CONNECT_TIMEOUT):
                await asyncio.get_running_loop().sock_connect(server, end)
        except BaseException as error:
            server.close()
            if not isinstance(error, OSError):
                raise
            failure = error
        else:
            return server
    raise Refused(
        "conflict", f"the task did not take a connection on port {ends[0][1]}: {failure!r}"
    )
