"""Reading and comparing replicas' results, and giving users only the one that is believed."""

import json
import threading
from pathlib import Path

import msgpack
import pytest

from runrig_gateway.core import Addition, Log
from runrig_gateway.files import garbage_collection
from runrig_gateway.untrusted import holdings
from runrig_gateway.untrusted.comparisons import comparison
from runrig_shared import limits
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.errors import Refused
from runrig_shared.events.agent import OutputSent
from runrig_shared.events.gateway import (
    ListJobs,
    ListTasks,
    OutputStored,
    ResultsCompared,
)
from runrig_shared.events.orchestrator import Answer, ComparisonWanted
from runrig_shared.events.views import JobsListed, TasksListed, TaskView
from runrig_shared.files import manifest, trees
from runrig_shared.files.manifest import Entry, Page, digest_of
from runrig_shared.net.transfer import Transfer
from tests.services.gateway.test_files import JOB_7
from tests.support.untrusted_gateway import in_a_thread, untrusted_rig
from tests.support.waiting import until

LONG = b"1.0\n" * limits.INLINE_OUTPUT


@pytest.fixture
def bus():
    return MemoryBus()


@pytest.fixture
async def rig(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(holdings, "PAUSE", 0.001)
    async with untrusted_rig(harness, tmp_path) as made:
        made.ann = made.gateway.accounts.add_user("ann", False, None, None)
        made.answers[ListJobs] = lambda asked: JobsListed(ask=asked.ask, jobs=(JOB_7,))
        yield made


def answer(rig, number, stdout=b"", files=None, listing=None):
    """From a new node, which sends what an agent would."""
    node, transfer = rig.volunteer(f"pc{number}")
    rig.hold(node, (1, number))
    outputs = rig.tree(files, by=transfer) if files else ""
    if listing:
        contents = trees.Contents()
        outputs = contents.add(listing)
        transfer.upload(contents.sources.values())
    if large := len(stdout) > limits.INLINE_OUTPUT:
        append(rig, node, number, 0, stdout)
    return Answer(number, 7, number, node, len(stdout), b"" if large else stdout, 0, outputs)


def append(rig, node, attempt, offset, data):
    where = {"job": 7, "task": 1, "attempt": attempt, "stream": "stdout", "offset": offset}
    rig.send(OutputSent(node=node, allocation=1, data=data, **where))
    return rig.expect(OutputStored).size


def wanted(answers, **more):
    pairs = tuple((answers[0].number, each.number) for each in answers[1:])
    terms = {"job": 7, "task": 1, "pairs": pairs, "max_output": 1 << 20, **more}
    return ComparisonWanted(answers=tuple(answers), **terms)


def compare(rig, answers, **more):
    rig.send(wanted(answers, **more))
    return rig.expect(ResultsCompared)


def link(target):
    return Entry(b"", "link", target=target)


@in_a_thread
def test_stdout_and_files_count_and_modes_and_stderr_do_not(rig):
    files = {"out/x": b"2.0", "out/last": link(b"../out/x")}
    executable = Entry(b"", "file", 0o700, 3, digest_of(b"2.0"))
    answers = [
        answer(rig, 1, LONG, files),
        answer(rig, 2, LONG, {"x": b"2.0"}),
        answer(rig, 3, LONG.replace(b"1.0", b"1.0001", 1), files),
        answer(rig, 4, LONG, files | {"out/x": b"2.0001"}),
        answer(rig, 5, LONG, files | {"empty": Entry(b"", "folder")}),
        answer(rig, 6, b"1.0\n", files),
    ]
    other = rig.tree(files | {"out/x": executable, "out": Entry(b"", "folder", 0o700)})
    rig.gateway.logs.append([Addition(Log(7, 1, 7, "trusted", "stdout"), 0, LONG, whole=True)])
    answers.append(Answer(7, 7, 7, "trusted", len(LONG), b"", 99, other))

    exactly = compare(rig, answers)
    assert (exactly.read, exactly.same) == ((1, 2, 3, 4, 5, 6, 7), ((1, 7),))
    assert len(exactly.different) == 5
    assert compare(rig, answers, tolerance=1e-3).same == ((1, 3), (1, 4), (1, 7))
    assert compare(rig, answers[6:], pairs=((7, 7),), max_output=1).same == ((7, 7),)


@in_a_thread
def test_what_has_been_read_is_its_users_and_can_no_longer_change(rig):
    only, ann = answer(rig, 1, LONG, {"x": b"found"}), Transfer(rig.connection(rig.ann))
    with pytest.raises(Refused):
        ann.read(only.outputs)
    assert compare(rig, [only]).read == (1,)
    (entry,) = manifest.decode(ann.read(only.outputs)).entries
    assert ann.read(entry.digest) == b"found"
    assert append(rig, only.node, 1, len(LONG), b"more") == len(LONG)
    assert compare(rig, [only]).read == (1,)


@in_a_thread
def test_an_answer_that_is_short_hostile_or_not_its_own_is_unreadable(rig):
    def listing(*rows):
        return msgpack.packb(("runrig-manifest", 1, rows, ()))

    def file(data, size=None):
        return Entry(b"", "file", 0o644, len(data) if size is None else size, digest_of(data))

    foreign, half = rig.tree({"x": b"secret"}), b"x" * 600_000
    deep = {f"{number}/" + "d/" * 50 + "f": b"" for number in range(30)}
    cases = [
        ("stdout has 32,768 bytes", {"stdout": LONG}, {"stdout_size": len(LONG) + 1}),
        ("stderr has 0 bytes", {}, {"stderr_size": len(LONG)}),
        ("list of its files was not uploaded", {}, {"outputs": foreign}),
        ("the file x was not uploaded", {"files": {"x": file(b"secret")}}, {}),
        ("not of the size", {"files": {"x": b"abc", "y": file(b"abc", 4)}}, {}),
        ("past the limit of 1M", {"files": {"x": half, "y": half}}, {}),
        ("past the limit of 1,000", {"files": deep}, {}),
        ("not a manifest", {"listing": b"junk"}, {}),
        ("has pages", {"listing": manifest.encode([], [Page(0, foreign)])}, {}),
        ("not a plain path", {"listing": listing((b"../x", "folder", 0, 0, b""))}, {}),
    ]
    for target in (b"/etc/passwd", b"../../b/outputs/x", b".profile", b".", b"d/up/../.."):
        links = {"x": link(target), "e": Entry(b"", "folder"), "d/up": link(b"../e")}
        cases.append(("the link x does not lead", {"files": links}, {}))
    answers = [answer(rig, n, **sent)._replace(**said) for n, (_, sent, said) in enumerate(cases)]
    found = compare(rig, answers)
    assert found.read == found.same == found.different == ()
    for (cause, *_), (_, given) in zip(cases, found.unreadable, strict=True):
        assert cause in given
    with pytest.raises(Refused):
        Transfer(rig.connection(rig.ann)).read(digest_of(b"secret"))


@in_a_thread
def test_a_hostile_manifest_neither_stops_a_sweep_nor_makes_it_long(rig, monkeypatch):
    junk = answer(rig, 1, listing=b"junk").outputs
    pages = [Page(first, junk) for first in range(1000)] + [Page(1000, digest_of(b"absent"))]
    paged = answer(rig, 2, listing=manifest.encode([], pages)).outputs
    files, asked, read = rig.gateway.files, [], rig.gateway.files.read
    monkeypatch.setattr(files, "read", lambda digest, _: asked.append(digest) or read(digest, None))
    garbage_collection._renew(files, [junk, paged])
    assert asked == [junk, paged, junk, digest_of(b"absent")]


@in_a_thread
def test_a_bundle_has_both_results_and_the_tasks_own_inputs(rig):
    inputs = rig.tree({"all": b"common"}, {1: {"own": b"one"}, 2: {"own": b"two"}})
    locked = {"d": Entry(b"", "folder", 0), "d/x": b"first"}
    too_long = {"/".join(["n" * 203] * 10) + "/name": b""}
    answers = [
        answer(rig, 1, LONG, locked),
        answer(rig, 2, b"short"),
        answer(rig, 3, b"", too_long),
    ]
    found = compare(rig, answers, for_validator=True, inputs=inputs, item=("x", "y"))
    assert [number for number, _ in found.unreadable] == [3]
    assert found.same == found.different == ()
    ((*pair, bundle),), node = found.bundles, Transfer(rig.connection())
    entries = manifest.decode(node.read(bundle)).entries
    files = {each.path.decode(): node.read(each.digest) for each in entries if each.digest}
    assert json.loads(files.pop("task.json")) == {"job": 7, "index": 1, "item": ["x", "y"]}
    assert (pair, files) == (
        [1, 2],
        {
            "a/stdout": LONG,
            "a/outputs/d/x": b"first",
            "b/stdout": b"short",
            "inputs/all": b"common",
            "inputs/own": b"one",
        },
    )
    folders = {each.path: each.mode for each in entries if each.kind == "folder"}
    assert folders == dict.fromkeys((b"a/outputs", b"a/outputs/d", b"b/outputs", b"inputs"), 0o755)


@in_a_thread
def test_a_fault_of_the_gateways_disk_is_not_laid_on_a_node(rig, caplog):
    answers = [answer(rig, 1, files={"x": b"1.0"}), answer(rig, 2, files={"x": b"1.01"})]
    Path(rig.gateway.files.path(digest_of(b"1.01"))).write_bytes(b"9.99")
    rig.send(wanted(answers, tolerance=0.1))
    until(lambda: "comparisons for job 7 wait" in caplog.text)
    assert not rig.harness.all(ResultsCompared)


@in_a_thread
def test_a_repeat_is_dropped_and_a_slow_comparison_holds_up_no_other(rig, monkeypatch):
    go, begun, make = threading.Event(), [], comparison.Comparison.make

    def slowly(self):
        begun.append(self._wanted.task)
        assert self._wanted.task == 2 or go.wait(30)
        return make(self)

    monkeypatch.setattr(comparison.Comparison, "make", slowly)
    answers = [Answer(1, 7, 1, "u1", 0, b"", 0, "")]
    rig.send(wanted(answers))
    until(lambda: begun)
    rig.send(wanted(answers))
    assert compare(rig, answers, task=2).task == 2
    go.set()
    assert (rig.expect(ResultsCompared).task, begun) == (1, [1, 2])


@in_a_thread
def test_only_the_believed_attempt_is_given_unless_another_is_named(rig):
    for attempt, letter in ((1, b"a"), (2, b"b")):
        rig.gateway.logs.append([Addition(Log(7, 1, attempt, "u1", "stdout"), 0, letter * 9000)])
    view = TaskView(1, "running", attempts=2, node_id="u1", job=7, shown=0, outputs="0" * 64)

    def listed(asked):
        given = view._replace(shown=None) if asked.attempt else view
        about = {"job": JOB_7, "columns": (), "next": None, "untouched_from": 2}
        return TasksListed(ask=asked.ask, tasks=(given,), **about)

    def page(**query):
        found = rig.call("GET", "/jobs/7/output", **query)
        return [piece["data"][:1] for piece in found["pieces"]], found["caught_up"]

    rig.answers[ListTasks] = listed
    assert page(follow=True) == ([], True)
    assert rig.call("GET", "/jobs/7/outputs")["tasks"] == []
    assert page(attempt=2) == ([b"b"], False)
    view = view._replace(state="succeeded", shown=1)
    assert page(follow=True) == ([b"a"], False)
