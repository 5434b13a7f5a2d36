"""NVIDIA's and AMD's cards while the agent runs: which are there, and who holds their memory."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping

import psutil

from runrig_agent.hardware.discovery import Found
from runrig_agent.hardware.gpus import amd_cards, foreign_memory, masks, nvml_cards, sysfs
from runrig_agent.hardware.gpus.card import Card, Raw
from runrig_agent.hardware.gpus.driver_process import DriverProcess, NoAnswer
from runrig_shared import limits
from runrig_shared.events.hardware import Gpu

TIMEOUT = 2.0  # A look waits this long for a driver. A later look picks up a slower answer.
FAILURES_TO_WITHDRAW = 3
RENEW_AFTER = 60.0  # NVML finds new cards, and cards that have come back, only as it starts.

_NAMES = {"nvml": ("NVML", "NVIDIA"), "amdgpu": ("amdgpu", "AMD")}

log = logging.getLogger("runrig.agent")


class Watcher:
    """Only one thread may look at a time."""

    def __init__(self, found: Found) -> None:
        self._drivers = [_Driver(name, first, found.notes) for name, first in found.watched.items()]
        watched = {card.gpu.uuid for driver in self._drivers for card in driver.cards}
        self._others = tuple(gpu for gpu in found.gpus if gpu.uuid not in watched)
        self._looking, self._is_closed = threading.Lock(), False

    @property
    def cards(self) -> dict[str, Card]:
        """They are by UUID, as the latest look found them."""
        return {card.gpu.uuid: card for driver in self._drivers for card in driver.cards}

    def look(
        self, ours: Callable[[int], bool], reserved: Mapping[str, int] | None = None
    ) -> tuple[Gpu, ...]:
        """Return all the node's GPUs as they are now, OpenCL's too.

        `ours` tells a task's process by its pid. `reserved` is the bytes that tasks hold on each
        UUID: all of its memory, for a card given whole.
        """
        with self._looking:
            for driver in self._drivers:
                driver.look(ours, dict(reserved or {}))
        if self._is_closed:
            self.close()
        return (*(card.gpu for card in self.cards.values()), *self._others)[: limits.MAX_GPUS]

    def close(self) -> None:
        """Any thread may call this. A look that is under way does it as it ends."""
        self._is_closed = True
        if self._looking.acquire(blocking=False):
            for driver in self._drivers:
                driver.let_go()
            self._looking.release()


class _Driver:
    """Its process stays only while tasks have its cards. An open NVML keeps a card from sleeping,
    from being reset, and from being divided anew."""

    def __init__(self, module: str, first: Mapping[str, Card], notes: tuple[str, ...]) -> None:
        self.cards = tuple(first.values())
        self._module, self._env = module, dict(os.environ)
        self._library, self._vendor = _NAMES[module]
        self._first = {uuid: card.gpu for uuid, card in first.items()}  # The key is the driver's.
        self._notes = set(notes)
        self._child: DriverProcess | None = None
        self._started_at, self._is_asking = 0.0, False
        self._failures = 0
        self._foreign = {uuid: card.used for uuid, card in first.items()}  # It is not rounded.
        self._smoothed: dict[str, foreign_memory.Smoothed] = {}
        self._reserved: Mapping[str, int] = {}  # It dates from the question.

    def look(self, ours: Callable[[int], bool], reserved: Mapping[str, int]) -> None:
        is_used = any(card.gpu.uuid in reserved for card in self.cards)
        if not (is_used or self._is_asking) and self._is_asleep():
            self.let_go()
            self.cards = tuple(map(self._emptied, self.cards))
            return
        child = self._ask(reserved)
        if not child.wait(TIMEOUT) or (child.killed and child.gone):
            return
        try:
            found, notes = self._read(child.answer())
        except (NoAnswer, ValueError, TypeError, KeyError) as failure:
            # One that is stuck stays, and fails again and again, so that no more pile up.
            if not child.killed:
                self.let_go()
            self._fail(failure)
            return
        self._is_asking, self._failures = False, 0
        if not is_used or time.monotonic() > self._started_at + RENEW_AFTER:
            self.let_go()
        self._log_new(notes)
        self.cards = tuple(self._measured(card, ours, reserved) for card in found)
        self._first = self._first or {card.gpu.uuid: card.gpu for card in found}

    def let_go(self) -> None:
        child, self._child, self._is_asking = self._child, None, False
        if child:
            child.close()

    def _is_asleep(self) -> bool:
        return bool(self.cards) and all(sysfs.is_asleep(card.pci) for card in self.cards)

    def _emptied(self, card: Card) -> Card:
        """A card that anything is using does not sleep."""
        self._smoothed.pop(card.gpu.uuid, None)
        self._foreign.pop(card.gpu.uuid, None)
        gpu = card.gpu.model_copy(update={"foreign": 0})
        return card._replace(gpu=gpu, used=0, processes={}, busy=0.0)

    def _ask(self, reserved: Mapping[str, int]) -> DriverProcess:
        if self._child and self._child.killed and self._child.gone:
            self.let_go()
        if not self._is_asking:
            self._reserved = reserved
            if self._child:
                self._child.ask_again()
        if not self._child:
            self._child = DriverProcess(self._module, self._env, stays=True)
            self._started_at = time.monotonic()
        self._is_asking = True
        return self._child

    def _read(self, answer: Raw) -> tuple[list[Card], list[str]]:
        if "cards" not in answer:
            raise NoAnswer(f"failed: {answer.get('error', 'the library is gone')}")
        memory = psutil.virtual_memory().total
        if self._module == "amdgpu":
            found, notes = amd_cards.read(answer)
        elif self._first and masks.NVIDIA in self._env:
            found, notes = nvml_cards.read(answer, {}, memory)
        else:
            return nvml_cards.read(answer, self._env, memory)
        # A mask is read once. With a card gone, it would end early, or mean another's card.
        return [card for card in found if card.gpu.uuid in self._first], notes

    def _measured(
        self, card: Card, ours: Callable[[int], bool], reserved: Mapping[str, int]
    ) -> Card:
        gpu = self._first.get(card.gpu.uuid, card.gpu)  # It keeps what OpenCL told at the start.
        held = max(reserved.get(gpu.uuid, 0), self._reserved.get(gpu.uuid, 0))
        processes = card.processes if sysfs.has_the_hosts_pids() else {}
        before = self._foreign.get(gpu.uuid, 0)
        size = foreign_memory.measure(card.used, processes, held, before, ours, psutil.pid_exists)
        self._foreign[gpu.uuid] = size
        size = self._smoothed.setdefault(gpu.uuid, foreign_memory.Smoothed()).take(size)
        now = {"ordinal": card.gpu.ordinal, "exclusive": card.gpu.exclusive}
        gpu = gpu.model_copy(update=now | {"foreign": min(gpu.memory, size)})
        return card._replace(gpu=gpu, processes=processes)

    def _fail(self, failure: Exception) -> None:
        self._failures += 1
        notes = [f"the {self._library} probe {failure}"]
        if self._failures >= FAILURES_TO_WITHDRAW:
            self.cards = ()
            notes.append(
                f"{self._vendor}'s cards are withdrawn until {self._library} answers again"
            )
        self.cards = tuple(card._replace(processes={}, busy=None) for card in self.cards)
        self._log_new(notes)

    def _log_new(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes:
                log.warning("%s", note)
        self._notes = set(notes)
