"""The lines between a runner and a worker, and what is kept of a worker's stderr."""

import contextlib
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_agent.attempt_queue import Queued
from runrig_agent.ipc import journal
from runrig_agent.ipc.entry import Entry
from runrig_agent.runner.worker import protocol, stderr
from runrig_agent.runner.worker.protocol import Answer, Fault
from runrig_agent.runner.worker.stdout import AnswerReader
from runrig_shared import limits

words = st.binary(max_size=12).map(os.fsdecode) | st.text(max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a"\\}{,: é\n', max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["index", "result", "error", ""]), inner, max_size=3)
    ),
    max_leaves=6,
)
PIECES = ['{"index":7,', '"result":', '"error":', '"bytes":', "}", "{", "[", "]", ",", '"', "07"]
PIECES += ["1", "null", "NaN", " ", "\r", "\\", "\udcff", '"index":']


@given(st.none() | words | st.tuples(words, words))
def test_any_item_is_one_line_of_utf8_that_reads_back(item):
    line = protocol.request(7, item, ("a", 'b"'))
    expected = {"a": item[0], 'b"': item[1]} if isinstance(item, tuple) else item
    assert line.startswith(b'{"index":7,"item":')
    assert line.index(b"\n") == len(line) - 1
    assert json.loads(line.decode()) == {"index": 7, "item": expected}


@given(
    values,
    st.permutations(["index", "result", "more"]),
    st.booleans(),
    st.sampled_from([(",", ":"), (", ", ": "), ("\t,\r", " : ")]),
)
def test_a_result_is_found_however_its_answer_is_spelled(value, names, more, separators):
    fields = {"index": 7, "result": value, "more": {"result": "}"}}
    said = {name: fields[name] for name in names if more or name != "more"}
    line = json.dumps(said, separators=separators, ensure_ascii=more).encode()
    (stdout,) = protocol.parse(line, 7, function=False).stdout.splitlines()
    assert json.loads(stdout) == value


@given(st.lists(st.sampled_from(PIECES), max_size=6), st.booleans())
def test_whatever_is_printed_is_json_or_a_fault(pieces, function):
    line = os.fsencode('{"index":7,' + "".join(pieces) + "}")
    with contextlib.suppress(Fault):
        answer = protocol.parse(line, 7, function)
        said = json.loads(line)
        assert not answer.stdout or json.loads(answer.stdout) == said["result"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"index":7,"result":NaN}', "NaN, which is not JSON"),
        (b'{"index":7,"result":"\xff"}', "not UTF-8"),
        (b'{"index":7,"result":1}}', "not JSON"),
        (b'{"index":07,"result":1}', "not JSON"),
        (b'{"index":7,"bytes":01}', "not JSON"),
        (b'{"index":7.0,"result":1}', 'must have "index": 7'),
        (b'{"result":1}', 'must have "index": 7'),
        (b'{"index":7,"parcel":"../x"}', "neither"),
        (b'{"index":7,"bytes":%d}' % (limits.MAX_OUTPUT + 1), "past the limit of 1G"),
        (b"12", "to stderr"),
    ],
)
def test_a_bad_answer_is_refused_with_its_cause(line, words):
    with pytest.raises(Fault, match=words):
        protocol.parse(line, 7, function=True)


def test_an_error_need_not_be_text_and_a_null_one_is_none():
    assert protocol.parse(b'{"index":7,"error":{"a": 1}}', 7, False) == Answer(error='{"a": 1}')
    assert protocol.parse(b'{"index":7,"result":1,"error":null}', 7, False) == Answer(b"1\n")


@given(st.lists(st.binary(max_size=20), min_size=1, max_size=3), st.integers(1, 40))
def test_raw_bytes_come_whole_however_the_stream_is_cut(payloads, step):
    stream = b"".join(b'\r\n{"index":7,"bytes":%d}\n%b' % (len(data), data) for data in payloads)
    reader, heard = AnswerReader("/nowhere", function=True), []
    for start in range(0, len(stream), step):
        reader.rest += stream[start : start + step]
        while reader.rest and (answer := reader.answer(Queued(0, 7, 1, None))):
            heard.append(reader.output.inline if reader.output else answer.stdout)
            reader.output = None
    assert heard == payloads


def test_stderr_that_no_item_has_keeps_its_start_and_its_end(tmp_path):
    kept = stderr.ItemStream(str(tmp_path))
    for data in (b"first\n", *[b"x" * 1000 + b"\n"] * 1000, b"last\n"):
        kept.add(data, 0)
    kept.begin(Queued(0, 7, 1, None), 0)
    kept.add(b"own\n", 0)
    output = kept.end()
    output.finish()
    output.close()
    text = (tmp_path / "7.1.stderr").read_bytes()
    assert text.startswith(b"first\n")
    assert text.endswith(b"last\nown\n")
    assert b" left out]\n" in text
    assert len(text) < 2 * stderr.KEPT + 100


def test_a_notice_ends_no_attempt(tmp_path):
    writer, reader = journal.Writer(str(tmp_path)), journal.Reader(str(tmp_path))
    writer.started(0, "slot")
    writer.result(Entry(1, 1, (), 0, "items"))
    writer.end("closed", True)
    assert (len(reader.read()), reader.running, reader.slot) == (1, 0, "slot")
    reader.close()
