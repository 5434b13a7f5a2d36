"""Keeps a broker's password from another account that has taken the broker's port.

With no TLS the broker cannot prove who it is, and any account can listen on a free loopback port.
"""

import os
from urllib.parse import urlsplit

from runrig_shared.bus.broker_link import RenewLogin
from runrig_shared.net import certificates, tcp_table

_PLAIN_PORTS = {"amqp": 5672, "mqtt": 1883}


def is_own_or_roots(port: int) -> bool:
    """Whether something listens on the port, and all that does is this account's or root's."""
    owners = {each.uid for each in tcp_table.listeners(port)}
    return bool(owners) and owners <= {0, os.geteuid()}


async def safe_url(url: str, renew: RenewLogin | None) -> str:
    """The URL to log in at. Raises `ConnectionError` if a stranger might get its password.

    A broker may run under an account of its own. A node then asks the gateway for its login
    again, which succeeds only while the cluster is up.
    """
    address = urlsplit(url)
    if address.scheme not in _PLAIN_PORTS or not certificates.is_loopback(address.hostname or ""):
        return url
    if is_own_or_roots(address.port or _PLAIN_PORTS[address.scheme]):
        return url
    if renew and (renewed := await renew()):
        return renewed
    raise ConnectionError("nothing listens there, or another account does, so no login was sent")
