"""Linux's table of TCP sockets, which says whose each one is. Elsewhere, it is empty."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from typing import NamedTuple

ESTABLISHED, LISTENING = "01", "0A"

End = tuple[str, int]

_TABLES = {"/proc/net/tcp": socket.AF_INET, "/proc/net/tcp6": socket.AF_INET6}


class Socket(NamedTuple):
    local: End
    remote: End
    state: str
    uid: int  # A socket that has been closed is listed as root's.
    inode: int  # It is 0 unless a process holds the socket.


def on_port(port: int) -> Iterator[Socket]:
    """List the sockets whose own end has this port."""
    return _read(f":{port:04X}", "")


def listeners(port: int | None = None) -> Iterator[Socket]:
    return _read("" if port is None else f":{port:04X}", LISTENING)


def other_end(link: socket.socket) -> Socket | None:
    """Find the peer of a connection within this machine."""
    peer, own = plain_end(link.getpeername()), plain_end(link.getsockname())
    return next((each for each in on_port(peer[1]) if each[:2] == (peer, own)), None)


def plain_end(end: End) -> End:
    """An IPv6 socket can have an IPv4 address, and writes it with a prefix."""
    return end[0].removeprefix("::ffff:") if "." in end[0] else end[0], end[1]


def _read(port: str, state: str) -> Iterator[Socket]:
    """An empty `port` or `state` stands for any."""
    for table, family in _TABLES.items():
        with contextlib.suppress(OSError), open(table) as lines:
            next(lines, None)
            likely = (line for line in lines if port in line and f" {state}" in line)
            for _, local, remote, found, _, _, _, uid, _, inode, *_ in map(str.split, likely):
                if local.endswith(port) and state in ("", found):
                    ends = _end(local, family), _end(remote, family)
                    yield Socket(*ends, found, int(uid), int(inode))


def _end(text: str, family: int) -> End:
    """The address is in words of 32 bits, each in the machine's own byte order."""
    digits, _, port = text.partition(":")
    words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
    return plain_end((socket.inet_ntop(family, packed), int(port, 16)))
