"""Turns looks at the node's cards into each attempt's GPU use, and finds cards that are held idle.

A driver says how busy a card is, and not with whose work. So the GPU time of a task is unknown once
it has shared a busy card.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from runrig_agent.ipc.entry import NOTICES, Entry
from runrig_shared.events.agent import GpuUse

IDLE_AFTER = 60.0
FRESH = 10.0  # A look stands for the present for this long.
MOST_LOOKS = 512  # Beyond this, neighbours are merged.


class Look(NamedTuple):
    """One or more looks at an allocation's cards."""

    at: float
    times: int  # How many of them told how busy all its cards were.
    busy: float  # The sum, over those and over the cards.
    shared: bool  # Another allocation was on one of its busy cards.
    memory: int  # The most that it held on one card, or 0 if that is unknown.


class GpuLog:
    """The looks at one allocation's cards."""

    def __init__(self, since: float = 0.0) -> None:
        self._since = since  # This agent saw nothing of what ran before then.
        self._looks: list[Look] = []
        self._recent = deque[Look](maxlen=128)

    def add(self, look: Look) -> None:
        self._looks.append(look)
        self._recent.append(look)
        if len(looks := self._looks) > MOST_LOOKS:
            self._looks = [_merged(looks[n : n + 2]) for n in range(0, len(looks), 2)]

    def of_attempt(self, entry: Entry) -> GpuUse:
        """Attempts must be given in the order in which they ran."""
        if not entry.duration or entry.outcome in NOTICES:
            return GpuUse()
        end = entry.started + entry.duration
        own = [look for look in self._looks if entry.started <= look.at <= end]
        self._looks = [look for look in self._looks if look.at > end]
        return _use(own, entry.duration) if entry.started >= self._since else GpuUse()

    def of_last(self, seconds: float, now: float) -> GpuUse:
        own = [look for look in self._recent if look.at >= now - seconds]
        fresh = [look for look in self._recent if look.at >= now - FRESH]
        return _use(own or fresh[-1:], seconds)


def looks(
    cards: Mapping[int, Sequence[str]],
    busy: Mapping[str, float],
    memory: Mapping[int, int],
    now: float,
) -> Iterable[tuple[int, Look]]:
    """Give each allocation its part of one look. `cards` and `memory` are by allocation."""
    holders = Counter(uuid for own in cards.values() for uuid in own)
    for ident, own in cards.items():
        told = all(uuid in busy for uuid in own)
        total = sum(busy[uuid] for uuid in own) if told else 0.0
        shared = any(holders[uuid] > 1 and busy.get(uuid) for uuid in own)
        yield ident, Look(now, int(told), total, shared, memory.get(ident, 0))


class IdleCards:
    def __init__(self) -> None:
        self._quiet: dict[tuple[int, str], float] = {}  # Since when, by allocation and card.

    def look(
        self, cards: Mapping[int, Sequence[str]], busy: Mapping[str, float], now: float
    ) -> None:
        held = ((ident, uuid) for ident, own in cards.items() for uuid in own)
        self._quiet = {key: self._quiet.get(key, now) for key in held if busy.get(key[1]) == 0}

    def forget(self, allocation: int) -> None:
        self._quiet = {key: at for key, at in self._quiet.items() if key[0] != allocation}

    def since(self, now: float) -> dict[str, float]:
        """List the cards that each of their holders has left idle for long, and since when."""
        latest: dict[str, float] = {}
        for (_, uuid), at in self._quiet.items():
            latest[uuid] = max(at, latest.get(uuid, at))
        return {uuid: at for uuid, at in latest.items() if now - at >= IDLE_AFTER}


def _merged(some: Sequence[Look]) -> Look:
    at, times, busy, shared, memory = zip(*some, strict=True)
    return Look(max(at), sum(times), sum(busy), any(shared), max(memory))


def _use(some: Sequence[Look], seconds: float) -> GpuUse:
    if not some:
        return GpuUse()
    whole = _merged(some)
    is_known = whole.times and not whole.shared
    return GpuUse(seconds * whole.busy / whole.times if is_known else None, whole.memory or None)
