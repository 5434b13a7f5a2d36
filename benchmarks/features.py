"""Each feature through each interface, at two sizes, to find what grows faster than its input.

A scenario is a generator. It yields the name of each step that it has done, and None after work
that is only setting up.
"""

import contextlib
import io
import os
import subprocess
import sys
import time
from concurrent.futures import as_completed

import runrig
from benchmarks import report
from benchmarks.rig import rig

WORKER = """
import json, sys
print('{"ready": true}', flush=True)
for line in sys.stdin:
    index = json.loads(line)["index"]
    print(json.dumps({"index": index, "result": {"loss": index % 97}}), flush=True)
"""
OPTIONS = (
    "",
    "--memory 100M --time 1h",
    "--no-requeue",
    "--max-running 2",
    "--secret TOKEN",
    "--sandbox",
    "--setup true",
    "--checkpoint state",
    "--ship",
    "--cache",
    "--stdout out/{index}",
)
SCENARIOS = {}


def scenario(size):
    def register(steps):
        SCENARIOS[steps.__name__] = steps, size
        return steps

    return register


class User:
    """Works in a new folder, with a shell and a client."""

    def __init__(self, runrig, name):
        self.client, self.folder = runrig.client, runrig.cluster.folder / name
        self.folder.mkdir()
        self.env = runrig.cluster.env

    def sh(self, line, lines=None, status=0):
        done = subprocess.run(line, shell=True, env=self.env, cwd=self.folder, capture_output=True)
        assert status in (None, done.returncode), (line, done.stderr[-2000:])
        count = done.stdout.count(b"\n")
        assert lines is None or lines <= count < lines + 50, (line, count)
        return done.stdout.decode(errors="replace").strip()

    def write(self, files):
        for name, content in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


@scenario(100_000)
def items(user, n):
    rows = "".join(f"s{each},0.{each},a b\n" for each in range(n))
    user.write({"rows.csv": f"name,lr,note\n{rows}", "lines.txt": rows})
    yield
    user.sh("runrig submit --hold --each-line lines.txt -- echo {item}")
    yield "submit --each-line"
    job = user.sh("runrig submit --hold --each-row rows.csv -- echo {name} {lr}")
    yield "submit --each-row"
    user.sh("runrig submit --dry-run --each-row rows.csv -- echo {name} {lr}", n)
    yield "submit --dry-run"
    values = ",".join(map(str, range(n // 100)))
    user.sh(f"runrig submit --hold --grid a={values} --grid b=$(seq -s, 100) -- echo {{a}} {{b}}")
    yield "submit --grid"
    user.client.submit(["echo", "{a}"], items=({"a": each} for each in range(n)), hold=True)
    yield "submit(items=)"
    user.sh(f"runrig tasks {job}", n)
    yield "tasks, waiting"
    user.client.job(job).cancel(task=range(1, n, 2))
    yield "cancel(task=) of every other"
    user.sh(f"runrig tasks {job} --state cancelled", n // 2)
    yield "tasks --state cancelled"
    user.sh(f"runrig show {job}")
    yield "show"
    opened = user.sh("runrig submit --open --hold --backlog 1000000 -- echo {item}")
    user.sh(f"runrig add {opened} --each-line lines.txt")
    yield "add --each-line"


@scenario(30_000)
def workers(user, n):
    user.write({"worker.py": WORKER})
    yield
    user.sh(f"seq {n} | runrig run --worker --each-line - -- {sys.executable} worker.py", n)
    yield "run --worker"
    job = user.client.job("last")
    assert len(list(job.results())) == n
    yield "job.results()"
    assert len(job.table()) == n
    yield "job.table()"
    for line in ("results last", "results last --sort loss", "results last --csv", "logs last"):
        user.sh(f"runrig {line}", n)
        yield line.replace(" last", "")
    user.sh("runrig results last --sort loss --limit 5", 5)
    yield "results --sort --limit"
    user.sh(f"runrig logs last --task {n - 1}", 1)
    yield "logs --task"
    user.sh("runrig events --job last")
    yield "events"
    user.sh(f"runrig run --worker --driver 'seq {n}' -- {sys.executable} worker.py", n)
    yield "run --driver"


@scenario(2000)
def options(user, n):
    user.write({"script.sh": "#!/bin/sh\necho 1\n"})
    yield
    for option in OPTIONS:
        user.sh(f"TOKEN=hidden runrig run --array 1-{n} {option} -- echo 1")
        yield f"run {option}"
    user.sh(f"sbatch --wait --array 1-{n} script.sh && cat slurm-*.out", n)
    yield "sbatch --array"
    user.sh(f"sbatch --wait --wrap 'for n in $(seq {n // 100}); do srun true; done'")
    yield "srun, a hundredth as many"


@scenario(3000)
def failures(user, n):
    script = "[ $(({index} % 3)) != 0 ] || [ -e mended ]"
    user.sh(f"runrig run --array 1-{n} -- sh -c 'echo {{index}}; {script}'", n, status=1)
    yield "run, with a third failing"
    user.sh("runrig why last")
    yield "why"
    user.sh("runrig tasks last --state failed", n // 3)
    yield "tasks --state failed"
    user.sh("touch mended && runrig wait $(runrig retry last)")
    yield "retry"
    user.sh("runrig logs last", n)
    yield "logs of the retry"


@scenario(10_000)
def separate_jobs(user, n):
    jobs = user.client.submit_many((["echo", each] for each in range(n)), cpus=99)
    while jobs[0].why().reasons[0].code == "starting":
        time.sleep(0.05)
    yield "submit_many, to wait"
    assert sum(each.waits_for == "too-big" for each in user.client.describe(jobs)) == n
    yield "client.describe()"
    user.sh(f"runrig jobs --state waiting --limit {n}", n)
    yield "jobs"
    assert len(user.client.jobs("waiting")) == n
    yield "client.jobs()"
    user.sh(f"runrig why {jobs[-1].id}")
    yield "why"
    user.sh("squeue -h", n)
    yield "squeue"
    user.sh("runrig status && runrig doctor && runrig nodes", status=None)
    yield "status, doctor, nodes"
    user.sh("runrig backup saved")
    yield "backup"
    user.sh(f"runrig restart && runrig why {jobs[-1].id}")
    yield "restart"
    ids = " ".join(str(job.id) for job in jobs)
    for verb in ("hold", "release", "cancel"):
        user.sh(f"runrig {verb} {ids}")
        yield verb
    user.sh(f"runrig wait {ids}", status=1)
    yield "wait"
    user.sh(f"sacct -n -X -j {ids.replace(' ', ',')}", n)
    yield "sacct"
    user.sh("runrig jobs --search nothing; runrig usage; runrig shares")
    yield "jobs --search, usage, shares"
    ran = user.client.wait(user.client.submit_many(["true"] for _ in range(n)), check=True)
    yield "submit_many and client.wait()"
    user.sh(f"sacct -n -o JobID,State,NodeList -j {','.join(str(job.id) for job in ran)}", n)
    yield "sacct of those"


@scenario(300)
def jobs_in_turn(user, n):
    jobs = [user.client.submit(["true"]) for _ in range(n)]
    user.client.wait(jobs, check=True)
    yield "submit(), and client.wait()"
    for _ in range(n):
        jobs.append(user.client.submit(["true"], after=jobs[-1]))
    jobs[-1].wait(check=True)
    yield "a chain, by after="
    user.write({f"in/{each}": str(each) for each in range(n)})
    yield
    with contextlib.chdir(user.folder):
        each_one = ({"command": ["cat", f"in/{k}"], "input": f"in/{k}"} for k in range(n))
        user.client.wait(user.client.submit_many(each_one), check=True)
    yield "submit_many, with inputs"
    user.sh(f"for n in $(seq {n // 10}); do sbatch -o /dev/null --wrap true; done", n // 10)
    yield "sbatch, a tenth as many"


@scenario(10_000)
def many_files(user, n):
    user.write({f"data/{each % 100}/{each}": os.urandom(500) for each in range(n)})
    yield
    for step in ("run --input", "the same again"):
        user.sh("runrig run --input data -- find data -type f", n)
        yield step
    make = f"mkdir out; seq {n} | split -l 1 -a 4 - out/"
    job = user.sh(f"runrig submit --output out -- sh -c '{make}'")
    user.sh(f"runrig wait {job}")
    yield "a task with that many outputs"
    user.sh(f"runrig fetch {job} --to fetched && ls fetched/out", n)
    yield "fetch"
    user.sh(f"runrig run --input-from {job} -- ls out", n)
    yield "--input-from"
    user.sh("rm -r fetched; touch pyproject.toml; runrig run --ship -- find data -type f", n)
    yield "run --ship"


@scenario(500_000_000)
def large_data(user, n):
    user.sh(f"head -c {n} /dev/urandom > large; sync")
    yield
    for step in ("run --input", "the same again"):
        assert user.sh("runrig run --input large -- stat -c %s large") == str(n)
        yield step
    user.sh("runrig run --output made -- sh -c 'date > made; cat $0 >> made' $PWD/large")
    yield "run --output"
    assert user.sh(f"runrig run -- head -c {n} /dev/zero | wc -c") == str(n)
    yield "run, printing it"
    assert user.sh("runrig logs last | wc -c") == str(n)
    yield "logs"
    printed = user.sh(f"TOKEN=hidden runrig run --secret TOKEN -- head -c {n} large | wc -c")
    assert printed == str(n)
    yield "run --secret, printing it"
    job = user.client.submit(["sleep", "999"], chdir=user.folder)
    while not job.refresh().counts.running:
        time.sleep(0.05)
    yield
    assert user.sh(f"runrig exec {job.id} -- wc -c < large") == str(n)
    yield "exec, as stdin"
    assert user.sh(f"runrig exec {job.id} -- cat large | wc -c") == str(n)
    yield "exec, as stdout"


@scenario(1000)
def pipelines(user, n):
    first = f"--cache --array 1-{n} --output a -- sh -c 'echo {{index}} > a'"
    for step in ("three stages", "the same, cached"):
        one = user.sh(f"runrig submit {first}")
        two = user.sh(
            f"runrig submit --cache --after-each {one} --input-from {one} --output b -- cp a b"
        )
        user.sh(f"runrig run --cache --input-from {two} -- sh -c 'cat */b'", n)
        yield step
    user.sh(f"runrig fetch {two} --to fetched && ls fetched", n)
    yield "fetch of a sweep"
    user.sh(f"runrig results {two} --from b", n)
    yield "results --from"


@scenario(10_000)
def calls(user, n):
    def double(number):
        return 2 * number

    def loud(number):
        print(number)

    def fail(number):
        raise ValueError(number)

    expected, table = list(range(0, 2 * n, 2)), {each: str(each) for each in range(10 * n)}
    with runrig.Executor(2, client=user.client) as pool:
        list(pool.map(double, range(10)))
        yield
        assert list(pool.map(double, range(n))) == expected
        yield "map"
        futures = [pool.submit(double, each) for each in range(n)]
        assert sorted(each.result() for each in as_completed(futures)) == expected
        yield "submit, as_completed"
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            list(pool.map(loud, range(n)))
        assert len(printed.getvalue().split()) >= n
        yield "map, printing"
        assert all(each.exception() for each in [pool.submit(fail, k) for k in range(n // 10)])
        yield "a tenth as many that raise"
        assert list(pool.map(lambda key: table[key], range(100))) == [*map(str, range(100))]
        yield "map of 100, over a table ten times that size"
        futures = [pool.submit(dict.get, table, each) for each in range(20)]
        assert [each.result() for each in futures] == [*map(str, range(20))]
        yield "20 submits, with that table"
        assert pool.submit(sum, [pool.submit(double, k) for k in range(n // 10)]).result()
        yield "a call on a tenth as many futures"
    for step in ("map with a key", "the same again"):
        with runrig.Executor(2, client=user.client, key=user.folder.name) as pool:
            assert list(pool.map(double, range(n))) == expected
        yield step


def seconds_of(user, steps, size):
    taken, began = {}, time.perf_counter()
    for step in steps(user, size):
        taken[step], began = time.perf_counter() - began, time.perf_counter()
    user.client.cancel(user.client.jobs(["held", "waiting", "running"]))
    taken.pop(None, None)
    return taken


def main(names=SCENARIOS):
    with rig("--broker", "local") as runrig:
        cluster = runrig.cluster
        cluster.run("slurm", "install", folder := cluster.folder / "bin")
        cluster.env["PATH"] = f"{folder}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        for name in names:
            steps, size = SCENARIOS[name]
            tenth, whole = (
                seconds_of(User(runrig, f"{name}-{n}"), steps, n) for n in (size // 10, size)
            )
            rows = [
                (step, f"{tenth[step]:.2f}", f"{took:.2f}", f"{took / tenth[step]:.1f}")
                for step, took in whole.items()
            ]
            report.table(f"{name}: seconds", ("step", "a tenth", f"{size:,}", "ratio"), rows)
