"""How a gateway with no TLS shows that it is the one that issued a token, before it is sent it.

Any account can listen on a loopback port that is free. So the client first names its token by the
start of its hash, and the gateway signs a random challenge with the whole hash, which it stores.
"""

import hmac
import os
import socket

from runrig_shared.net import tcp_table

PATH = "/proof"
ID_LENGTH = 16  # The hexadecimal digits of the hash, out of 64, that name a token.


def address_of(end: tuple[str, int]) -> str:
    return f"{end[0]}:{end[1]}"


def sign(token_hash: str, challenge: str, address: str) -> str:
    """The gateway signs its own address too, so that a client can detect a relay."""
    return hmac.digest(token_hash.encode(), f"{challenge} {address}".encode(), "sha256").hex()


def is_own_or_roots(link: socket.socket) -> bool:
    """Whether this account or root holds the other end of a loopback connection.

    Only Linux says. A socket that is closing is listed as root's, so it must be established.
    """
    peer = tcp_table.other_end(link)
    return (
        peer is not None and peer.state == tcp_table.ESTABLISHED and peer.uid in (0, os.geteuid())
    )
