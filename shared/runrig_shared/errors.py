"""The exceptions that several of Runrig's parts raise or catch."""

from typing import Any, Literal

RefusalCode = Literal["invalid", "not-found", "forbidden", "conflict", "unavailable"]
OVER_CAP = "storage-cap"  # The cause of a refusal to store more for a user.
NO_JOB = "no-job"  # The job that was to take items, or give results, is not there.


class Error(Exception):
    """The base of every exception that Runrig raises of its own."""

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, pickle would pass `args` to an `__init__` that takes other arguments.
        return _rebuilt, (type(self), self.args), self.__dict__


def _rebuilt(kind: type[Error], args: tuple[object, ...]) -> Error:
    error = kind.__new__(kind)
    error.args = args
    return error


class Refused(Error):
    """A request that will not be carried out. `code` says what kind of refusal it is.

    `cause` is set where programs must tell refusals of one kind apart, as `OVER_CAP` does.
    A service must raise it before it changes any state.
    """

    def __init__(self, code: RefusalCode, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.code: RefusalCode = code
        self.cause = cause


class BadInput(Refused, ValueError):
    """Something a user gave is wrong. The message names the cause and, if it can, the fix."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__("invalid", message, cause)


class StoreError(Exception):
    """The store could not be read or written, through no fault of the event in hand."""


class Superseded(StoreError):
    """This copy of a service lost its store's lock, and a standby has taken it."""
