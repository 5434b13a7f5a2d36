"""How soon an edit to one file of a shipped project reaches a running task."""

import time
from statistics import median

from benchmarks import report
from benchmarks.rig import cpu_seconds, rig
from tests.support.folders import write_files

FILES, ROUNDS = 2000, 15
PYPROJECT = """
[project]
name = "study"
version = "1"
dependencies = ["six"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
EDITED = "src/study/part0/module0.py"


def main():
    rows, starts, ends = [], [], []
    for broker in ("embedded", "local"):
        with rig("--broker", broker) as runrig:
            plain, start, end, cpu = measure(runrig.cluster)
        starts.append(median(start) / median(plain))
        ends.append(median(end) / median(plain))
        rows.append((broker, *map(report.spread, (plain, start, end)), f"{cpu:.0f}"))
    report.table(
        f"A project of {FILES:,} files, {ROUNDS} rounds, in ms: median (range)",
        ("broker", "run -- true", "edit to the task", "edit to run's exit", "services' CPU"),
        rows,
    )
    report.target("edit to the task / run -- true", max(starts), at_most=3)
    print(f"       edit to run's exit / run -- true: {max(ends):.2f}")


def measure(cluster):
    project = cluster.cwd = cluster.folder / "project"
    files = {f"src/study/part{n // 20}/module{n}.py": f"N = {n}\n" * 500 for n in range(FILES)}
    ignored = "".join(f"*.ext{n}\nfolder{n}/\ndocs/made{n}\n" for n in range(50))  # As is usual.
    write_files(project, files | {"src/study/__init__.py": ""})
    write_files(project, {"pyproject.toml": PYPROJECT, ".gitignore": ignored})
    cluster.run("run", "--ship", "--", "python", "-c", "import six, study")
    plain, start, end, cpu = [], [], [], 0.0
    for number in range(ROUNDS):
        began = time.time()
        cluster.run("run", "--", "true")
        plain.append(1000 * (time.time() - began))
        (project / EDITED).write_text(f"edit{number}\n")
        cpu -= sum(cpu_seconds(cluster.home).values())
        began = time.time()
        done = cluster.run("run", "--ship", "--", "sh", "-c", f"date +%s.%N; cat {EDITED}")
        end.append(1000 * (time.time() - began))
        cpu += sum(cpu_seconds(cluster.home).values())
        started, seen = done.out.split()
        assert (seen, done.err) == (f"edit{number}", ""), "the edit was missed, or it built"
        start.append(1000 * (float(started) - began))
    return plain, start, end, 1000 * cpu / ROUNDS


if __name__ == "__main__":
    main()
