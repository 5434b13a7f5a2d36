"""One executor's use of its key: it numbers equal calls, and gives each its key in the cluster."""

import secrets
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from runrig.arguments import checked
from runrig.executor.durable import code
from runrig.executor.durable.identity import Identities, Identity
from runrig.executor.durable.surroundings import Start, Surroundings
from runrig.executor.pickling.class_tokens import ClassTokens
from runrig.executor.pickling.futures import Parent
from runrig.executor.pickling.packing import KeyOfCall, Packer
from runrig.executor.pickling.snapshot import Snapshot
from runrig.executor.worker.wire import PLAIN
from runrig_shared.errors import BadInput
from runrig_shared.job.spec import JobSpec
from runrig_shared.job.value_types import FLAG
from runrig_shared.limits import MAX_NAME


class Run:
    """An executor shares it with those that its `options` gives."""

    def __init__(self, key: str, resume: bool) -> None:
        self.key, self.class_tokens = key, ClassTokens(key)
        self._resume, self._id = resume, secrets.token_hex(8)
        self._made = Counter[bytes]()
        self._lock = threading.Lock()

    @staticmethod
    def of(key: object, resume: object) -> "Run | None":
        """Check an executor's arguments."""
        if isinstance(key, Run):
            return key
        if key is None and resume is not True:
            raise BadInput("resume needs key: that names the results to go on from")
        if key is None:
            return None
        if not (isinstance(key, str) and key.isprintable() and 0 < len(key) <= MAX_NAME):
            raise BadInput(f"key must be a string of 1 to {MAX_NAME} printable characters")
        return Run(key, bool(checked("resume", FLAG, resume)))

    def in_spec(self, spec: JobSpec) -> JobSpec:
        spec = spec.replace(executor_key=self.key, executor_run=self._id)
        return spec.replace(start_afresh=not self._resume)

    def numbered(self, digest: bytes) -> bytes:
        with self._lock:
            self._made[digest] += 1
            return code.digest_of((digest, self._made[digest]))


class CallKeys:
    """Makes the keys of the calls that go to one job. Its user must hold the packer's lock."""

    def __init__(self, run: Run, packer: Packer) -> None:
        packer.keys, packer.modules.class_tokens = self, run.class_tokens
        self.run, self.identities = run, Identities(packer.modules)

    def start(self, start: Start) -> None:
        self._surroundings = Surroundings(self.identities, start)

    def take_in(self, snapshot: Snapshot) -> None:
        self.identities.take_in(snapshot)

    def for_function(self, snapshot: Snapshot, function: object, chunked: bool) -> KeyOfCall:
        return FunctionKeys(self, snapshot, function, chunked).of

    def of(self, call: Identity) -> bytes:
        return self.run.numbered(code.digest_of((self._surroundings.of(call.reach), call.digest)))


class FunctionKeys:
    """Makes the keys of the calls of one function, which are the same for `submit` and `map`."""

    def __init__(self, keys: CallKeys, snapshot: Snapshot, function: object, chunked: bool) -> None:
        self._keys, self._snapshot = keys, snapshot
        self._function = keys.identities.walk(function, chunked)
        self._alone = keys.identities.of(snapshot, [self._function])

    def of(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], parents: Sequence[Parent[Any]]
    ) -> bytes:
        if not kwargs and PLAIN.issuperset(map(type, args)):
            digest, reach = self._alone
            return self._keys.of(Identity(code.digest_of((digest, args)), reach))
        identities = self._keys.identities
        parts = [self._function, identities.walk(args, dict(kwargs))]
        # A parent's value may bring in any of that call's classes and functions.
        inherited = {key: None for each in parents for key in each.origins}
        return self._keys.of(identities.of(self._snapshot, parts, inherited))
