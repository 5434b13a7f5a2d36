"""Fifty users, one of whom floods the cluster: the others' commands beside their times without it.

`python -m benchmarks.flood embedded output` tries one kind of cluster, or some kinds of flood.
"""

import contextlib
import multiprocessing
import os
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

import runrig
from benchmarks import report
from benchmarks.rig import rig
from runrig_shared.home import read_login

USERS, SECONDS, THINK = 49, 20, 2.0
SLOTS = 12  # The tasks that print leave some free, or this would time the wait for one.
THREADS = 8  # for each kind of request in the flood
OUTPUT, UPLOAD = 20 << 20, 16 << 20
FLOODS = ("submissions", "output", "uploads")


def main(*chosen):
    floods = [each for each in FLOODS if each in chosen] or FLOODS
    for broker in [each for each in ("embedded", "local") if each in chosen] or (
        "embedded",
        "local",
    ):
        with rig("--broker", broker, "--cpus", SLOTS, "--shared-account") as runrig_:
            cluster = runrig_.cluster
            cluster.folder.chmod(0o755)  # Tasks run under their users' own accounts.
            url = read_login(cluster.home.owner_login).url
            names = ["flooder", *(f"user-{number}" for number in range(USERS))]
            flooder, *tokens = (cluster.call("POST", "/users", {"name": n})["token"] for n in names)
            idle = use(cluster, url, tokens)
            with flooding(url, flooder, floods, cluster.folder) as accepted:
                busy = use(cluster, url, tokens)
            check_nothing_lost(url, flooder, accepted)
        ratios = {name: median(busy[name]) / median(idle[name]) for name in idle}
        counts = Counter(kind for kind, _ in accepted)
        report.table(
            f"{broker}, in ms. The flood had {dict(counts)} accepted",
            ("command", "idle: median, 90%", "flooded: median, 90%", "ratio of medians"),
            [(n, summary(idle[n]), summary(busy[n]), f"{ratios[n]:.1f}") for n in sorted(idle)],
        )
        report.target("slowest command / its time when idle", max(ratios.values()), at_most=3)


def summary(seconds):
    return f"{1000 * median(seconds):,.1f}, {1000 * quantiles(seconds, n=10)[-1]:,.1f}"


def use(cluster, url, tokens):
    """Each user works through Python, and meanwhile they take turns at the command line."""
    times, end = defaultdict(list), time.monotonic() + SECONDS

    def timed(name, call, *words, **options):
        began = time.perf_counter()
        value = call(*words, **options)
        times[name].append(time.perf_counter() - began)
        return value

    def in_python(token):
        with runrig.Client(url, token) as client:
            while True:
                time.sleep(random.uniform(0, 2 * THINK))
                if time.monotonic() > end:
                    return
                job = timed("Client.submit", client.submit, ["echo", token[:4]])
                timed("Client.jobs", lambda: list(client.jobs()))
                assert timed("Job.wait", job.wait).state == "succeeded"
                assert timed("Job.logs", job.logs).decode() == f"{token[:4]}\n"

    (cluster.folder / "note").write_bytes(os.urandom(100_000))
    with ThreadPoolExecutor(len(tokens)) as pool:
        working = [pool.submit(in_python, token) for token in tokens]
        while time.monotonic() < end:
            env = {"RUNRIG_TOKEN": random.choice(tokens)}
            job = timed("runrig submit --input", cluster.submit, "--input", "note", "true", env=env)
            for command in (["jobs"], ["show", job], ["run", "true"]):
                timed(f"runrig {command[0]}", cluster.run, *command, env=env)
        for each in working:
            each.result()
    return times


@contextlib.contextmanager
def flooding(url, token, kinds, folder):
    """Yield a list, which afterwards has the kind and id of each job that was accepted."""
    context, accepted = multiprocessing.get_context("spawn"), []
    stop, begun, results = context.Event(), context.Semaphore(0), context.Queue()
    arguments = (url, token, folder, stop, begun, results)
    floods = [context.Process(target=flood, args=(kind, *arguments)) for kind in kinds]
    for process in floods:
        process.start()
        begun.acquire()
    try:
        yield accepted
    finally:
        stop.set()
        for _ in floods:
            accepted += results.get()
        for process in floods:
            process.join()


def flood(kind, url, token, folder, stop, begun, results):
    def repeat():
        path = folder / f"upload-{threading.get_ident()}"
        with runrig.Client(url, token) as client:
            while not stop.is_set():
                if kind == "submissions":
                    job = client.submit(["true"])
                elif kind == "output":
                    job = client.submit(["head", "-c", str(OUTPUT), "/dev/zero"]).wait()
                else:
                    path.write_bytes(os.urandom(16) + bytes(UPLOAD))
                    job = client.submit(["true"], input=[path])
                accepted.append((kind, job.id))

    accepted = []
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            threads = [pool.submit(repeat) for _ in range(THREADS)]
            begun.release()
        for each in threads:
            each.result()
    finally:
        results.put(accepted)


def check_nothing_lost(url, token, accepted):
    with runrig.Client(url, token) as client:
        for kind, ident in accepted:
            assert (job := client.job(ident).wait()).state == "succeeded", (kind, ident)
            if kind == "output":
                assert len(job.logs()) == OUTPUT


if __name__ == "__main__":
    main(*sys.argv[1:])
