"""Sends bytes to an object store and gets them from it, by URLs that the gateway has signed."""

import base64
import contextlib
import hashlib
import http.client
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

from runrig_shared.net import certificates, gateway_proof
from runrig_shared.net.http import Unreachable

BLOCK = 1 << 20
PART = 8 << 20  # S3 wants 5M or more in each part but the last.
MOST_PARTS = 10_000  # This is S3's limit.
CONNECT_TIMEOUT, TIMEOUT = 5.0, 30.0


class StoreUnreachable(Unreachable):
    pass


def part_size(size: int) -> int:
    return max(PART, -(-size // MOST_PARTS))


def get(url: str, offset: int = 0) -> Iterator[bytes]:
    """Yield an object's bytes from `offset` on. One that is cut short raises, after those."""
    with _connected(url) as (link, target):
        link.request("GET", target, headers={"Range": f"bytes={offset}-"} if offset else {})
        with _answer(link, 206 if offset else 200) as response:
            while block := response.read(BLOCK):
                yield block
            if response.length:
                raise http.client.HTTPException("the connection was closed part-way")


def put_part(url: str, data: bytes, stored_etag: str | None, stop: threading.Event) -> str:
    """Give the part's ETag. It is not sent if `stored_etag` shows that the store has it."""
    md5 = hashlib.md5(data, usedforsecurity=False)
    if stored_etag and stored_etag.strip('"') == md5.hexdigest():
        return stored_etag
    headers = {"Content-Length": str(len(data)), "Content-MD5": base64.b64encode(md5.digest())}
    with _connected(url) as (link, target):
        link.request("PUT", target, headers=headers)  # type: ignore[arg-type]
        for start in range(0, len(data), BLOCK):
            if stop.is_set():
                raise http.client.HTTPException("the upload was stopped")
            link.send(memoryview(data)[start : start + BLOCK])
        with _answer(link, 200) as response:
            return str(response.headers["ETag"])


@contextlib.contextmanager
def _connected(url: str) -> Iterator[tuple[http.client.HTTPConnection, str]]:
    parts = urlsplit(url)
    is_secure = parts.scheme == "https"
    kind = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
    try:
        with contextlib.closing(kind(parts.netloc, timeout=CONNECT_TIMEOUT)) as link:
            link.connect()
            link.sock.settimeout(TIMEOUT)
            # The gateway's loopback may not be this machine's, where anyone could have the port.
            is_local = certificates.is_loopback(link.host)
            if is_local and not is_secure and not gateway_proof.is_own_or_roots(link.sock):
                raise http.client.HTTPException("another account listens there")
            yield link, f"{parts.path}?{parts.query}"
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoreUnreachable(f"cannot use the object store at {parts.netloc}: {cause}") from None


def _answer(link: http.client.HTTPConnection, status: int) -> http.client.HTTPResponse:
    if (response := link.getresponse()).status != status:
        response.close()
        raise http.client.HTTPException(f"it answered {response.status} {response.reason}")
    return response
