"""Ctrl-C that is not lost. Python drops an exception that is raised while a finalizer runs."""

import signal

_pending = False


def watch() -> None:
    """Ctrl-C raises KeyboardInterrupt as usual, and `check` raises it again until it is taken."""
    signal.signal(signal.SIGINT, _note)


def check() -> None:
    if _pending:
        raise KeyboardInterrupt


def take() -> None:
    global _pending
    _pending = False


def _note(*_: object) -> None:
    global _pending
    _pending = True
    raise KeyboardInterrupt
