"""Reads one attempt's output, and checks that it is whole and harmless. All of it blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from runrig_gateway.auth.accounts import User
from runrig_gateway.core import Log
from runrig_gateway.files.marks import as_uploader
from runrig_gateway.files.store import FileStore
from runrig_gateway.log_files import LogFiles
from runrig_gateway.untrusted.holdings import most_entries
from runrig_shared import limits, routing_keys
from runrig_shared.errors import BadInput
from runrig_shared.events.orchestrator import Answer
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry, display_path
from runrig_shared.units import format_size


@dataclass
class Output:
    stdout: bytes | Log
    entries: dict[bytes, Entry]  # with every folder, listed or not
    listing: str  # the manifest's digest, or empty
    listing_size: int
    untrusted: bool

    def sizes(self) -> dict[str, int]:
        files = {each.digest: each.size for each in self.entries.values() if each.digest}
        return files | {self.listing: self.listing_size}


def logs_of(answer: Answer, task: int) -> Iterator[tuple[Log, int]]:
    """List the streams that did not travel in the result, each with its stated size."""
    where = (answer.job, task, answer.attempt, answer.node)
    if answer.stdout_size > limits.INLINE_OUTPUT:
        yield Log(*where, "stdout"), answer.stdout_size
    if answer.stderr_size > limits.INLINE_OUTPUT:
        yield Log(*where, "stderr"), answer.stderr_size


def read(answer: Answer, task: int, max_output: int, files: FileStore, logs: LogFiles) -> Output:
    """Raises `BadInput` where the node is at fault, and other errors where the gateway is."""
    untrusted = routing_keys.is_untrusted(answer.node)
    uploader = as_uploader(answer.node) if untrusted else None
    listed, listing_size = _listed(answer.outputs, files, uploader) if answer.outputs else ((), 0)
    entries = {each.path: each for each in listed}
    for path in manifest.folders_of(entries):
        entries.setdefault(path, Entry(path, "folder"))
    if untrusted:
        _check_limits(answer, entries, max_output)
    stdout: bytes | Log = answer.stdout
    for log, stated in logs_of(answer, task):
        if (size := logs.size(log)) != stated:
            raise BadInput(f"its {log.stream} has {size:,} bytes, and not {stated:,}")
        stdout = log if log.stream == "stdout" else stdout
    _check_files(listed, files, uploader)
    return Output(stdout, entries, answer.outputs, listing_size, untrusted)


def _listed(digest: str, files: FileStore, uploader: User | None) -> tuple[tuple[Entry, ...], int]:
    if (size := files.claim(digest, uploader)) is None:
        raise BadInput("the list of its files was not uploaded")
    entries, pages = manifest.decode(files.read(digest, uploader))
    if pages:
        raise BadInput("the list of its files has pages, which only inputs have")
    return entries, size


def _check_limits(answer: Answer, entries: dict[bytes, Entry], max_output: int) -> None:
    size = answer.stdout_size + answer.stderr_size + sum(each.size for each in entries.values())
    if max_output and size > max_output:
        raise BadInput(f"it is {format_size(size)}, past the limit of {format_size(max_output)}")
    if len(entries) > (most := most_entries(max_output)):
        raise BadInput(f"it has {len(entries):,} files and folders, past the limit of {most:,}")
    for each in entries.values():
        if each.kind == "link" and not _stays_inside(each, entries):
            raise BadInput(
                f"the link {display_path(each.path[:200])} does not lead to another output"
            )


def _stays_inside(link: Entry, entries: dict[bytes, Entry]) -> bool:
    """Check that a link leads to another output through real folders, and no other link."""
    path = link.path.split(b"/")[:-1]
    if link.target.startswith(b"/"):
        return False
    for name in link.target.split(b"/"):
        if name == b".." and path:
            path.pop()
        elif name not in (b"", b"."):
            path.append(name)
            if (step := entries.get(b"/".join(path))) is None or step.kind == "link":
                return False
    return bool(path) and not link.path.startswith(b"/".join(path) + b"/")  # That would be a loop.


def _check_files(entries: Iterable[Entry], files: FileStore, uploader: User | None) -> None:
    """An untrusted node finds only what it uploaded itself."""
    distinct = {(each.digest, each.size): each for each in entries if each.kind == "file"}
    for each in distinct.values():
        if (size := files.claim(each.digest, uploader)) is None:
            raise BadInput(f"the file {display_path(each.path[:200])} was not uploaded")
        if size != each.size:
            files.check_whole(each.digest)
            raise BadInput(
                f"the file {display_path(each.path[:200])} is not of the size that is listed"
            )
