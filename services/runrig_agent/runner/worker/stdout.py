"""A worker's stdout, cut into lines and runs of raw bytes, in little memory.

The runner shares the worker's memory limit, and JSON takes many times its length once it is read.
So a long line goes to a file, and is read by a child that the kernel would kill first.
"""

import marshal
import os
from contextlib import suppress
from typing import NoReturn

from runrig_agent.attempt_queue import Queued
from runrig_agent.runner.process.pipes import READ
from runrig_agent.runner.process.spool import Output
from runrig_agent.runner.process.task import spool_path
from runrig_agent.runner.worker import protocol
from runrig_agent.runner.worker.protocol import Answer, Fault
from runrig_shared import limits
from runrig_shared.units import format_size

LONG = 32 << 10


class AnswerReader:
    def __init__(self, folder: str, function: bool) -> None:
        self.rest = b""  # It has not been parsed yet.
        self.output: Output | None = None  # It takes an answer that is too large to hold.
        self._folder, self._function = folder, function
        self._file: int | None = None  # It holds a long line.
        self._length = 0
        self._begun: Answer | None = None  # Its raw bytes are coming.
        self.owed = 0

    def line(self) -> bytes | None:
        """Return the next line that is not blank. A line that is too long is cut."""
        line, found, rest = self.rest.lstrip().partition(b"\n")
        if not found and len(line) <= LONG:
            self.rest = line
            return None
        self.rest = rest
        return line.rstrip()

    def answer(self, queued: Queued) -> Answer | None:
        """Return None until the whole answer has come. Raises `Fault` or `MemoryError`."""
        if self._begun:
            return self._raw(self._begun, queued)
        unread = self.rest.lstrip() if self._file is None else self.rest
        line, found, rest = unread.partition(b"\n")
        if self._file is not None or len(line) > LONG:
            self.rest = rest
            self._keep(line)
            if not found:
                return None
            answer = self._parse_in_child(queued)
        elif found:
            self.rest = rest
            answer = protocol.parse(line.rstrip(), queued.task, self._function)
        else:
            self.rest = line
            return None
        if (size := answer.size) is None:
            if len(answer.stdout) > limits.INLINE_OUTPUT:
                self._output(queued).add(answer.stdout, 0)
            return answer
        if size <= len(rest) and size <= limits.INLINE_OUTPUT:
            self.rest = rest[size:]
            return Answer(rest[:size], answer.error)
        self._begun, self.owed = answer, size
        return self._raw(answer, queued)

    def close(self) -> None:
        """Discard an answer that never came whole."""
        if self.output:
            self.output.discard()
        if self._file is not None:
            os.close(self._file)
        self.output = self._file = None

    def _output(self, queued: Queued) -> Output:
        self.output = self.output or Output(spool_path(self._folder, queued, "stdout"))
        return self.output

    def _raw(self, answer: Answer, queued: Queued) -> Answer | None:
        data, self.rest = self.rest[: self.owed], self.rest[self.owed :]
        self._output(queued).add(data, 0)
        self.owed -= len(data)
        if self.owed:
            return None
        self._begun = None
        return answer

    def _keep(self, data: bytes) -> None:
        try:
            if self._file is None:
                path, self._length = f"{self._folder}/line", 0
                self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
                os.unlink(path)
            self._length += len(data)
            if self._length > limits.MAX_ANSWER_BYTES:
                most = format_size(limits.MAX_ANSWER_BYTES)
                raise Fault(f"printed a line past the limit of {most}: put large results in files")
            while data:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            raise Fault(f"printed a long line that cannot be kept: {error.strerror}") from None

    def _parse_in_child(self, queued: Queued) -> Answer:
        file, self._file = self._file, None
        assert file is not None
        read_end, write_end = os.pipe()
        with open(file, "rb"), open(read_end, "rb") as pipe:
            try:
                if (pid := os.fork()) == 0:
                    self._parse_and_exit(file, queued.task, write_end)
            except OSError as error:
                raise Fault(f"printed a long line that cannot be read: {error.strerror}") from None
            finally:
                os.close(write_end)
            head = pipe.read(int.from_bytes(pipe.read(4)))
            while data := pipe.read(READ):
                self._output(queued).add(data, 0)
        if os.waitpid(pid, 0)[1]:
            raise MemoryError(f"reading its answer of {format_size(self._length)}")
        if isinstance(parsed := marshal.loads(head), str):
            raise Fault(parsed)
        return Answer(b"", *parsed)

    def _parse_and_exit(self, file: int, index: int, write_end: int) -> NoReturn:
        status = 1
        try:
            with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
                score.write("1000")
            try:
                line = os.pread(file, self._length, 0).rstrip()
                stdout, error, *more = protocol.parse(line, index, self._function)
                head = marshal.dumps((error and error[:LONG], *more))
            except Fault as fault:
                stdout, head = b"", marshal.dumps(str(fault))
            with open(write_end, "wb") as pipe:
                pipe.writelines((len(head).to_bytes(4), head, stdout))
            status = 0
        finally:
            os._exit(status)
