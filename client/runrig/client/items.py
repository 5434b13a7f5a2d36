"""Takes items from a Python iterable, checks them, and sends them without waiting for the next."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain, islice
from typing import Any

from runrig.items import sweep
from runrig.items.item_adder import Adder
from runrig.items.sweep import Item, Items
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.job.value_types import word


def with_columns(items: Any, columns: Sequence[str]) -> tuple[Iterable[Any], list[str]]:
    """Unless they are given, the columns are the first item's keys."""
    check_iterable(items)
    if columns:
        return items, list(columns)
    rest = iter(items)
    start = list(islice(rest, 1))
    found = [word(key) for key in start[0]] if start and isinstance(start[0], Mapping) else []
    return chain(start, rest) if rest is items else items, found


def check_iterable(items: object) -> None:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise BadInput(f"items come in a list or another iterable: for one, give [{items!r:.80}]")


def _checked(items: Iterable[Any], columns: Sequence[str]) -> Iterator[Item]:
    names = set(columns)
    for number, item in enumerate(items, 1):
        try:
            found = _row(item, columns, names) if columns else _line(item)
        except BadInput as error:
            raise BadInput(f"item {number:,}: {error}") from None
        yield sweep.checked(found, number)


def read(items: Iterable[Any], columns: list[str], lazily: bool) -> Items:
    """Read all the items, so that none is submitted unless every one is good.

    With `lazily`, that is done only for a list or a tuple.
    """
    if lazily and not isinstance(items, list | tuple):
        return Items(lambda: _checked(items, columns), 0, columns, is_iterator=True)
    too_many = f"there are more than {limits.MAX_LINES:,} items: give an open job an iterator"
    if isinstance(items, Sized) and len(items) > limits.MAX_LINES:
        raise BadInput(too_many)
    found = list(islice(_checked(items, columns), limits.MAX_LINES + 1))
    if len(found) > limits.MAX_LINES:
        raise BadInput(too_many)
    return Items(lambda: iter(found), len(found), columns)


def _line(item: object) -> str:
    if isinstance(item, Mapping):
        raise BadInput(f"it is a row, in a job that has no columns: submit with columns={[*item]}")
    return word(item)


def _row(item: object, columns: Sequence[str], names: set[str]) -> list[str]:
    if not isinstance(item, Mapping) or item.keys() != names:
        raise BadInput(f"{item!r:.80} is not a dict with just the keys {', '.join(columns)}")
    return [word(item[name]) for name in columns]


class Relay:
    """Sends items from a thread, so that those of a slow iterator do not wait for the next.

    The iterator stays in the caller's thread, as a database's cursor must.
    """

    def __init__(self, adder: Adder) -> None:
        self._adder, self._changed = adder, threading.Condition()
        self._waiting: list[Item] = []
        self._size, self._ended = 0, False
        self._error: Exception | None = None

    def add(self, items: Items) -> None:
        sender = threading.Thread(target=self._send, name="runrig-add", daemon=True)
        sender.start()
        try:
            try:
                for item in items.read():
                    if not self._put(item):
                        break
            except Exception:  # The iterator raised. What it gave before still counts.
                self._finish(sender)
                raise
            self._finish(sender)
        finally:
            self._adder.stopped = True  # After Ctrl-C, the thread may still be running.
            self._end()

    def _put(self, item: Item) -> bool:
        with self._changed:
            self._waiting.append(item)
            self._size += sweep.characters(item)
            if len(self._waiting) == 1:
                self._changed.notify_all()
            while self._is_full() and not self._error:
                self._changed.wait()
            return not self._error

    def _is_full(self) -> bool:
        return len(self._waiting) >= self._adder.at_once or self._size >= sweep.REQUEST_CHARACTERS

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _finish(self, sender: threading.Thread) -> None:
        self._end()
        sender.join()
        if self._error:
            raise self._error

    def _next_batch(self) -> list[Item]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended)
            batch, self._waiting, self._size = self._waiting, [], 0
            self._changed.notify_all()
        return batch

    def _send(self) -> None:
        try:
            while batch := self._next_batch():
                for item in batch:
                    self._adder.put(item)
                self._adder.flush()
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
        finally:
            self._adder.api.connection.close()
