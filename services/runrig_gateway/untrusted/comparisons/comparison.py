"""Works out the answer to one `comparison-wanted`. All of it blocks."""

import threading
from collections.abc import Iterator
from typing import BinaryIO

from runrig_gateway.files.store import FileStore
from runrig_gateway.log_files import LogFiles
from runrig_gateway.untrusted.comparisons import bundles, outputs
from runrig_gateway.untrusted.comparisons.outputs import Output
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.gateway import ResultsCompared
from runrig_shared.events.orchestrator import ComparisonWanted
from runrig_shared.job import compare_outputs

BLOCK = 1 << 20

Pair = tuple[int, int]


class Comparison:
    def __init__(
        self, wanted: ComparisonWanted, files: FileStore, logs: LogFiles, stop: threading.Event
    ) -> None:
        self._wanted, self._files, self._logs, self._stop = wanted, files, logs, stop
        self._tolerances = (wanted.tolerance, wanted.abs_tolerance)
        self._outputs: dict[int, Output] = {}

    def make(self) -> ResultsCompared:
        """Raises `OSError` or `Refused` where the gateway is at fault."""
        wanted, unreadable = self._wanted, []
        for answer in wanted.answers:
            try:
                found = outputs.read(
                    answer, wanted.task, wanted.max_output, self._files, self._logs
                )
                if wanted.for_validator:
                    bundles.check_fit(found)
            except BadInput as error:
                unreadable.append((answer.number, str(error)[:500]))
                continue
            self._outputs[answer.number] = found
        pairs = [pair for pair in wanted.pairs if self._outputs.keys() >= set(pair)]
        verdicts = {} if wanted.for_validator else {pair: self._agree(*pair) for pair in pairs}
        return ResultsCompared(
            job=wanted.job,
            task=wanted.task,
            read=tuple(self._outputs),
            unreadable=tuple(unreadable),
            same=tuple(pair for pair, same in verdicts.items() if same),
            different=tuple(pair for pair, same in verdicts.items() if not same),
            bundles=self._bundles(pairs) if wanted.for_validator and pairs else (),
        )

    def untrusted_files(self) -> dict[int, dict[str, int]]:
        """Give the sizes of the files that `make` read, for each answer of an untrusted node."""
        found = self._outputs.items()
        return {number: each.sizes() for number, each in found if each.untrusted and each.listing}

    def _bundles(self, pairs: list[Pair]) -> tuple[tuple[int, int, str], ...]:
        bundler, paired = bundles.Bundler(self._files, self._wanted), set().union(*pairs)
        sides = {
            number: (bundler.store(self._stdout(output)), output)
            for number, output in self._outputs.items()
            if number in paired
        }
        return tuple((a, b, bundler.bundle(sides[a], sides[b])) for a, b in pairs)

    def _agree(self, a: int, b: int) -> bool:
        one, other = self._outputs[a], self._outputs[b]
        if one is other:
            return True
        if one.entries.keys() != other.entries.keys():
            return False
        unlike = set[tuple[str, str]]()
        for path, ours in one.entries.items():
            theirs = other.entries[path]
            if (ours.kind, ours.target) != (theirs.kind, theirs.target):
                return False
            if ours.digest != theirs.digest:
                unlike.add((ours.digest, theirs.digest))
        if unlike and not any(self._tolerances):
            return False
        if not compare_outputs.agree(self._stdout(one), self._stdout(other), *self._tolerances):
            return False
        return all(self._files_agree(*digests) for digests in sorted(unlike))

    def _files_agree(self, one: str, other: str) -> bool:
        with self._files.open(one, None) as ours, self._files.open(other, None) as theirs:
            if compare_outputs.agree(self._chunks(ours), self._chunks(theirs), *self._tolerances):
                return True
        for digest in (one, other):  # A node must not be blamed for damage on this disk.
            self._files.check_whole(digest)
        return False

    def _stdout(self, output: Output) -> Iterator[bytes]:
        if isinstance(output.stdout, bytes):
            yield output.stdout
        else:
            with self._logs.open(output.stdout) as file:
                yield from self._chunks(file)

    def _chunks(self, file: BinaryIO) -> Iterator[bytes]:
        while chunk := file.read(BLOCK):
            if self._stop.is_set():
                raise Refused("unavailable", "the gateway is stopping")
            yield chunk
