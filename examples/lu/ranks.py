"""A TCP connection between every two ranks, and arrays sent over them."""

import os
import socket
import time

import numpy as np

PATIENCE = 120.0  # seconds for the other ranks to start


class Ranks:
    def __init__(self) -> None:
        self.rank = int(os.environ.get("RUNRIG_RANK", 0))
        self.count = int(os.environ.get("RUNRIG_NODES", 1))
        self.waited = 0.0  # seconds spent sending and receiving, so far
        self._links: dict[int, socket.socket] = {}

    def connect(self) -> None:
        """Each rank calls those before it, and is called by those after it."""
        if self.count == 1:
            return
        hosts, ports = (os.environ[name].split(",") for name in ("RUNRIG_HOSTS", "RUNRIG_PORTS"))
        places = list(zip(hosts, map(int, ports), strict=True))
        family = socket.getaddrinfo(*places[self.rank], type=socket.SOCK_STREAM)[0][0]
        with socket.create_server(places[self.rank], family=family, backlog=self.count) as server:
            server.settimeout(PATIENCE)
            for other in range(self.rank):
                self._links[other] = _call(places[other])
                self._links[other].sendall(self.rank.to_bytes(4, "big"))
            while len(self._links) < self.count - 1:
                link = server.accept()[0]
                other = int.from_bytes(link.recv(4, socket.MSG_WAITALL), "big")
                if self.rank < other < self.count and other not in self._links:
                    self._links[other] = link
                else:
                    link.close()
        for link in self._links.values():
            link.settimeout(None)  # a slow rank is for the contract to judge
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, other: int, array: np.ndarray) -> None:
        began = time.perf_counter()
        self._links[other].sendall(_bytes_of(array))
        self.waited += time.perf_counter() - began

    def receive(self, other: int, array: np.ndarray) -> None:
        """Fills `array`, which has the shape and order of the one that was sent."""
        began, rest = time.perf_counter(), _bytes_of(array)
        while rest:
            if not (got := self._links[other].recv_into(rest)):
                raise ConnectionError(f"rank {other} has gone")
            rest = rest[got:]
        self.waited += time.perf_counter() - began

    def move(self, source: int, sink: int, array: np.ndarray) -> None:
        """Every rank may call this: only the two concerned do anything."""
        if self.rank == source != sink:
            self.send(sink, array)
        elif self.rank == sink != source:
            self.receive(source, array)

    def broadcast(self, root: int, array: np.ndarray) -> None:
        """A split ring: the array is handed on both ways from the root, half way round each."""
        onward = self.count // 2
        for way, length in ((1, onward), (-1, self.count - 1 - onward)):
            for step in range(length):
                source = root + way * step
                self.move(source % self.count, (source + way) % self.count, array)

    def add_up(self, array: np.ndarray) -> np.ndarray:
        """The sum of all the ranks' arrays. No rank returns until all have called this."""
        total, part = array.copy(), array.copy()
        for other in range(1, self.count):
            self.move(other, 0, part)
            total += part  # this means something only on rank 0, whose total all then get
        self.broadcast(0, total)
        return total

    def meet(self) -> None:
        self.add_up(np.zeros(1))


def _call(place: tuple[str, int]) -> socket.socket:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return socket.create_connection(place, PATIENCE)
        except ConnectionRefusedError:  # it is not listening yet
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _bytes_of(array: np.ndarray) -> memoryview:
    return memoryview(array.T if array.flags.f_contiguous else array).cast("B")
