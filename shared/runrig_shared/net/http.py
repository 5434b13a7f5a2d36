"""JSON over HTTP to a gateway, for clients and for agents that join. It imports little."""

import contextlib
import http.client
import json
import os
import socket
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from runrig_shared.errors import BadInput, Error, Refused
from runrig_shared.home import Login
from runrig_shared.net import certificates, gateway_proof, tokens

MSGPACK = "application/msgpack"  # For tasks' output, which would need base64 in JSON.
MAX_PROOF_BYTES = 4096
ANSWER_BLOCK = 256 << 10
TIMEOUT = 75.0  # This is longer than the gateway waits for anything.


class Unreachable(Error):
    """The cluster gave no answer. A request may have been carried out all the same."""

    never_sent = False


class TooFast(Unreachable):
    """The gateway turned the request away unread, so it is safe to send again."""

    never_sent = True


class Unauthorised(Refused):
    def __init__(self, message: str) -> None:
        super().__init__("forbidden", message)


class Raw(NamedTuple):
    """A body that is sent as it is, not as JSON."""

    size: int
    blocks: Iterable[bytes]


class Connection:
    def __init__(self, login: Login, timeout: float = TIMEOUT) -> None:
        self.url = login.url.rstrip("/")
        parts, token = urlsplit(self.url), login.token.strip()
        try:
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if parts.scheme not in ("http", "https") or not host:
            raise BadInput(f"{login.url!r} is not a gateway's URL, such as http://127.0.0.1:7700")
        if not (token.isascii() and token.isprintable()):
            raise BadInput("that is not a token: it has characters that no token has")
        self._prefix = f"{parts.path}/v1"
        self._headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": f"{MSGPACK}, application/json",
        }
        self.authority, self._token = login.authority, token
        self._secure, self._fingerprint = parts.scheme == "https", token.partition(".")[2]
        self._http = http.client.HTTPConnection(host, port, timeout=timeout)
        self._http.auto_open = 0  # Otherwise it would reconnect by itself, and ask for no proof.
        self._ahead: tuple[str, str] | None = None  # A request whose answer is yet to be read.
        self._address, self._timeout = (host, port), timeout
        if not self._secure and not certificates.is_loopback(host):
            raise BadInput(f"{self.url} would carry the token in the clear: use https://")

    def call(self, method: str, path: str, body: object = None, **query: object) -> Any:
        response = self.open(method, path, body, **query)
        # If the response's finalizer closed it, that could swallow a Ctrl-C.
        with self._raising_unreachable(ValueError), response:
            data = response.read()
            if response.headers["Content-Type"] != MSGPACK:
                return json.loads(data)
            import msgpack

            return msgpack.unpackb(data, unicode_errors="surrogateescape")

    def stream(self, path: str, most: int, **query: object) -> Iterator[bytes]:
        """The body of a GET, in blocks. One that is cut short raises, after all that did come."""
        with self._reading(path, query) as response:
            while block := response.read(most):
                yield block

    def answers(self, path: str, **query: object) -> Generator[Any]:
        """The answers to a GET that gives one after another, each as soon as it has come."""
        import msgpack

        unpacker = msgpack.Unpacker()
        with self._reading(path, query) as response:
            while block := response.read1(ANSWER_BLOCK):
                unpacker.feed(block)
                yield from unpacker

    @contextlib.contextmanager
    def filling(
        self, method: str, path: str, body: object = None, **query: object
    ) -> Iterator[Callable[[memoryview], None]]:
        """Give a function that fills a buffer from the answer's body, with no copy on the way."""

        def fill(buffer: memoryview) -> None:
            with self._raising_unreachable():
                if response.readinto(buffer) < len(buffer):
                    raise self._unreachable("the connection was closed part-way")

        with self._closing(self.open(method, path, body, **query)) as response:
            yield fill

    @contextlib.contextmanager
    def _reading(self, path: str, query: dict[str, object]) -> Iterator[http.client.HTTPResponse]:
        with (
            self._closing(self.open("GET", path, **query)) as response,
            self._raising_unreachable(),
        ):
            yield response
            if response.length:
                raise self._unreachable("the connection was closed part-way")

    @contextlib.contextmanager
    def _closing(self, response: http.client.HTTPResponse) -> Iterator[http.client.HTTPResponse]:
        with response:
            try:
                yield response
            finally:
                if not response.isclosed():  # The rest would be mistaken for the next answer.
                    self.close()

    def open(
        self, method: str, path: str, body: object = None, **query: object
    ) -> http.client.HTTPResponse:
        waited, pause = 0.0, 0.02
        while True:
            try:
                return self._open(method, path, body, query)
            except TooFast:
                if isinstance(body, Raw) or waited >= self._timeout:  # A raw body is used up.
                    raise
                time.sleep(pause)
                waited, pause = waited + pause, min(1.0, 2 * pause)

    def _open(
        self, method: str, path: str, body: object, query: dict[str, object]
    ) -> http.client.HTTPResponse:
        target = self._target(path, query)
        if not (is_sent := (method, target) == self._ahead):
            self.abandon_ahead()
        self._ahead = None
        self._ensure_connected()
        if isinstance(body, Raw):
            self._send_raw(method, target, body)
        try:
            if not (is_sent or isinstance(body, Raw)):
                data = None if body is None else json.dumps(body).encode()
                self._http.request(method, target, data, self._headers)
            response = self._http.getresponse()
            if response.status < 300:
                return response
            problem = json.loads(response.read())["error"]
            code, message = problem["code"], problem["message"]
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error) from None
        except (ValueError, KeyError, TypeError):
            raise self._unreachable(f"it answered {response.status} {response.reason}") from None
        if code == "too-many-requests":
            raise TooFast(message)
        if code in ("unavailable", "internal"):
            raise Unreachable(message)
        if code == "unauthorised":
            raise Unauthorised(message)
        cause = problem.get("cause")
        raise BadInput(message, cause) if code == "invalid" else Refused(code, message, cause)

    def _target(self, path: str, query: dict[str, object]) -> str:
        given = {name: value for name, value in query.items() if value is not None}
        return self._prefix + path + (f"?{urlencode(given, doseq=True)}" if given else "")

    def send_ahead(self, path: str, **query: object) -> None:
        """Send a GET that is to be the next request, so that the gateway works meanwhile."""
        try:
            self._http.request("GET", target := self._target(path, query), None, self._headers)
            self._ahead = ("GET", target)
        except (OSError, http.client.HTTPException):
            self.close()  # The request itself will report it.

    def abandon_ahead(self) -> None:
        if self._ahead:
            self.close()

    def close(self) -> None:
        self._ahead = None
        self._http.close()

    def detach(self) -> socket.socket:
        """Connect, and hand the socket over to the caller."""
        self._ensure_connected()
        link: socket.socket = self._http.sock
        self._http.sock = None
        link.settimeout(None)
        return link

    def _send_raw(self, method: str, target: str, body: Raw) -> None:
        """Only errors in sending become `Unreachable`. One in reading the blocks is unchanged."""
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(body.size)}
        try:
            with self._raising_unreachable():
                self._http.request(method, target, None, self._headers | headers)
            for block in body.blocks:
                with self._raising_unreachable():
                    self._http.send(block)
        except BaseException:
            self.close()
            raise

    def _ensure_connected(self) -> None:
        if self._http.sock is not None:
            return
        try:
            self._connect()
            if not self._secure:
                self._demand_proof()
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error, never_sent=True) from None
        except BaseException:
            self.close()
            raise

    def _demand_proof(self) -> None:
        """Make the listener prove that it issued the token. None of its own text is shown."""
        token_hash, challenge = tokens.digest(self._token), os.urandom(16).hex()
        query = f"id={token_hash[: gateway_proof.ID_LENGTH]}&challenge={challenge}"
        self._http.request("GET", f"{self._prefix}{gateway_proof.PATH}?{query}")
        with self._http.getresponse() as response:
            body = response.read(MAX_PROOF_BYTES)
        if response.status == 401:
            raise Unauthorised(
                f"the token is wrong or no longer valid, or the cluster at {self.url} is another "
                "one, or is older than this client and needs `runrig restart`"
            )
        if response.status == 429:
            raise TooFast("too many wrong tokens have come from this address")
        if response.status == 503:
            raise self._unreachable("its database is not answering", never_sent=True)
        address, _, signature = body.decode(errors="replace").partition(" ")
        link = self._http.sock
        if link is None or signature != gateway_proof.sign(token_hash, challenge, address):
            words = "what listens there is not this token's gateway, so the token was not sent"
            raise self._unreachable(words, never_sent=True)
        is_forwarded = address != gateway_proof.address_of(link.getpeername())
        if is_forwarded and not gateway_proof.is_own_or_roots(link):
            words = f"its gateway is at {address}, and what forwards to it may be another account's"
            advice = "Use that address, or forward the same one"
            raise self._unreachable(f"{words}. {advice}", never_sent=True)

    def _connect(self) -> None:
        if self._secure and not isinstance(self._http, http.client.HTTPSConnection):
            if self._fingerprint and not self.authority:
                self.authority = certificates.fetch_authority(
                    *self._address, self._fingerprint, self._timeout
                )
            context = certificates.pinned(self.authority)
            self._http = http.client.HTTPSConnection(
                *self._address, timeout=self._timeout, context=context
            )
        self._http.connect()

    @contextlib.contextmanager
    def _raising_unreachable(self, *others: type[Exception]) -> Iterator[None]:
        failures: tuple[type[Exception], ...] = (OSError, http.client.HTTPException, *others)
        try:
            yield
        except failures as error:
            raise self._unreachable(error) from None

    def _unreachable(self, cause: object, never_sent: bool = False) -> Unreachable:
        self.close()
        words = getattr(cause, "strerror", None) or cause
        error = Unreachable(f"cannot reach the cluster at {self.url}: {words}")
        error.never_sent = never_sent
        return error
