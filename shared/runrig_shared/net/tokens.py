"""Makes and hashes secrets, and encodes the token with which a machine joins."""

import base64
import hashlib
import json
import os
from typing import Any, NamedTuple, TypedDict

from runrig_shared import routing_keys
from runrig_shared.errors import BadInput

_JOIN_PREFIX = "runrig1."


def new_secret() -> str:
    """It cannot look like an option, and a double click selects it."""
    return "rr" + os.urandom(24).hex()


def digest(secret: str) -> str:
    """Hash a secret for storing. It has 192 random bits, so a slow hash would add nothing.

    A token may have the fingerprint of the cluster's authority after a dot, for its holder's use.
    """
    return hashlib.sha256(secret.partition(".")[0].encode(errors="replace")).hexdigest()


def with_fingerprint(secret: str, fingerprint: str | None) -> str:
    return f"{secret}.{fingerprint}" if fingerprint else secret


def node_id(secret: str, untrusted: bool = False) -> str:
    """A node's id is a hash of its secret, so that it cannot choose another node's id."""
    prefix = routing_keys.UNTRUSTED if untrusted else ""
    return prefix + digest(f"node {secret}")[:16]


class NodeSettings(TypedDict):
    """What a provider tells its node, so that a plain `runrig agent` will do."""

    name: str
    offer: dict[str, Any]
    idle_exit: float
    lifetime: float | None


class JoinToken(NamedTuple):
    url: str
    cluster: str
    secret: str
    fingerprint: str | None = None  # of the cluster's certificate authority
    settings: NodeSettings | None = None

    def __str__(self) -> str:
        encoded = base64.urlsafe_b64encode(json.dumps(self if self.settings else self[:4]).encode())
        return _JOIN_PREFIX + encoded.decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "JoinToken":
        text = "".join(text.split())  # Mail and terminals wrap long lines.
        try:
            if text.startswith(_JOIN_PREFIX):
                fields = json.loads(base64.urlsafe_b64decode(text[len(_JOIN_PREFIX) :] + "==="))
                if isinstance(fields, list) and all(isinstance(each, str) for each in fields[:3]):
                    return cls(*fields[:5])
        except (ValueError, TypeError):
            pass
        raise BadInput("that is not a whole join token: get one with `runrig node invite`")
