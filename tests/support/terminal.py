"""A command on a real terminal, which a test types into."""

import os
import select
import termios

from tests.support.waiting import until


class Terminal:
    def __init__(self, cluster, *words, size=(24, 80), **options):
        self.near, self.far = os.openpty()
        self.resize(*size)
        self.seen = ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.far)
        self.process = cluster.start(*words, prefix=("setsid", "--ctty"), **streams, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.near)
        os.close(self.far)

    def type(self, text):
        os.write(self.near, text.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.near, (rows, columns))

    def shows(self, text):
        """Whether it has shown that since the last text that it was found to show."""
        while select.select([self.near], [], [], 0)[0]:
            self.seen += os.read(self.near, 1 << 16).decode(errors="replace")
        _, found, rest = self.seen.partition(text)
        self.seen = rest if found else self.seen
        return bool(found)

    def expect(self, text):
        try:
            until(lambda: self.shows(text))
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.seen!r}") from None

    @property
    def is_raw(self):
        return not termios.tcgetattr(self.far)[3] & termios.ICANON
