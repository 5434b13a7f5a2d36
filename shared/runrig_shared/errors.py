"""Errors that cross a module's edge."""

from typing import Literal

RefusalCode = Literal["invalid", "not-found", "forbidden", "conflict", "unavailable"]


class Refusal(Exception):
    """A request that will not be carried out. A core raises it before changing any state."""

    def __init__(self, code: RefusalCode, message: str) -> None:
        super().__init__(message)
        self.code: RefusalCode = code


class BadInput(Refusal, ValueError):
    """Something a user gave is wrong. The message names the cause and, if it can, the fix."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid", message)


class StoreError(Exception):
    """The store could not be read or written, through no fault of the event in hand."""


class Superseded(StoreError):
    """This copy of a service lost its store's lock, and a standby has taken it."""
