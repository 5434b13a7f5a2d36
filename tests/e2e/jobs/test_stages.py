"""`--after-each`, `--input-from` and `--cache`, with real files."""

import pytest

from tests.support.cluster import GATE
from tests.support.waiting import lines_of, until


def sh(script, *arguments):
    return "--", "sh", "-c", script, *arguments


def states(cluster, job):
    return [task["state"] for task in cluster.tasks(job)]


def test_a_task_follows_its_own_counterpart_and_a_failure_stops_only_its_own(cluster, tmp_path):
    (tmp_path / "samples.csv").write_text("sample\nslow\nbad\ngood\n")
    script = f"""
        if [ {{sample}} = slow ]; then {GATE}; fi
        [ {{sample}} != bad -o -e {tmp_path}/mended ] && echo {{sample}} > reads
    """
    each_row = ("--each-row", "samples.csv", "--cpus", "0.1")
    first = cluster.submit(*each_row, "--output", "reads", *sh(script, tmp_path / "go"))
    own = ("--after-each", first, "--input-from", f"{first}:in", "--output", "{sample}.txt")
    second = cluster.submit(*own, *sh("tr a-z A-Z < in/reads > {sample}.txt"))
    merge = cluster.submit("--input-from", second, *sh("grep . */*"))
    until(lambda: states(cluster, second) == ["waiting", "cancelled", "succeeded"])
    why = cluster.json("why", second)["summary"]
    assert f"1 task waiting for the same of job {first}" in why

    (tmp_path / "go").touch()
    assert cluster.wait(merge) == "cancelled"
    assert [task["outcome"] for task in cluster.tasks(second)] == ["ok", "dependency-failed", "ok"]
    assert f"retry {first} --dependents" in cluster.refused("retry", second)
    (tmp_path / "mended").touch()
    *_, merge = cluster.json("retry", first, "--dependents")["dependents"]
    merged = cluster.run("logs", merge["id"], "--follow").out
    assert merged == "1/slow.txt:SLOW\n2/bad.txt:BAD\n3/good.txt:GOOD\n"


def test_only_what_changed_runs_again_and_a_cached_task_shows_its_result(cluster, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.in").write_text(name)
    (tmp_path / "names").write_text("a\nb\nc\n")
    ran = tmp_path / "ran"

    def pipeline():
        own = ("--each-line", "names", "--input", "{item}.in", "--output", "out")
        script = f"echo {{item}} >> {ran}; head -c 1 {{item}}.in > out; seq 5000"
        first = cluster.submit("--cache", *own, *sh(script))
        merge = sh(f"echo merge >> {ran}; cat */out")
        return first, cluster.run("run", "--cache", "--input-from", first, *merge).out

    assert pipeline()[1] == "abc"
    ran.unlink()
    (tmp_path / "b.in").write_text("x")
    (tmp_path / "c.in").write_text("c, with the same output")
    again, merged = pipeline()
    assert (merged, sorted(lines_of(ran))) == ("axc", ["b", "c", "merge"])
    assert [task["cached"] for task in cluster.tasks(again)] == [True, False, False]
    assert cluster.job(again)["cached"] == 1
    assert cluster.run("logs", again).out.split() == [str(n) for n in range(1, 5001)] * 3
    cluster.run("fetch", again, "--to", "got")
    assert (tmp_path / "got/1/out").read_text() == "a"

    ran.unlink()
    (tmp_path / "c.in").write_text("c, with the same output again")
    assert (pipeline()[1], lines_of(ran)) == ("axc", ["c"])


@pytest.mark.long
def test_a_large_output_stays_on_its_node_for_the_next_stage(cluster, tmp_path):
    first = cluster.submit("--hold", "--output", "big", *sh("head -c 3000000 /dev/urandom > big"))
    second = cluster.submit("--hold", "--input-from", first, *sh("wc -c < big"))
    cluster.run("release", first)
    assert cluster.wait(first) == "succeeded"
    files = cluster.home.path / "output/files"
    (stored,) = (each for each in files.rglob("*") if each.stat().st_size == 3_000_000)
    stored.unlink()
    cluster.run("release", second)
    assert cluster.run("logs", second, "--follow").out == "3000000\n"


def test_a_grid_that_grows_runs_only_its_new_points(cluster, tmp_path):
    def run(*grid):
        script = f"echo {{a}}{{b}}$(printenv | grep -c _TASK_) | tee -a {tmp_path}/ran; seq 3000"
        lines = cluster.run("run", "--cache", *grid, *sh(script)).out.split()
        return lines[::3001]

    assert run("--grid", "a=x,y", "--grid", "b=1") == ["x10", "y10"]
    (tmp_path / "ran").unlink()
    assert run("--grid", "a=x,y", "--grid", "b=1,2") == ["x10", "x20", "y10", "y20"]
    assert sorted(lines_of(tmp_path / "ran")) == ["x20", "y20"]


def test_a_script_that_reads_its_index_or_a_new_secret_gets_no_stale_result(cluster, tmp_path):
    (tmp_path / "seeded.sh").write_text("echo $RUNRIG_TASK_INDEX$RUNRIG_ITEM ${#SALT}\n")
    words = ("run", "--cache", "--secret", "SALT", "--input", "seeded.sh", "--each-line", "-")

    def run(items, salt):
        done = cluster.run(*words, "--", "sh", "seeded.sh", stdin=items, env={"SALT": salt})
        return done.out, "from the cache" in done.err

    assert run(b"a\nb\n", "x" * 10) == ("1a 10\n2b 10\n", False)
    assert run(b"b\na\n", "x" * 10) == ("1b 10\n2a 10\n", False)
    assert run(b"b\na\n", "x" * 10) == ("1b 10\n2a 10\n", True)
    assert run(b"b\na\n", "x" * 11) == ("1b 11\n2a 11\n", False)


def test_a_followed_jobs_items_name_inputs_too(cluster, tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.bed").write_text(f"{name}\n")
    first = cluster.submit("--grid", "sample=a,b", "--", "true")
    words = ("--after-each", first, "--input", "{sample}.bed")
    assert cluster.run("run", *words, "--", "cat", "{sample}.bed").out == "a\nb\n"
    assert "did you mean {sample}" in cluster.refused("run", *words, "--", "cat", "{sampel}")


def test_two_parents_may_not_both_give_one_name(cluster):
    one, two = (cluster.submit("--output", "x", *sh(f"echo {n} > x")) for n in (1, 2))
    clash = cluster.run("run", "--input-from", f"{one},{two}", "--", "cat", "x", status=126)
    assert "each have their own x" in clash.err
    apart = ("--input-from", f"{one}:a/b", "--input-from", two)
    assert cluster.run("run", *apart, "--", "cat", "a/b/x", "x").out == "1\n2\n"
