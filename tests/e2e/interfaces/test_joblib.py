"""joblib's `Parallel` on a real cluster. Where loky would do the same, it is the measure."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures.process import BrokenProcessPool

import joblib
import numpy
import psutil
import pytest
from joblib import Parallel, delayed, parallel_config

import runrig
from runrig.executor import link
from runrig.executor.joblib_backend import pools
from runrig_shared.files import manifest
from tests.support.cluster import GATE
from tests.support.transports import ON_EMBEDDED
from tests.support.waiting import until

pytestmark = ON_EMBEDDED

MEGA = 1 << 20


@pytest.fixture
def backend(cluster, tmp_path, monkeypatch):
    """Inside it, `Parallel()` has two workers unless it asks for fewer."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(pools, "_kept", kept := deque(maxlen=pools.KEPT))
    with runrig.Client(home=cluster.home.path) as client:
        runrig.register_joblib(client=client, max_workers=2, retries=0)
        with parallel_config(backend="runrig", n_jobs=-1):
            yield client
    for _, executor in kept:
        executor.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)


def each(function, *iterables, **options):
    return Parallel(**options)(map(delayed(function), *iterables))


def variable(name, **options):
    (value,) = each(lambda _: os.getenv(name), [0], **options)
    return value


def hold(gate):
    """A task that writes its process's id beside the gate, and waits for that to open."""
    script = f'echo $$ > "$0.new"; mv "$0.new" "$0.pid"; {GATE}'
    return delayed(subprocess.call)(["sh", "-c", script, str(gate)])


def holder(gate):
    until(gate.with_suffix(".pid").exists)
    return psutil.Process(int(gate.with_suffix(".pid").read_text()))


def test_results_are_in_order_in_few_batches_from_workers_that_are_kept(backend, cluster):
    job = variable("RUNRIG_JOB_ID")
    assert each(abs, range(-3000, 0)) == list(range(3000, 0, -1))
    assert cluster.job(job)["tasks"]["total"] < 100
    assert sorted(each(abs, range(50), return_as="generator_unordered")) == list(range(50))
    with parallel_config(backend="runrig"):
        assert variable("RUNRIG_JOB_ID") == variable("RUNRIG_JOB_ID", backend="runrig") == job
    assert variable("RUNRIG_JOB_ID", n_jobs=1) is None
    seen = []
    each(seen.append, range(3), require="sharedmem", n_jobs=2)
    assert sorted(seen) == [0, 1, 2]
    assert each(abs, (each(abs, [n], backend="runrig", n_jobs=2)[0] for n in range(9)))[8] == 8


def test_a_large_array_is_hashed_sent_and_read_once_and_is_never_stale(backend, monkeypatch):
    hashed, sent, digest_of, upload = [], [], manifest.digest_of, link.Link.upload
    monkeypatch.setattr(manifest, "digest_of", lambda b: hashed.append(len(b)) or digest_of(b))
    monkeypatch.setattr(
        link.Link, "upload", lambda s, files: sent.extend(f.size for f in files) or upload(s, files)
    )

    def look(box, words, n):
        with open("/proc/self/io") as io:
            return box["x"][-1, 0] + len(words) + n, int(io.readline().split()[1])

    def megabytes_sent():
        return sorted(size // MEGA for size in sent if size > MEGA)

    def run(parallel):
        return zip(*parallel(delayed(look)({"x": x}, words, n) for n in range(12)), strict=True)

    x, words = numpy.ones((20 * MEGA // 16, 3))[:, :2], [str(n) for n in range(200_000)]
    with Parallel(batch_size=1, max_workers=1) as parallel:
        values, read = run(parallel)
        assert values == tuple(range(200_001, 200_013))
        assert (hashed.count(x.nbytes), megabytes_sent()) == (1, [1, 20])
        assert read[-1] - read[0] < MEGA
        assert next(run(parallel)) == values
        assert megabytes_sent() == [1, 20]
        x[-1, 0] = 2
        assert next(run(parallel)) == tuple(value + 1 for value in values)


def test_a_write_that_would_be_lost_or_shared_is_refused(backend, tmp_path):
    def increment(array):
        array += 1
        return array[0]

    mapped = numpy.memmap(tmp_path / "out", mode="w+", shape=3)
    small, large = numpy.zeros(MEGA // 8), numpy.zeros(MEGA)
    assert each(increment, [small] * 8, batch_size=1) == [1] * 8
    assert each(increment, [large] * 4, batch_size=1, max_nbytes=None) == [1] * 4
    for array in (mapped, large):
        with pytest.raises(ValueError, match="read-only"):
            each(increment, [array])


def test_nested_calls_stay_in_their_worker_and_on_its_cpus(backend):
    def threads(config):
        def place(_):
            return os.getpid(), threading.get_ident()

        with joblib.parallel_config(**config):
            places = joblib.Parallel(n_jobs=-1)(map(joblib.delayed(place), range(20)))
        return set(places) == {place(0)}, os.environ["OMP_NUM_THREADS"]

    configs = [{}, {"backend": "runrig", "memory": "1G"}, {"backend": "loky"}]
    assert each(threads, configs) == [(True, "1")] * 3


@pytest.mark.long
def test_options_choose_the_pool_and_n_jobs_limits_it(backend, tmp_path):
    def overlapping(n):
        os.mkdir(name := f"busy-{n}")
        time.sleep(0.1)
        count = len(os.listdir())
        os.rmdir(name)
        return count

    with parallel_config(backend="runrig", env={"A": "b"}, inner_max_num_threads=3):
        assert (variable("A"), variable("MKL_NUM_THREADS")) == ("b", "3")
    assert (variable("A"), variable("RUNRIG_CPUS", cpus=4, max_workers=None)) == (None, "4")
    with runrig.Executor(client=backend) as pool, parallel_config(backend="runrig", pool=pool):
        assert (joblib.effective_n_jobs(-1), joblib.effective_n_jobs(-2)) == (4, 3)
        assert variable("RUNRIG_JOB_ID") == str(pool.job)
        until(lambda: max(each(overlapping, range(12))) > 2)
        assert max(each(overlapping, range(12), n_jobs=2)) == 2
    with pytest.raises(RuntimeError, match="shutdown"):
        each(abs, [1], pool=pool)
    backend.job(int(job := variable("RUNRIG_JOB_ID"))).cancel()
    until(lambda: backend.job(int(job)).refresh().ended)
    assert variable("RUNRIG_JOB_ID") != job


@pytest.mark.long
def test_with_a_key_a_later_run_finds_each_task(backend):
    def draws(numbers):
        with runrig.Executor(1, key="draws", client=backend) as pool:
            return each(lambda _: os.urandom(8), numbers, pool=pool)

    first = draws(range(40))
    assert draws(range(7, 45))[:33] == first[7:]


def test_bad_options_are_named(backend):
    with pytest.raises(TypeError, match="'memroy'"):
        runrig.register_joblib(memroy="1G")
    with pytest.raises(TypeError, match="not int"):
        parallel_config(backend="runrig", pool=4)
    with pytest.raises(runrig.BadInput, match="memory cannot go with a pool"):
        runrig.register_joblib(runrig.Executor(client=backend), memory="1G")
    with pytest.raises(runrig.BadInput, match="memory"):
        each(abs, [1], memory="lots")


@pytest.mark.long
def test_each_way_of_ending_early_stops_its_own_tasks_and_no_others(backend, tmp_path):
    def after(gate):
        def task():
            while not os.path.exists(f"{gate}.pid"):
                time.sleep(0.01)
            return 1 / 0

        return delayed(task)()

    with parallel_config(backend="runrig", max_workers=3):
        other = Parallel(return_as="generator")([hold(tmp_path / "other")])
        holder(tmp_path / "other")
        with pytest.raises(ZeroDivisionError):
            Parallel()([hold(tmp_path / "error"), after(tmp_path / "error")])
        results = Parallel(return_as="generator", timeout=0.05)([hold(tmp_path / "timeout")])
        holder(tmp_path / "timeout")
        with pytest.raises(multiprocessing.TimeoutError):
            next(results)
        results = Parallel(return_as="generator")([hold(tmp_path / "dropped")])
        holder(tmp_path / "dropped")
        with pytest.warns(UserWarning, match="cancelled"):
            results.close()
        for name in ("error", "timeout", "dropped"):
            pid = int((tmp_path / f"{name}.pid").read_text())
            until(lambda pid=pid: not psutil.pid_exists(pid))
        with pytest.raises(BrokenProcessPool):
            each(os._exit, [1])
        with pytest.raises(TypeError, match="cannot pickle"):
            each(id, [*range(20), threading.Lock()])
        endless = each(abs, itertools.count(), return_as="generator")
        assert list(itertools.islice(endless, 30)) == list(range(30))
        with pytest.warns(UserWarning, match="cancelled"):
            endless.close()
        (tmp_path / "other").touch()
        assert list(other) == [0]


@pytest.mark.long
def test_ctrl_c_ends_the_script_and_its_job(cluster, tmp_path):
    script = (
        "import joblib, runrig, time\n"
        "runrig.register_joblib()\n"
        "def task(): open('began', 'w').close(); time.sleep(600)\n"
        "joblib.Parallel(-1, 'runrig')(joblib.delayed(task)() for _ in range(99))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env=cluster.env,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        until((tmp_path / "began").exists)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].count(b"Traceback") == 1
    assert process.returncode == -signal.SIGINT
    until(lambda: not cluster.get("/jobs", state=["waiting", "running"])["jobs"])


@pytest.mark.long
def test_a_grid_search_gives_what_it_gives_locally_and_can_be_resumed(backend):
    from sklearn.datasets import load_breast_cancer
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import GridSearchCV

    def search():
        forest = RandomForestClassifier(5, n_jobs=-1, random_state=0)
        found = GridSearchCV(forest, {"max_depth": [1, 2, 4, 8]}, n_jobs=-1).fit(x, y)
        times.append(found.cv_results_["mean_fit_time"].tolist())
        # Threads would race on the warning filters, which scikit-learn puts in every later fit.
        found.best_estimator_.n_jobs = 1
        return found.cv_results_["mean_test_score"].tolist(), found.predict(x).tolist()

    (x, y), times = load_breast_cancer(return_X_y=True, as_frame=True), []
    with parallel_config(backend="sequential"):
        local = search()
    for _ in range(2):
        pool = runrig.Executor(2, key="search", client=backend)
        with pool, parallel_config(backend="runrig", pool=pool):
            assert search() == local
    assert times[0] != times[1] == times[2]
