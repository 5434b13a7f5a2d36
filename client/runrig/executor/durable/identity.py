"""Digests a function and its arguments, with all the globals and classes that they lead to."""

import io
import secrets
import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runrig.executor.durable import code, fingerprint
from runrig.executor.durable.code import Reach
from runrig.executor.durable.fingerprint import Fingerprint, without_id
from runrig.executor.link import notice
from runrig.executor.pickling.blobs import Payload
from runrig.executor.pickling.local_modules import LocalModules
from runrig.executor.pickling.snapshot import Pickler, Snapshot
from runrig.executor.worker.wire import LINES, Key

REMEMBERED = 4096

_LEFT_OUT = Fingerprint(b"", (), (), Reach())  # No worker gets a global that cannot be pickled.


class Identity(NamedTuple):
    digest: bytes
    reach: Reach


class Identities:
    """Its user must hold the packer's lock."""

    def __init__(self, modules: LocalModules) -> None:
        self.modules = modules
        self._of_payloads: weakref.WeakKeyDictionary[Payload, Fingerprint]
        self._of_payloads = weakref.WeakKeyDictionary()
        self._latest: dict[str, Fingerprint] = {}  # By the payload's digest.
        self._has_warned = False

    def take_in(self, snapshot: Snapshot) -> None:
        """Walk new definitions now. Later, their objects may no longer be what workers get."""
        for key, each in snapshot.definitions.items():
            payload = each.payload
            if key[0] == LINES or payload is None or payload in self._of_payloads:
                continue
            if (found := self._latest.get(payload.digest)) is None:
                if len(self._latest) >= REMEMBERED:
                    self._latest.clear()
                found = self._latest[payload.digest] = self._define(snapshot, key)
            self._of_payloads[payload] = found

    def walk(self, *values: object) -> Fingerprint:
        try:
            return fingerprint.of_values(self.modules, values)
        except Exception as error:
            return self._unique(error)

    def of(
        self, snapshot: Snapshot, parts: Sequence[Fingerprint], inherited: Iterable[Key] = ()
    ) -> Identity:
        """A snapshot may have the definitions of other calls too, so only those in use count."""
        parts = list(parts)
        keys = [key for each in parts for key in each.uses]
        keys += sorted((key for key in inherited if key[0] != LINES), key=_without_id)
        places: dict[Key, int | None] = {}
        for key in keys:
            if key not in places:
                definition = snapshot.definitions.get(key)
                payload = definition and definition.payload
                parts.append(self._of_payloads[payload] if payload else _LEFT_OUT)
                places[key] = definition and definition.position
                keys += parts[-1].uses
        # Namespaces with one name are told apart by the order in which they come.
        names = [*(name for each in parts for name in each.namespaces), *(k[0] for k in places)]
        numbers: dict[str, int] = {}
        plain = (
            [each.digest for each in parts],
            [(*_without_id(key), position) for key, position in places.items()],
            [numbers.setdefault(name, len(numbers)) for name in names],
        )
        return Identity(code.digest_of(plain), Reach().joined(*(each.reach for each in parts)))

    def of_value(self, value: object) -> Identity:
        """It raises if the value cannot be pickled."""
        pickler, snapshot = Pickler(io.BytesIO(), self.modules), Snapshot(self.modules, {})
        pickler.dump(value)
        snapshot.add(pickler.uses)
        self.take_in(snapshot)
        return self.of(snapshot, [self.walk(value)])

    def _define(self, snapshot: Snapshot, key: Key) -> Fingerprint:
        definition = snapshot.definitions[key]
        value = definition.value
        if definition.position is not None:  # It is in one pickle with other globals.
            shared = snapshot.definitions.values()
            values = {e.position: e.value for e in shared if e.payload is definition.payload}
            key, value = ("", ""), [values[place] for place in range(len(values))]
        try:
            return fingerprint.of_definition(self.modules, key, value)
        except Exception as error:
            return self._unique(error)

    def _unique(self, error: Exception) -> Fingerprint:
        """What could be pickled can run, even if no later run can know it again."""
        if not self._has_warned:
            self._has_warned = True
            notice(f"A call cannot be compared with others, so every run will make it: {error!r}")
        return _LEFT_OUT._replace(digest=secrets.token_bytes(32))


def _without_id(key: Key) -> Key:
    return without_id(key[0]), key[1]
