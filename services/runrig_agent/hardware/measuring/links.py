"""Latency and bandwidth between two nodes. One listens for a moment, and the other times it.

After the ticket, the timer sends a command byte and a size. The listener then reads that many bytes
and answers with one, or sends that many.
"""

import socket
import struct
import time
from statistics import median

PINGS = 15
FIRST_BYTES, MOST_BYTES = 64 << 10, 32 << 20
ENOUGH = 0.05  # A transfer that takes this many seconds can be timed.

_COMMAND = struct.Struct(">cI")
_TAKE, _GIVE, _DONE = b"t", b"g", b"d"
_BLOCK = 1 << 20
_TIMEOUT = 5.0


def listen(address: str) -> socket.socket:
    family = socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM)[0][0]
    return socket.create_server((address, 0), family=family)


def answer(listener: socket.socket, ticket: bytes) -> None:
    """Serve one timer. It blocks."""
    listener.settimeout(_TIMEOUT)
    with _ready(listener.accept()[0]) as link:
        if _receive(link, len(ticket)) != ticket:
            raise ValueError("something else connected")
        ends = time.monotonic() + _TIMEOUT
        while time.monotonic() < ends:
            command, size = _COMMAND.unpack(_receive(link, _COMMAND.size))
            if command == _DONE or size > MOST_BYTES:
                return
            if command == _TAKE:
                _receive(link, size)
            _send(link, size if command == _GIVE else 1)


def measure(address: str, port: int, ticket: str) -> tuple[float, float, float]:
    """Return the seconds one way, and the bytes a second outward and inward. It blocks."""
    with _ready(socket.create_connection((address, port), _TIMEOUT)) as link:
        link.sendall(ticket.encode())
        trips = [_exchange(link, _TAKE, 0)]
        while len(trips) < PINGS and sum(trips) < 10 * ENOUGH:
            trips.append(_exchange(link, _TAKE, 0))
        trip = median(trips)
        outward, inward = (_bandwidth(link, command, trip) for command in (_TAKE, _GIVE))
        link.sendall(_COMMAND.pack(_DONE, 0))
    return trip / 2, outward, inward


def _bandwidth(link: socket.socket, command: bytes, trip: float) -> float:
    """Grow the size until it can be timed, which also gets TCP past its slow start."""
    size = FIRST_BYTES
    while (took := _exchange(link, command, size)) < ENOUGH + trip and 4 * size <= MOST_BYTES:
        size *= 4
    return size / max(took - trip, took / 2)


def _exchange(link: socket.socket, command: bytes, size: int) -> float:
    began = time.perf_counter()
    link.sendall(_COMMAND.pack(command, size))
    if command == _TAKE:
        _send(link, size)
    _receive(link, size if command == _GIVE else 1)
    return time.perf_counter() - began


def _ready(link: socket.socket) -> socket.socket:
    link.settimeout(_TIMEOUT)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _send(link: socket.socket, size: int) -> None:
    block = memoryview(bytes(min(size, _BLOCK)))
    for start in range(0, size, _BLOCK):
        link.sendall(block[: size - start])


def _receive(link: socket.socket, size: int) -> bytearray:
    """Read that many bytes. Past one block, later bytes overwrite earlier ones."""
    block = bytearray(min(size, _BLOCK))
    view, received = memoryview(block), 0
    while received < size:
        at = received % _BLOCK
        if not (count := link.recv_into(view[at : at + size - received])):
            raise EOFError("the other node hung up")
        received += count
    return block
