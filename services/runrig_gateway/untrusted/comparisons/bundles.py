"""Bundles two results and their task's inputs for a validator. All of it blocks."""

import hashlib
import json
import logging
import secrets
from collections.abc import Iterable, Iterator

from runrig_gateway.files.marks import as_uploader
from runrig_gateway.files.store import FileStore
from runrig_gateway.untrusted.comparisons.outputs import Output
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.events.orchestrator import ComparisonWanted
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry
from runrig_shared.files.private_files import private

# So that two results, whatever they are, fit in one manifest and leave room for the inputs.
MAX_ENTRIES = limits.MAX_ENTRIES // 4
MAX_LISTING = limits.MAX_MANIFEST_BYTES // 4

_MAKER = as_uploader("gateway")

log = logging.getLogger("runrig.gateway")


def check_fit(output: Output) -> None:
    if len(output.entries) > MAX_ENTRIES:
        raise BadInput(f"a validator can be given {MAX_ENTRIES:,} files and folders of a result")
    if len(manifest.encode(_outputs(b"a", output))) > MAX_LISTING:
        raise BadInput("the list of its files is too long to give to a validator")


class Bundler:
    def __init__(self, files: FileStore, wanted: ComparisonWanted) -> None:
        self._files, self._job = files, wanted.job
        about = json.dumps({"job": wanted.job, "index": wanted.task, "item": wanted.item})
        self._about = self.store([about.encode()])._replace(path=b"task.json")
        self._inputs: tuple[Entry, ...] = ()
        if wanted.inputs:
            reader = manifest.Reader(wanted.inputs, lambda digest: files.read(digest, None))
            self._inputs = reader.entries(wanted.task)

    def store(self, chunks: Iterable[bytes]) -> Entry:
        """Store a file with this content. Its entry has no path yet."""
        hasher, draft = hashlib.sha256(), self._files.partial / f"bundle.{secrets.token_hex(8)}"
        self._files.make_room(0)
        try:
            with open(draft, "wb", opener=private) as file:
                for chunk in chunks:
                    self._files.make_room(len(chunk))
                    hasher.update(chunk)
                    file.write(chunk)
                entry = Entry(b"", "file", 0o644, file.tell(), hasher.hexdigest())
            # The maker's mark keeps the file from a deletion, until the validator's job has it.
            if self._files.claim(entry.digest, _MAKER) != entry.size:
                self._files.adopt({entry.digest: draft}, _MAKER)
        finally:
            draft.unlink(missing_ok=True)
        return entry

    def bundle(self, a: tuple[Entry, Output], b: tuple[Entry, Output]) -> str:
        """Store a bundle's manifest. Each side is a stdout from `store`, and its other output."""
        entries = [self._about, Entry(b"inputs", "folder", 0o755)]
        for side, (stdout, output) in ((b"a", a), (b"b", b)):
            entries += [stdout._replace(path=side + b"/stdout"), *_outputs(side, output)]
        inputs = (each._replace(path=b"inputs/" + each.path) for each in self._inputs)
        try:
            listing = manifest.encode([*entries, *inputs])
        except BadInput as error:  # no node's fault, and a validator that needs them will say so
            log.warning("the validator of job %d gets no inputs: %s", self._job, error)
            listing = manifest.encode(entries)
        return self.store([listing]).digest


def _outputs(side: bytes, output: Output) -> Iterator[Entry]:
    """Modes do not count, and must not keep the validator out."""
    modes = {"file": 0o644, "folder": 0o755, "link": 0}
    yield Entry(side + b"/outputs", "folder", 0o755)
    for each in output.entries.values():
        yield each._replace(path=side + b"/outputs/" + each.path, mode=modes[each.kind])
