"""The figures behind the dashboard, the metrics and the logs."""

import html
import json
import logging
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig.doctor import home as checkup
from runrig_cluster.process import logs
from runrig_cluster.provision import tls
from runrig_gateway.dashboard import charts, formatting
from runrig_gateway.http.rate_limit import RateLimit, RateLimited, RateLimiter
from runrig_gateway.monitoring.load_history import POINTS, SPANS, History
from runrig_orchestrator.state.tasks.figures import EXAMPLES, MAX_ERROR_TYPES, Figures
from runrig_orchestrator.state.tasks.result import Result
from runrig_shared.home import Home
from runrig_shared.messaging.codec import pack, unpack
from runrig_shared.service.metrics import METRICS, Histogram
from runrig_shared.service.prometheus import Source, render
from tests.support.net import web
from tests.support.paths import ROOT

ENDINGS = st.tuples(
    st.sampled_from(["ok", "exit", "timeout"]), st.integers(1, 3), st.floats(0, 1e7)
)


@given(st.lists(ENDINGS, min_size=1, max_size=40), st.integers(0, 40))
def test_figures_agree_with_a_recount_wherever_they_were_stored(endings, stored_at):
    figures = Figures()
    for task, (outcome, code, seconds) in enumerate(endings):
        if task == stored_at:
            figures = Figures(*unpack(pack(figures.to_plain())))
        figures.add(Result(1, task, 1, "n", "n", True, outcome, code, duration=seconds))
    spread, times = figures.seconds.spread(), [seconds for *_, seconds in endings]
    assert (spread.most, spread.mean) == (max(times), pytest.approx(sum(times) / len(times)))
    assert sum(each.count for each in spread.bins) == len(times)
    assert spread.bins[-1].below >= max(times) * 0.999
    failures = Counter(each[:2] for each in endings if each[0] != "ok")
    assert [count for count, _ in figures.commonest()] == sorted(failures.values(), reverse=True)
    for _, tasks in figures.commonest():
        alike = [n for n, each in enumerate(endings) if each[:2] == endings[tasks[0]][:2]]
        assert list(tasks) == alike[:EXAMPLES]


def test_errors_are_told_apart_by_type_and_still_add_up_when_there_are_very_many():
    figures = Figures(causes=[(("exit", None, None), (2, (1, 2)))])  # From an earlier release.
    details = ["KeyError: 'a'", "KeyError: 'b'", "KeyError", "no type: it failed"]
    for task, detail in enumerate([*details, *(f"Error{n}: x" for n in range(999))], 3):
        figures.add(Result(1, task, 1, "n", "n", True, "exit", detail=detail))
    assert figures.commonest()[1] == (3, (3, 4, 5))
    assert sum(count for count, _ in figures.commonest()) == 2 + 4 + 999
    assert len(figures.causes) == MAX_ERROR_TYPES


def beat(cpus, done):
    levels = {f"{name}:{use}": 0 for name in ("memory_bytes", "gpus") for use in ("used", "free")}
    levels |= {"tasks:waiting": 0, "tasks:running": 0, "attempts_ended:ok": done}
    return levels | {"cpus:used": cpus, "cpus:free": 8 - cpus}


def test_history_gives_means_and_rates_and_leaves_an_outage_out():
    history = History()
    for second in range(1, 101):
        if not 30 <= second < 60:  # after which the orchestrator counts from nothing
            history.record(beat(2 * (second % 2), 3 * (second - 60 * (second >= 60))), second)
    points = {point.at: point for point in history.points("10m", 100)}
    assert not [at for at in points if 30 <= at < 60]
    assert {(point.cpus, point.succeeded) for point in points.values()} == {(8, 3)}
    assert points[10].cpus_used == 0.8
    assert history.throughput(100) == (3, 0)


@given(st.lists(st.floats(-1e4, 1e6), max_size=30))
def test_history_is_bounded_however_the_clock_jumps(jumps):
    history, wall = History(), 2e9
    for jump in jumps:
        for step in (jump, *[5] * 10):
            history.record(beat(1, 0), wall := wall + step)
    again = History()
    again.restore(json.loads(json.dumps(history.to_stored())))
    for span in SPANS:
        assert len(history.to_stored()[span]) <= POINTS
        assert again.points(span, wall) == history.points(span, wall)


@given(st.floats(1e-4, 1e15), st.booleans())
def test_an_axis_holds_its_value_without_dwarfing_it(value, binary):
    assert value * 0.999 <= charts.ceiling(value, binary) <= value * 2.01


@given(st.text("`<>&'\"a \x1b\u202e"))
def test_words_give_no_markup_but_code(text):
    shown = formatting.visible(str(formatting.words(text)))
    bare = re.sub("</?code>", "", shown)
    assert not re.search("[<>\"'\x1b\u202e]", bare)
    assert html.unescape(bare).replace("`", "") == formatting.visible(text).replace("`", "")


def test_a_log_is_shown_as_a_terminal_would_leave_it():
    data = b"\x1b[31mred\x1b[0m\r\n10%\r50%\r100%\n\xff"
    assert formatting.as_a_terminal_shows(data) == "red\n100%\n\ufffd"


def test_the_rate_limit_bounds_each_askers_rate_and_open_requests():
    limiter = RateLimiter(RateLimit("a user", rate=1e-6, burst=3, at_once=2))
    with limiter.serving("a"), limiter.serving("a"), pytest.raises(RateLimited, match="at once"):
        limiter.serving("a").__enter__()
    with limiter.serving("a"), limiter.serving("b"), pytest.raises(RateLimited, match="a second"):
        limiter.serving("a").__enter__()
    with limiter.serving("a", counted=False):
        pass


def test_a_histogram_is_cumulative_and_a_newer_services_metric_is_passed_over():
    histogram = Histogram(1, 10)
    for value in (0.5, 1, 5, 50):
        histogram.observe(value)
    text = render([Source("feeder", 1, histogram.samples("batch_seconds") | {"new:x": 1})])
    assert [sample.value for sample in web.samples(text.decode())] == [2, 3, 4, 4, 56.5]


def test_the_manual_has_every_metric():
    text = (ROOT / "docs/reference/monitoring.md").read_text()
    assert not [name for name in METRICS if f"`{name}`" not in text]


@given(st.text())
def test_a_record_is_one_line_in_either_format(text):
    record = logging.makeLogRecord({"msg": "%s", "args": (text,), "fields": {"user": text}})
    record.name, record.levelname = "runrig", "INFO"
    line = logs._Json().format(record)
    assert json.loads(line)["message"] == json.loads(line)["user"] == text
    assert line.isprintable() or "\x7f" in text
    assert logs.as_text(line).isprintable()


def test_the_doctor_warns_of_a_certificate_near_its_end(tmp_path, monkeypatch):
    home = Home(tmp_path)
    home.settings.touch(0o600)
    for days, verdict in ((3650, "ok"), (30, "warning"), (-1, "problem")):
        monkeypatch.setattr(tls, "VALID", tls.timedelta(days=days))
        (home.tls / "server.pem").unlink(missing_ok=True)
        tls.ensure(home.tls, "c", [])
        assert [each.verdict for each in checkup.check(home) if each.check == "tls"] == [verdict]
