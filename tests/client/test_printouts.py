"""What calls print, from the bytes of their tasks' stderr to this process's streams."""

import contextlib
import io
import json
import logging
import warnings
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig.executor.output import screen
from runrig.executor.output.printouts import Printout
from runrig.executor.worker.wire import LOG_RECORD, WARNING
from runrig_shared.job.process import print_marks

log = logging.getLogger("test_printouts")


class Shown(io.StringIO):
    def rows(self):
        """What a terminal would be left showing."""
        rows = []
        for line in self.getvalue().split("\n"):
            row = ""
            for part in line.split("\r"):
                row = part + row[len(part) :]
            rows.append(row.rstrip())
        return rows


@contextlib.contextmanager
def capturing(together=False):
    out = Shown()
    err = out if together else Shown()
    handler = logging.StreamHandler(err)
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(log, "handlers", [handler]),
        mock.patch.object(screen._screen, "open_line", None),
    ):
        yield out, err


def encoded(kind, text):
    if kind == "log":
        fields = {"name": log.name, "msg": text, "levelno": logging.ERROR}
        return LOG_RECORD + json.dumps([log.name, [], fields]).encode() + b"\n"
    return print_marks.mark(text.encode(), kind == "stdout")


def say(printout, text, kind="stderr"):
    printout.take(printout.size, encoded(kind, text))


TEXT = st.lists(st.sampled_from(["a", "é", "🙂", "[", "[runrig ", "}]", " "])).map("".join)
KINDS = st.sampled_from(["stdout", "stderr", "log"])
STEPS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(1, 60)), max_size=40)


@given(st.lists(st.lists(st.tuples(KINDS, TEXT), max_size=5), min_size=3, max_size=3), STEPS)
def test_each_line_comes_once_whole_and_in_order_however_the_streams_are_cut(calls, steps):
    streams = [
        b"".join(encoded(kind, f"{n}{text}." + "\n" * (kind != "log")) for kind, text in lines)
        for n, lines in enumerate(calls)
    ]
    printouts = [Printout() for _ in calls]
    with capturing(together=True) as (shown, _):
        for n, again, size in steps:
            offset = max(0, printouts[n].size - again)
            printouts[n].take(offset, streams[n][offset : offset + size])
        for printout, stream in zip(printouts, streams, strict=True):
            printout.take(0, stream)
            printout.close()
    rows = shown.getvalue().splitlines()
    assert len(rows) == sum(map(len, calls))
    for n, lines in enumerate(calls):
        assert [row for row in rows if row[0] == str(n)] == [f"{n}{text}." for _, text in lines]


@given(st.lists(st.tuples(st.booleans(), st.lists(st.sampled_from(b"a\xfe\xff\xc3\xa9")))))
def test_no_bytes_can_pass_for_a_mark(writes):
    printout = Printout()
    with capturing() as streams:
        printout.take(0, b"".join(print_marks.mark(bytes(data), out) for out, data in writes))
        printout.close()
    for stream, is_out in zip(streams, (True, False), strict=True):
        written = b"".join(bytes(data) for out, data in writes if out == is_out)
        assert stream.getvalue() == written.decode(errors="replace")


def test_bars_are_drawn_at_once_and_make_way_for_other_lines():
    first, second = Printout(), Printout()
    with capturing(together=True) as (shown, _):
        say(first, "\rthe first: 10%")
        assert shown.rows() == ["the first: 10%"]
        say(second, "\rnext: 5%")
        assert shown.rows() == ["next: 5%"]
        say(first, "hi\n", "stdout")
        say(first, "\rthe first: 100%")
        say(second, "log", "log")
        say(second, "\rnext: 100%")
        say(first, "\n")
        say(second, "\n")
    assert shown.rows() == ["hi", "log", "the first: 100%", "next: 100%", ""]


def test_a_line_that_was_shown_unfinished_is_not_continued_by_another_call():
    first, second = Printout(), Printout()
    with capturing() as (shown, _):
        say(first, "loading", "stdout")
        assert not shown.getvalue()
        first.flush()
        say(second, "hello\n", "stdout")
    assert shown.getvalue() == "loading\nhello\n"


class Fussy(UserWarning):
    def __init__(self, *, version):
        self.version = version

    def __str__(self):
        return f"version {self.version}"


def warn(*kinds):
    where = {"file": "model.py", "line": 3, "module": "model", "kinds": kinds}
    Printout().take(0, WARNING + json.dumps([kinds[0][1], "odd", where]).encode() + b"\n")


def test_a_warning_is_as_near_to_its_class_as_this_process_can_make_it(monkeypatch):
    monkeypatch.setattr(logging, "Fussy", Fussy, raising=False)
    with pytest.warns(Fussy, match="^odd$"):
        warn(("logging", "Fussy"), ("builtins", "UserWarning"))
    with pytest.warns(FutureWarning, match="^odd$") as caught:
        warn(("only_on_the_node", "Unknown"), ("builtins", "FutureWarning"))
    assert caught[0].category.__name__ == "Unknown"


@pytest.mark.parametrize(("action", "count"), [("default", 1), ("ignore", 0), ("error", 2)])
def test_the_clients_filters_apply(action, count):
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.filterwarnings(action, module="model")
        for _ in range(2):
            warn(("builtins", "UserWarning"))
    assert len(caught) == count
