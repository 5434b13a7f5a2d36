"""One rank's share of the matrix: block column k belongs to rank k mod P."""

import dense
import numpy as np
from ranks import Ranks


class Matrix:
    def __init__(self, n: int, nb: int, seed: int, ranks: Ranks) -> None:
        self.n, self.nb, self.seed, self.ranks = n, nb, seed, ranks
        self.blocks = -(-n // nb)
        self.mine = range(ranks.rank, self.blocks, ranks.count)
        self.columns = np.empty((n, sum(map(self.width, self.mine))))
        # For each iteration so far, how it reordered the rows from its diagonal down. Blocks to
        # its left are not reordered, since `solve` can do that to one vector instead.
        self.orders: list[np.ndarray] = []
        self._room = np.zeros(n * self.width(0))

    def owner(self, k: int) -> int:
        return k % self.ranks.count

    def width(self, k: int) -> int:
        return min(self.nb, self.n - k * self.nb)

    def span(self, k: int) -> slice:
        """Which columns of the whole matrix are in block k."""
        return slice(k * self.nb, k * self.nb + self.width(k))

    def block(self, k: int) -> np.ndarray:
        first = k // self.ranks.count * self.nb
        return self.columns[:, first : first + self.width(k)]

    def original(self, k: int) -> np.ndarray:
        """Each block has a stream of its own, so the number of ranks does not change it."""
        return np.random.default_rng([self.seed, 0, k]).uniform(-0.5, 0.5, (self.n, self.width(k)))

    def fill(self) -> None:
        for k in self.mine:
            self.block(k)[:] = self.original(k)

    def eliminate(self, k: int) -> None:
        """One iteration: factor, broadcast and update."""
        top, width, owner = k * self.nb, self.width(k), self.owner(k)
        panel = self._room[: (self.n - top) * width].reshape((-1, width), order="F")
        order = np.empty(len(panel), np.int64)
        if owner == self.ranks.rank:
            dense.copy(panel, self.block(k)[top:])
            order[:] = dense.factor(panel)
        self.ranks.broadcast(owner, order)
        self.ranks.broadcast(owner, panel)
        self.orders.append(order)
        if owner == self.ranks.rank:
            dense.copy(self.block(k)[top:], panel)

        done = sum(block <= k for block in self.mine)
        rest = self.columns[top:, done * self.nb :]
        if rest.size:
            dense.reorder(rest, order)
            dense.solve_lower(panel[:width], rest[:width])
            dense.subtract_product(rest[width:], panel[width:], rest[:width])

    def solve(self, b: np.ndarray) -> np.ndarray:
        """The x for which A x = b. One vector visits each block's owner, there and back."""
        x = b.copy()
        for k in range(self.blocks):
            self.ranks.move(self.owner(max(k - 1, 0)), self.owner(k), x)
            if k in self.mine:
                block, span = self.block(k), self.span(k)
                dense.reorder(x[span.start :], self.orders[k])
                dense.solve_lower(block[span], x[span])
                x[span.stop :] -= block[span.stop :] @ x[span]
        for k in reversed(range(self.blocks)):
            if k in self.mine:
                block, span = self.block(k), self.span(k)
                x[span] = np.linalg.solve(np.triu(block[span]), x[span])
                x[: span.start] -= block[: span.start] @ x[span]
            self.ranks.move(self.owner(k), self.owner(max(k - 1, 0)), x)
        self.ranks.broadcast(0, x)
        return x
