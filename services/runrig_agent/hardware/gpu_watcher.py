"""NVIDIA's cards while the agent runs: which are there, and what others hold of them."""

import logging
import os
from collections.abc import Callable, Mapping

import psutil

from runrig_agent.hardware.discovery import Found
from runrig_agent.hardware.gpus import foreign_memory, masks, nvml_cards
from runrig_agent.hardware.gpus.driver_process import DriverProcess, NoAnswer
from runrig_shared import limits
from runrig_shared.events.hardware import Gpu

TIMEOUT = 2.0  # A look waits this long. A later look picks up a slower answer.
FAILURES_TO_WITHDRAW = 3

log = logging.getLogger("runrig.agent")


class Watcher:
    """It is for a machine where NVML was found. Only one thread may use it at a time."""

    def __init__(self, found: Found) -> None:
        self._env = dict(os.environ)
        self._first = {gpu.uuid: gpu for gpu in found.gpus if gpu.vendor == "nvidia"}
        self._others = tuple(gpu for gpu in found.gpus if gpu.vendor != "nvidia")
        self._cards = tuple(self._first.values())
        self._notes = set(found.notes)
        self._child: DriverProcess | None = None
        self._failures = 0
        self._smoothed: dict[str, foreign_memory.Smoothed] = {}
        self._reserved: Mapping[str, int] = {}  # It dates from the child's start.

    def look(
        self, ours: Callable[[int], bool], reserved: Mapping[str, int] | None = None
    ) -> tuple[Gpu, ...]:
        """Return all the node's GPUs as they are now, OpenCL's too. It blocks for at most TIMEOUT.

        `ours` tells a task's process by its pid. `reserved` is the bytes that tasks hold on each
        UUID: all of its memory, for a card given whole.
        """
        self._look(ours, dict(reserved or {}))
        return (self._cards + self._others)[: limits.MAX_GPUS]

    def _look(self, ours: Callable[[int], bool], reserved: Mapping[str, int]) -> None:
        child = self._child
        if not child or (child.killed and child.gone):
            child = self._child = DriverProcess("nvml", self._env)
            self._reserved = reserved
        if not child.wait(TIMEOUT) or (child.killed and child.gone):
            return
        try:
            found, notes = self._read(child.answer())
        except (NoAnswer, ValueError, TypeError, KeyError) as failure:
            # One that is stuck stays, and fails again and again, so that no more pile up.
            self._child = child if child.killed else None
            self._fail(failure)
            return
        self._child = None
        self._failures = 0
        self._log_new(notes)
        self._smoothed = {
            card.gpu.uuid: self._smoothed.get(card.gpu.uuid) or foreign_memory.Smoothed()
            for card in found
        }
        self._cards = tuple(self._measured(card, ours, reserved) for card in found)
        self._first = self._first or {card.gpu.uuid: card.gpu for card in found}

    def _read(self, answer: nvml_cards.Raw) -> tuple[list[nvml_cards.Card], list[str]]:
        if "cards" not in answer:
            raise NoAnswer(f"failed: {answer.get('error', 'the library is gone')}")
        memory = psutil.virtual_memory().total
        if not (self._first and masks.NVIDIA in self._env):
            return nvml_cards.read(answer, self._env, memory)
        # A mask is read once. With a card gone, it would end early, or mean another's card.
        found, notes = nvml_cards.read(answer, {}, memory)
        return [card for card in found if card.gpu.uuid in self._first], notes

    def _measured(
        self, card: nvml_cards.Card, ours: Callable[[int], bool], reserved: Mapping[str, int]
    ) -> Gpu:
        uuid = card.gpu.uuid
        held = max(reserved.get(uuid, 0), self._reserved.get(uuid, 0))
        size = foreign_memory.measure(card.used, card.processes, held, ours, psutil.pid_exists)
        # A card keeps what OpenCL told of it at the start.
        gpu = self._first.get(uuid, card.gpu)
        return gpu.model_copy(update={"foreign": min(gpu.memory, self._smoothed[uuid].take(size))})

    def _fail(self, failure: Exception) -> None:
        self._failures += 1
        notes = [f"the NVML probe {failure}"]
        if self._failures >= FAILURES_TO_WITHDRAW:
            self._cards = ()
            notes.append("NVIDIA's cards are withdrawn until NVML answers again")
        self._log_new(notes)

    def _log_new(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes:
                log.warning("%s", note)
        self._notes = set(notes)
