"""Hides a job's secrets in what its processes print, before any of that is stored."""

import json
import os
import re
from collections.abc import Iterable

from runrig_shared import limits

MASK = b"***"


class Masker:
    """Filters one stream. The end of a read is held back while it could begin a secret."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = sorted({form for each in secrets for form in _forms(each)}, key=len)[::-1]
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Return what can be shown now. No data means that the stream has ended."""
        text, shown, at = self._held + data, list[bytes](), 0
        hold = self._undecided(text, 0) if data else len(text)
        for found in self._pattern.finditer(text):
            if found.start() >= hold:
                break
            shown += (text[at : found.start()], MASK)
            if (at := found.end()) > hold:
                hold = self._undecided(text, at)
        self._held = text[hold:]
        return b"".join([*shown, text[at:hold]])

    def _undecided(self, text: bytes, start: int) -> int:
        """Find the first place, from `start` on, at which the rest of the text begins a secret."""
        first = len(text)
        for form in self._forms:
            at = max(start, len(text) - len(form) + 1)
            while (at := text.find(form[:1], at, first)) >= 0 and not form.startswith(text[at:]):
                at += 1
            first = at if at >= 0 else first
        return first


def _forms(secret: str) -> set[bytes]:
    """List the ways that programs commonly print a secret, and the lines of one such as a key."""
    from urllib.parse import quote, quote_plus  # Most runners have no secrets.

    whole = secret.strip()
    in_json = (json.dumps(whole, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    in_python = (repr(whole)[1:-1], repr(whole.encode())[2:-1])
    in_urls = (quote(whole), quote(whole, safe=""), quote_plus(whole))
    in_shell = whole.replace("'", "'\\''")  # As `set -x` prints it.
    lines = (line for line in map(str.strip, whole.splitlines()) if len(line) >= limits.MIN_SECRET)
    return set(map(os.fsencode, (whole, *in_json, *in_python, *in_urls, in_shell, *lines)))
