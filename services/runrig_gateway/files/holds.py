"""Remembers the files that work under way counts on, and that no job refers to yet.

The hourly sweep leaves any such file for a day. `runrig delete` cannot wait, so it asks here.
Nothing is stored: a promise that was forgotten, as in a restart, is from before `known_since`.
"""

import asyncio
import contextlib
import time
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from runrig_shared import limits

PROMISE_LASTS = 900.0  # from a submission's latest request
ABANDONED_AFTER = 60.0  # The same, when its user asks for unused files to be deleted.
MOST_PROMISES, MOST_PROMISED = 200, 200_000  # submissions of one user, and their files
MOST_FROM_NODES = 100_000


@dataclass(eq=False)
class Promise:
    """The files that one submission has asked about or sent, by their digests' hashes."""

    files: set[int]
    at: float = field(default_factory=time.time)
    requests: int = 0  # These are under way.
    goes_on: bool = False  # Its last question was as long as one may be.


class Holds:
    """Only the event loop calls these methods, apart from those about nodes' files."""

    def __init__(self) -> None:
        self.known_since = self._nodes_known_since = time.time()
        self._promises: dict[str, list[Promise]] = defaultdict(list)  # By user, oldest first.
        self._submitting: dict[object, tuple[str, set[int]]] = {}  # By request.
        # Whether each file that a node has lately stored was also wanted a second time, and when.
        self._from_nodes: OrderedDict[int, tuple[bool, float]] = OrderedDict()

    def note(self, digest: str, for_task: bool, is_new: bool) -> None:
        if (key := hash(digest)) in self._from_nodes:
            self._from_nodes[key] = True, time.time()
            self._from_nodes.move_to_end(key)
        elif for_task:
            self._from_nodes[key] = not is_new, time.time()
            if len(self._from_nodes) > MOST_FROM_NODES:
                oldest, (_, self._nodes_known_since) = next(iter(self._from_nodes.items()))
                del self._from_nodes[oldest]

    def forget(self, digest: str) -> None:
        self._from_nodes.pop(hash(digest), None)

    def may_be_shared(self, digest: str, since: float) -> bool:
        """Whether a task that began after `since` may have stored a file that another job has."""
        known = self._from_nodes.get(hash(digest))
        return known[0] if known else since < self._nodes_known_since

    def ask(self, user: str, digests: Collection[str]) -> None:
        """A submission begins by asking which of its files the gateway has."""
        latest = next(reversed(self._promises[user]), None)
        promise = latest if latest and latest.goes_on else self._begin(user)
        promise.files.update(map(hash, digests))
        promise.at, promise.goes_on = time.time(), len(digests) == limits.MAX_DIGESTS
        self._bound(user)

    @contextlib.contextmanager
    def uploading(self, user: str, digests: Collection[str]) -> Iterator[Promise]:
        keys = set(map(hash, digests))
        known = (each for each in reversed(self._promises[user]) if not keys.isdisjoint(each.files))
        promise = next(known, None) or self._begin(user)
        promise.files |= keys
        promise.requests += 1
        self._bound(user)
        try:
            yield promise
        finally:
            promise.at, promise.requests = time.time(), promise.requests - 1

    def submitting(self, user: str) -> set[int]:
        """Hold the files that are put in this set until the current request ends.

        By then a job refers to them, or none will, so one promise of each is fulfilled.
        """
        request = asyncio.current_task()
        assert request
        if request not in self._submitting:
            self._submitting[request] = user, set()
            request.add_done_callback(self._submitted)
        return self._submitting[request][1]

    def is_busy(self, user: str) -> bool:
        uploads = any(each.requests for each in self._promises[user])
        return uploads or any(name == user for name, _ in self._submitting.values())

    def promised(self, user: str, within: float) -> set[int]:
        """List the files of the submissions that were heard from in the last so many seconds."""
        since = time.time() - within
        live = (each.files for each in self._promises[user] if each.requests or each.at > since)
        submitting = (files for name, files in self._submitting.values() if name == user)
        return set[int]().union(*live, *submitting)

    def _begin(self, user: str) -> Promise:
        since, own = time.time() - PROMISE_LASTS, self._promises[user]
        own[:] = (each for each in own if each.requests or (each.files and each.at > since))
        own.append(promise := Promise(set()))
        return promise

    def _bound(self, user: str) -> None:
        """The latest may be as large as a job's inputs may be."""
        own = self._promises[user]
        while len(own) > MOST_PROMISES or sum(len(each.files) for each in own[:-1]) > MOST_PROMISED:
            del own[0]
            self.known_since = time.time()
        if len(own[-1].files) > limits.MAX_JOB_FILES:
            own[-1].goes_on = False

    def _submitted(self, request: object) -> None:
        user, files = self._submitting.pop(request)
        for promise in reversed(self._promises[user]):
            fulfilled = files & promise.files
            promise.files -= fulfilled
            files = files - fulfilled if fulfilled else files
