"""Shows what calls print, once each, from the chunks that come while they run and their results."""

import codecs

from runrig.executor.output import forwarded, screen
from runrig.executor.worker.wire import LOG_RECORD, RECORD, WARNING
from runrig_shared.job.process import print_marks

_PREFIXES = (LOG_RECORD, WARNING)
_Decoder = codecs.getincrementaldecoder("utf-8")


class Printout:
    """What one attempt prints. Its pieces may be cut anywhere, and may overlap."""

    def __init__(self, attempt: int = 0) -> None:
        screen.follow_latest_cell()
        self.attempt = attempt
        self.size = 0  # It has taken this many bytes.
        self._lines = {
            print_marks.TO_STDOUT: (_Decoder("replace"), screen.Lines("stdout")),
            print_marks.TO_STDERR: (_Decoder("replace"), screen.Lines("stderr")),
        }
        self._stream = print_marks.TO_STDERR
        self._undecided = b""  # This end of stderr may begin a log record or a warning.

    def take(self, offset: int, data: bytes) -> None:
        """`offset` must not be past its size."""
        data = data[self.size - offset :]
        self.size += len(data)
        for part in print_marks.split(data):
            if part in self._lines:
                self._stream = part
            elif self._stream == print_marks.TO_STDOUT:
                self._print(print_marks.TO_STDOUT, part)
            else:
                self._take_stderr(part)

    def flush(self) -> None:
        """Show the lines that have not ended."""
        for _, lines in self._lines.values():
            lines.flush()

    def close(self) -> None:
        self._print(print_marks.TO_STDERR, self._undecided)
        for decoder, lines in self._lines.values():
            lines.add(decoder.decode(b"", final=True))
            lines.close()

    def _take_stderr(self, data: bytes) -> None:
        data, start = self._undecided + data, 0
        for found in RECORD.finditer(data):
            self._print(print_marks.TO_STDERR, data[start : found.start()])
            screen.clear_bar()
            start = found.end() if forwarded.deliver(*found.groups()) else found.start()
        end = _start_of_record(data, max(start, data.rfind(b"\n") + 1))
        self._undecided = data[end:]
        self._print(print_marks.TO_STDERR, data[start:end])

    def _print(self, stream: bytes, data: bytes) -> None:
        decoder, lines = self._lines[stream]
        lines.add(decoder.decode(data))


def _start_of_record(data: bytes, start: int) -> int:
    """Return the first place from `start` on at which a record begins, or may yet."""
    places = [data.find(prefix, start) for prefix in _PREFIXES]
    if (last := data.rfind(b"[", start)) >= 0 and any(
        prefix.startswith(data[last:]) for prefix in _PREFIXES
    ):
        places.append(last)
    return min((place for place in places if place >= 0), default=len(data))
