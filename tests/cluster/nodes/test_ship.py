"""Real projects and real installers, on a node that cannot see the submitter's folder."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import GATE
from tests.support.folders import write_files
from tests.support.paths import ROOT
from tests.support.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.long, pytest.mark.xdist_group("broker")]

BUILT = "building the project's environment"
BACKENDS = {"hatchling": "hatchling.build", "setuptools": "setuptools.build_meta"}


@pytest.fixture
def cluster(laptop):
    return laptop


def package(name, backend, more=""):
    return (
        f'[build-system]\nrequires = ["{backend}"]\nbuild-backend = "{BACKENDS[backend]}"\n'
        f'[project]\nname = "{name}"\nversion = "1.5"\nrequires-python = ">=3.9"\n{more}'
    )


def test_the_scikit_learn_example_is_swept_and_ranked(cluster):
    shutil.copytree(ROOT / "examples/digits", cluster.cwd, dirs_exist_ok=True)
    lacks = 'test ! -e "$0" && ! python3 -c "import sklearn" 2> /dev/null'
    cluster.run("run", "--sandbox", "sh", "-c", lacks, cluster.cwd)
    grid = ("--grid", "c=1,10", "--grid", "gamma=0.01,0.1")
    done = cluster.run("run", "--ship", *grid, "--", "python", "train.py", "{c}", "{gamma}")
    assert (done.err.count(BUILT), "+ scikit-learn" in done.err) == (1, True)
    best, *_, worst = rows = cluster.json("results", "last", "--sort", "-accuracy")
    assert (len(rows), str(best["gamma"]), str(worst["gamma"])) == (4, "0.01", "0.1")
    assert best["accuracy"] > 0.97 > worst["accuracy"]

    source = cluster.cwd / "src/digits/__init__.py"
    source.write_text(source.read_text() + 'print("edited")\n')
    done = cluster.run("run", "--ship", "--", "python", "train.py", best["c"], best["gamma"])
    assert done.out.startswith(f'edited\n{{"accuracy": {best["accuracy"]}')
    assert (BUILT in done.err, (cluster.cwd / "model.pickle").exists()) == (False, True)


def test_a_locked_workspace_is_imported_from_each_copy_and_a_stale_lock_says_so(cluster):
    needs = 'dependencies = ["member", "copied"]\nscripts.show = "app:show"\n[tool.uv]\n'
    needs += 'workspace.members = ["parts/*"]\nsources.member.workspace = true\n'
    needs += 'sources.copied.path = "libs/copied"\n'
    files = {
        "pyproject.toml": package("app", "hatchling", needs),
        "parts/member/pyproject.toml": package("member", "setuptools"),
        "libs/copied/pyproject.toml": package("copied", "hatchling"),
    }
    show = "import os; os.chdir('/'); import member, copied; from importlib.metadata import version"
    show += "; print(N, member.N, copied.N, version('member'))"
    write_files(cluster.cwd, files)
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "lock", "--quiet"], cwd=cluster.cwd, check=True)
    for n, command in ((1, ["show"]), (2, ["uv", "run", "show"])):
        modules = ("app", "parts/member/member", "libs/copied/src/copied")
        code = f"N = {n}\ndef show(): {show}"
        write_files(cluster.cwd, {f"{each}/__init__.py": code for each in modules})
        done = cluster.run("run", "--ship", "--", *command)
        assert (done.out, BUILT in done.err) == (f"{n} {n} {n} 1.5\n", n == 1)

    files["parts/member/pyproject.toml"] += 'dependencies = ["six"]'
    write_files(cluster.cwd, files)
    cluster.run("run", "--ship", "show", status=None)
    assert "needs to be updated" in cluster.run("why", "last").out


def test_a_build_is_shown_with_its_output_and_compiled_code_is_kept(cluster, tmp_path):
    gate, module = tmp_path / "go", 'static PyModuleDef m = {PyModuleDef_HEAD_INIT, "fast", "%s"};'
    module = (
        f"#include <Python.h>\n{module}\nPyObject *PyInit_fast() {{ return PyModule_Create(&m); }}"
    )
    setup = f"import subprocess; subprocess.run(['sh', '-c', {GATE!r}, {str(gate)!r}])\n"
    setup += "from setuptools import *; fast = Extension('app.fast', ['fast.c'])\n"
    setup += "setup(name='app', packages=['app'], ext_modules=[fast])"
    write_files(cluster.cwd, {"setup.py": setup, "app/__init__.py": "", "fast.c": module % "one"})
    python = ("--env", f"UV_PYTHON={sys.base_prefix}/bin/python3")  # This one has its headers.
    words = ("--ship", *python, "python", "-c", "from app import fast; print(fast.__doc__)")
    job = cluster.submit(*words)
    until(lambda: "Creating virtual environment" in cluster.run("why", job).out)
    assert cluster.reasons(job)[0] == "building"
    assert "building" in cluster.run("tasks", job).out
    gate.touch()
    assert (cluster.wait(job), cluster.run("logs", job).out) == ("succeeded", "one\n")
    write_files(cluster.cwd, {"fast.c": module % "two"})
    assert cluster.run("run", *words).out == "two\n"


def test_conda_packages_are_installed_and_activated(cluster):
    conda = "name: x\nchannels: [conda-forge]\ndependencies: [tzdata]\nvariables: {ZONE: UTC}\n"
    write_files(cluster.cwd, {"environment.yml": conda})
    cluster.run("run", "--ship", "sh", "-c", "test -e $CONDA_PREFIX/share/zoneinfo/${ZONE?}")
    write_files(cluster.cwd, {"environment.yml": conda.replace("tzdata", "tzdata=1.0")})
    cluster.run("run", "--ship", "true", status=None)
    assert "tzdata =1.0" in cluster.run("why", "last").out
