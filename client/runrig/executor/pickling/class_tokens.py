"""The tokens by which calls and results refer to the classes that are sent by value."""

import hashlib
import secrets
import weakref
from collections import Counter

classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class ClassTokens:
    """With a key, each run gives a class the same token, because stored results refer to it."""

    def __init__(self, key: str | None = None) -> None:
        self._key = key
        self._tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
        self._namesakes = Counter[str]()

    def of(self, kind: type) -> str:
        if (token := self._tokens.get(kind)) is None:
            token = self._tokens[kind] = self._new(kind)
        classes[token] = kind
        return token

    def _new(self, kind: type) -> str:
        if self._key is None:
            return secrets.token_hex(8)
        self._namesakes[name := f"{kind.__module__} {kind.__qualname__}"] += 1
        return hashlib.sha256(ascii((self._key, name, self._namesakes[name])).encode()).hexdigest()[
            :16
        ]


SHARED = ClassTokens()  # So that a class in the result of one executor can go to another's workers.
