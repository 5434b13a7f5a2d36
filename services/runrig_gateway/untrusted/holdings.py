"""Caches which attempts each untrusted node holds, and counts its uploads against them."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import NamedTuple

from runrig_shared import limits
from runrig_shared.events.gateway import ShowHoldings
from runrig_shared.events.views import HoldingsShown
from runrig_shared.service.runtime import Runtime

FRESH = 5.0
PAUSE = 0.1  # between two questions about one node
BYTES_FOR_A_FILE = 4 << 10  # the least that one takes on a disk
FILES_ANYWAY = 1000
BYTES_FOR_AN_ENTRY = 256  # in a manifest, which `max_output` does not count


class Amount(NamedTuple):
    size: int
    files: int


def most_entries(max_output: int) -> int:
    """Say how many files, folders and links the outputs of one attempt may have."""
    wanted = max(FILES_ANYWAY, max_output // BYTES_FOR_A_FILE) if max_output else limits.MAX_ENTRIES
    return min(wanted, limits.MAX_ENTRIES)


@dataclass
class Held:
    """What one node holds. Its attempts share an allowance, as an upload names no attempt."""

    shown: HoldingsShown | None = None
    asked_at: float = -math.inf
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    with_outputs: frozenset[tuple[int, int, int]] = frozenset()  # job, task and attempt
    uploaded: Amount = field(default=Amount(0, 0))

    @property
    def max_output(self) -> int:
        return (self.shown.max_output if self.shown else 0) or limits.MAX_FILE_BYTES

    def update(self, shown: HoldingsShown, asked_at: float) -> None:
        before = self.with_outputs
        self.with_outputs = frozenset(
            (each.job, *attempt)
            for each in shown.holdings
            if each.has_outputs
            for attempt in each.attempts
        )
        self.give_back(self._allowance(len(before - self.with_outputs)))
        self.shown, self.asked_at = shown, asked_at

    def has(self, job: int, task: int, attempt: int) -> bool:
        holdings = self.shown.holdings if self.shown else ()
        return any(each.job == job and (task, attempt) in each.attempts for each in holdings)

    def spend(self, amount: Amount, largest: int) -> bool:
        size, files = self.uploaded.size + amount.size, self.uploaded.files + amount.files
        most = self._allowance(len(self.with_outputs))
        manifest_size = self._allowance(1).size - self.max_output
        if size > most.size or files > most.files or largest > max(self.max_output, manifest_size):
            return False
        self.uploaded = Amount(size, files)
        return True

    def give_back(self, amount: Amount) -> None:
        size, files = self.uploaded
        self.uploaded = Amount(max(0, size - amount.size), max(0, files - amount.files))

    def _allowance(self, attempts: int) -> Amount:
        entries = most_entries(self.max_output)
        size = self.max_output + entries * BYTES_FOR_AN_ENTRY
        return Amount(attempts * size, attempts * (entries + 1))


class Holdings:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._nodes: OrderedDict[str, Held] = OrderedDict()

    async def cached_then_fresh(self, node: str) -> AsyncIterator[Held]:
        """Give a recent answer if there is one. If the caller goes on, give a fresh one.

        Raises `Refused` if the orchestrator is silent.
        """
        began = time.monotonic()
        held = self._nodes.setdefault(node, Held())
        if began - held.asked_at < FRESH:
            yield held
        async with held.asking:
            if held.asked_at < began:
                await asyncio.sleep(max(0.0, held.asked_at + PAUSE - time.monotonic()))
                asked_at = time.monotonic()
                shown = await self._runtime.ask(ShowHoldings(node=node), HoldingsShown)
                held.update(shown, asked_at)
                self._remember(node, held)
        yield held

    def _remember(self, node: str, held: Held) -> None:
        """Keep a node's record for as long as the files that it uploaded may stay."""
        self._nodes[node] = held
        self._nodes.move_to_end(node)
        old = held.asked_at - limits.KEEP_UNUSED_FILES
        while next(iter(self._nodes.values())).asked_at < old:
            self._nodes.popitem(last=False)
