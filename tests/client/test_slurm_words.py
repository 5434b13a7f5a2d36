"""The readers and writers of Slurm's ids, times, sizes, lists, options and patterns."""

import contextlib
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_shared.job.process import redirection
from runrig_shared.units import parse_time
from runrig_slurm import ids, layout, partitions, patterns, script, step_lines, units
from runrig_slurm.commands import sbatch
from runrig_slurm.messages import Failure

HOSTS = st.lists(st.from_regex(r"(a|gpu-|n0x)([0-9]{1,3})?", fullmatch=True), max_size=20)


@given(st.integers(1, 10**6), st.booleans())
def test_a_time_reads_back(minutes, padded):
    assert units.time_limit(units.show_time(60 * minutes, padded)) == 60 * minutes


@pytest.mark.parametrize("text", ["90s", "1h30m", "1.5 D", "2w", "01:30:00", "1-12:00:00"])
def test_a_partition_has_its_class_time_limit_however_it_is_written(text):
    classes = {"base": {"abstract": True, "max_time": text}, "long": {"parent": "base"}}
    client = SimpleNamespace(config=lambda: SimpleNamespace(config={"classes": classes}))
    limits = {each.name: each.max_time for each in partitions.list_all(client)}
    assert limits == {"normal": None, "long": parse_time(text)}


@given(st.integers(1, 10**8))
def test_a_size_reads_back(megabytes):
    assert units.size(units.show_size(megabytes << 20)) == megabytes << 20


@given(st.sets(st.integers(0, 60), min_size=1))
def test_indices_read_back(indices):
    text = units.show_ranges(range(n, n + 1) for n in sorted(indices))
    assert [n for span in units.ranges(text) for n in span] == sorted(indices)


@given(HOSTS)
def test_hosts_read_back(names):
    assert units.hosts(units.show_hosts(names)) == names


@given(st.integers(1, 10**8 - 1), st.integers(0, 10**9))
def test_a_tasks_own_id_names_it(job, index):
    assert ids.parse(str(ids.of_a_task(job, index))) == ids.parse(f"{job}_{index}")


@given(st.text("0123456789-:,[]_%*.aGnow+ \n٣", max_size=12))
def test_a_reader_takes_its_text_or_says_no(text):
    for read in (units.time_limit, units.size, units.ranges, units.hosts, units.moment, ids.parse):
        with contextlib.suppress(ValueError):
            assert read(text) == read(text) or read is units.moment


@pytest.mark.parametrize("text", ["n[1-999999999999]", "a[1-60000]b[1-60000]"])
def test_a_huge_list_of_hosts_is_refused(text):
    with pytest.raises(ValueError, match=r"\["):
        units.hosts(text)


@given(st.text("%AajxNut3{}/.", min_size=1, max_size=10), st.text("ab{}%j", min_size=1, max_size=5))
def test_a_node_fills_in_a_pattern_as_slurm_would(pattern, name):
    theirs = {"A": "7", "a": "3", "j": "70000000003", "N": "n", "u": "me", "x": name, "t": "0"}
    path = patterns.for_runrig(pattern, name, "me", is_array=True)
    assert redirection.fill(path, job=7, index=3, node="n") == patterns.filled(pattern, theirs)


@pytest.mark.parametrize(
    "words",
    ["-c2 -HJ n", "--cpus-per-task=2 --hold --job-name n", "--cpus-per-t 2 -c 2 -H --job=n"],
)
def test_options_are_read_as_getopt_reads_them(words):
    given, rest = sbatch.PARSER.parse([*words.split(), "job.sh", "-c", "9"])
    assert given == {"cpus-per-task": "2", "hold": "", "job-name": "n"}
    assert rest == ["job.sh", "-c", "9"]


@pytest.mark.parametrize(
    ("words", "tasks", "cpus", "gpus", "gigabytes"),
    [
        ("", [1], 1, 0, None),
        ("-N2 -n5 -c2 --mem-per-cpu=1G", [3, 2], 6, 0, 6),
        ("-n8 --ntasks-per-node=4 --gpus-per-task=1 --mem=2048", [4, 4], 4, 4, 2),
        ("-N2 --gpus=4 --cpus-per-gpu=3 --mem-per-gpu=4G", [1, 1], 6, 2, 8),
        ("--gres=gpu:2 --ntasks-per-gpu=2", [4], 4, 2, None),
    ],
)
def test_what_a_job_takes_of_each_node(words, tasks, cpus, gpus, gigabytes):
    shape = layout.of(sbatch.PARSER.parse(words.split())[0])
    assert (shape.tasks, shape.cpus, shape.gpus) == (tasks, cpus, gpus)
    assert shape.memory == (gigabytes and gigabytes << 30)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte-order mark"),
        ("#!/bin/sh\n".encode("utf-16"), "byte-order mark"),
        (b"#!/bin/sh\rtrue\r", r"end in \\r"),
        (b"#!/bin/sh\ntrue\r\n", "DOS line breaks"),
        (b"\n#!/bin/sh\n", "must start with #!"),
        (b"#!/bin/sh\n\0", "NUL"),
        (b"#!/bin/sh\n" + b"#" * (1 << 20), "limit of 900K"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_script_that_cannot_run_says_why(tmp_path, data, cause):
    (tmp_path / "job.sh").write_bytes(data)
    with pytest.raises(Failure, match=cause):
        script.read(str(tmp_path / "job.sh"))


@pytest.mark.parametrize(
    ("text", "clock"),
    [("midnight", (0, 0)), ("teatime", (16, 0)), ("4:05 PM", (16, 5)), ("12:30am", (0, 30))],
)
def test_a_time_of_day_to_begin_at_is_the_next_one(text, clock):
    found = units.future_moment(text)
    assert time.localtime(found)[3:5] == clock
    assert 0 <= found - time.time() + 1 <= 25 * 3600


@pytest.mark.parametrize("text", ["2031-03-01T18:30", "03/01/31-18:30", "030131 18:30:00"])
def test_a_date_is_read_in_each_of_slurms_forms(text):
    assert time.localtime(units.moment(text))[:5] == (2031, 3, 1, 18, 30)


def test_a_day_with_no_year_is_behind_for_sacct_and_ahead_for_a_beginning():
    assert units.moment("12/01") <= time.time() <= units.future_moment("12/01") + 86400


@given(st.lists(st.sampled_from(["srun", "<<", "-n", *" \n'\"\\E;#"])).map("".join))
def test_any_script_can_be_searched_for_its_steps(body):
    found = list(step_lines.find(f"#!/bin/sh\nsrun -n 1 a\n{body}"))
    assert found[0] == (2, ["-n", "1", "a"])
