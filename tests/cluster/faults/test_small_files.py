"""Brief tasks with small files, while their agent and their gateway are killed under them."""

import os
import signal

import pytest

import runrig
from runrig_cluster.process import processes
from tests.support.waiting import lines_of, until

TASKS, JOBS, STEP = 360, 200, 60
# Before each kill some task waits, so that the sweep cannot run out. Others go on until the kill.
SCRIPT = f"""
echo {{index}} >> "$0/ran"
while [ ! -e "$0/killed-$(({{index}} / {STEP} - 1))" ] && [ {{index}} -ge {2 * STEP} ]; do
    sleep 0.02
done
cat in/{{index}} in/{{index}} > out
"""


def kill_in_turn(cluster, folder, *victims):
    for step, victim in enumerate(victims, 1):
        until(lambda step=step: len(lines_of(folder / "ran")) > step * STEP, 120)
        if victim == "agent":
            cluster.agents["a"].kill()
            cluster.agents["a"].wait()
            cluster.start_agent("a")
        else:
            os.kill(processes.running(cluster.home)[victim]["pid"], signal.SIGKILL)
        (folder / f"killed-{step}").touch()


@pytest.mark.long
def test_each_task_runs_once_and_has_its_own_output(own_cluster, tmp_path, monkeypatch):
    cluster = own_cluster
    (tmp_path / "in").mkdir()
    for task in range(TASKS):
        (tmp_path / f"in/{task}").write_text(f"{task},")
    cluster.run("up", "--broker", "local", "--no-agent")
    cluster.join("a", "--cpus", 2)
    files = ("--array", f"0-{TASKS - 1}", "--input", "in/{index}", "--output", "out")
    first = cluster.submit(*files, "--", "sh", "-c", SCRIPT, tmp_path)
    joined = ("--after-each", first, "--input-from", first, "--output", "twice")
    second = cluster.submit(*joined, "--", "sh", "-c", "cat out out > twice")
    kill_in_turn(cluster, tmp_path, "agent", "agent", "gateway", "agent")

    assert cluster.wait(second, 120) == "succeeded"
    assert sorted(map(int, lines_of(tmp_path / "ran"))) == list(range(TASKS))
    cluster.run("fetch", second, "--to", "got")
    got = [(tmp_path / f"got/{task}/twice").read_text() for task in range(TASKS)]
    assert got == [f"{task}," * 4 for task in range(TASKS)]

    # The same again, as separate jobs that follow one another.
    monkeypatch.chdir(tmp_path)
    (apart := tmp_path / "apart").mkdir()
    with runrig.Client(home=cluster.home.path) as client:
        commands = [["sh", "-c", SCRIPT.replace("{index}", str(n)), apart] for n in range(JOBS)]
        own = ({"command": commands[n], "input": f"in/{n}"} for n in range(JOBS))
        jobs = client.submit_many(own, output="out")
        kill_in_turn(cluster, apart, "agent", "gateway")
        client.wait(jobs, 120, check=True)
        assert sorted(map(int, lines_of(apart / "ran"))) == list(range(JOBS))
        for task in range(0, JOBS, 7):
            jobs[task].fetch(apart)
            assert (apart / "out").read_text() == f"{task}," * 2
            (apart / "out").unlink()
