"""`Executor(ship=True)`, on a node that lacks the packages and cannot see the client's folder."""

import os
import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from tests.support.folders import write_files
from tests.support.paths import DATA, ROOT
from tests.support.programs import conda
from tests.support.programs.wheel import UV, run

pytestmark = [pytest.mark.root, pytest.mark.long, pytest.mark.xdist_group("broker")]

# Each name has its dependencies, and the source of its module.
PACKAGES = {
    "base": ((), "class Thing: pass"),
    "upper": (("base",), "import base"),
    "lazy": ((), "def use():\n    import optional\n    return optional.__version__"),
    **dict.fromkeys(("optional", "later", "unused"), ((), "")),
}
PRELUDE = """
import functools, os, pathlib, subprocess, sys, runrig
Executor = functools.partial(runrig.Executor, 1, ship=True, env=["UV_FIND_LINKS", "UV_OFFLINE"])
def version(name): return __import__(name).__version__
def error(future): return str(future.exception())
def install(*words): subprocess.check_call([UV, "pip", "install", "--target", SITE, *words])
"""


def write_wheel(folder, name, version, needs=(), source=""):
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"__version__ = {version!r}\n{source}\n",
        f"{info}/METADATA": about + "".join(f"Requires-Dist: {each}\n" for each in needs),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for inner, text in files.items():
            wheel.writestr(inner, text)
    return path


class Client:
    """Runs scripts in a Python that has version 1 of packages whose index has version 2 as well."""

    def __init__(self, cluster, index):
        self.folder, self.index = cluster.cwd, index
        self.site = cluster.cwd.with_suffix(".venv") / "site-packages"
        self.env = cluster.env | {"UV_FIND_LINKS": str(index), "UV_OFFLINE": "1"}
        self.env["PYTHONPATH"] = str(self.site)
        self.install(*(f"{name}==1" for name in PACKAGES.keys() - {"later"}))

    def install(self, *words):
        run(UV, "pip", "install", "--target", self.site, *words, env=self.env)

    def run(self, source, python=sys.executable):
        script = f"UV, SITE = {UV!r}, {str(self.site)!r}{PRELUDE}{source}"
        done = subprocess.run(
            [python, "-c", script], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for name, (needs, source) in PACKAGES.items():
        for version in ("1", "2"):
            write_wheel(folder, name, version, needs, source)
    return folder


@pytest.fixture
def client(laptop, index):
    return Client(laptop, index)


def test_grid_search_and_dask_give_the_same_results_as_locally(laptop):
    lacks = 'test ! -e "$0" && ! python3 -c "import sklearn" 2> /dev/null'
    laptop.run("run", "--sandbox", "sh", "-c", lacks, laptop.cwd)
    shutil.copy(DATA / "pools/libraries.py", laptop.cwd)
    printed = run(sys.executable, "libraries.py", cwd=laptop.cwd, env=laptop.env).splitlines()
    local_search, local_graphs, search, graphs = printed
    assert (search, graphs) == (local_search, local_graphs)
    jobs = [each for each in laptop.get("/jobs")["jobs"] if each["name"] in ("joblib", "graphs")]
    assert [each["tasks"]["succeeded"] > 1 for each in jobs] == [True, True]


def test_with_no_project_workers_get_the_clients_versions_as_they_need_them(client):
    write_files(client.folder, {"private.txt": "", "optional/data": ""})
    client.run("""
import base, lazy, importlib.metadata
def in_body():
    import upper
    return upper.__version__, upper.base.__version__
def installed(): return sorted(each.name for each in importlib.metadata.distributions())
with Executor(time=60) as pool:
    assert pool.submit(os.listdir).result() == [".runrig-worker"]
    assert pool.submit(installed).result() == []
    assert pool.submit(in_body).result() == ("1", "1")
    assert type(pool.submit(lambda x: x, base.Thing()).result()) is base.Thing
    pool.submit(os.mkdir, ".runrig-worker/optional").result()
    pool.submit(exec, "import sys; sys.path.insert(0, '.runrig-worker')").result()
    assert pool.submit(lazy.use).result() == "1"
    assert "install it where the client runs" in error(pool.submit(version, "later"))
    install("later==1")
    assert pool.submit(importlib.metadata.version, "later").result() == "1"
    child = lambda: subprocess.check_output([sys.executable, "-c", "import later, upper"])
    assert pool.submit(child).result() == b""
    assert pool.submit(installed).result() == ["base", "later", "lazy", "optional", "upper"]
    assert "wrote out.csv on node far" in error(pool.submit(pathlib.Path("out.csv").touch))
""")


def test_packages_from_outside_an_index_work_or_are_named(client, tmp_path):
    client.install(write_wheel(client.folder, "wheel_only", "3"))
    client.install(write_wheel(client.folder, "forged", "4"))
    for name in ("forged-4", "base-1"):
        (client.site / f"{name}.dist-info/INSTALLER").write_text("conda\n")
    # The repository has its own build backend, so that no index is needed.
    backend = "import shutil\ndef build_wheel(folder, *_, **__):\n"
    backend += "    return shutil.copy('cloned-5-py3-none-any.whl', folder).rpartition('/')[2]"
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    write_files(tmp_path, {"backend.py": backend, "pyproject.toml": system})
    write_wheel(tmp_path, "cloned", "5")
    commit = "git init && git add . && git -c user.name=a -c user.email=a@b commit -m first"
    run("sh", "-c", commit, cwd=tmp_path)
    client.install(f"cloned @ git+file://{tmp_path}")
    editable = '{"url": "file:///mine", "dir_info": {"editable": true}}'
    about = {"direct_url.json": editable, "METADATA": "Name: mine\nVersion: 6\n"}
    write_files(client.site / "mine-6.dist-info", about)
    source = "import upper, importlib.metadata as m\n__version__ = m.version('mine')"
    write_files(client.folder, {"src/mine/__init__.py": source})
    client.run("""
sys.path.append("src")
import mine
with Executor() as pool:
    found = pool.map(version, ["base", "cloned", "mine"])
    assert list(found) == ["1", "5", "6"]
    said = error(pool.submit(version, "wheel_only"))
    assert "wheel-only 3 from /" in said and "no node can get it" in said, said
    said = error(pool.submit(version, "forged"))
    assert "forged 4 with conda" in said and "forged==4" in said, said
""")


@pytest.mark.parametrize("file", ["pyproject.toml", "requirements.txt"])
def test_a_project_is_sent_and_gets_the_clients_versions(client, file):
    needs = {
        "pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["upper"]\n',
        "requirements.txt": "upper\n",
    }
    beside = "import pathlib\ndef read(): return pathlib.Path(__file__).with_name('w').read_text()"
    files = {"model/__init__.py": beside, "model/w": "weights", "out/old": "", "big/data": ""}
    write_files(client.folder, files | {file: needs[file]})
    done = client.run(f"""
import model
with Executor(exclude="big/") as pool:
    assert list(pool.map(version, ["upper", "base"])) == ["1", "1"]
    assert pool.submit(model.read).result() == "weights"
    assert not pool.submit(os.path.exists, "big").result()
    assert "add unused==1 to {file}" in error(pool.submit(version, "unused"))
    assert "wrote out/new on" in error(pool.submit(pathlib.Path("out/new").touch))
""")
    assert "Warning" not in done.stderr


def test_a_lock_that_differs_from_the_client_is_kept_to_and_warned_of_once(client):
    project = '[project]\nname = "a"\nversion = "1"\ndependencies = ["upper==1"]\n'
    write_files(client.folder, {"pyproject.toml": project})
    run(UV, "lock", cwd=client.folder, env=client.env)
    done = client.run("""
with Executor(max_tasks_per_child=1) as pool:
    assert list(pool.map(version, ["upper", "base", "base"])) == ["1", "2", "2"]
""")
    assert done.stderr.count("have base 2, from uv.lock, but the client has 1") == 1
    assert "have upper" not in done.stderr


def test_a_node_gets_the_clients_python_or_says_that_it_cannot(client):
    other = conda.installed("python", "3.15") / "bin"
    paths = (client.site, ROOT / "client", ROOT / "shared", *site.getsitepackages())
    client.env |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONDONTWRITEBYTECODE": "1"}
    needs = {"requirements.txt": "base\n", ".python-version": "3.11\n"}
    write_files(client.folder, needs)
    fetches = ["UV_FIND_LINKS", "UV_OFFLINE", "UV_PYTHON_DOWNLOADS=never"]
    source = f"""
def ask(*env):
    with Executor(env=[*{fetches}, *env]) as pool:
        return pool.submit(lambda: (sys.version_info[:2], version("base")))
said = error(ask("MAMBA_OFFLINE=true"))
assert "node far has no cpython@3.15 to match the client" in said, said
assert ask("PATH={other}:/usr/bin:/bin").result() == ((3, 15), "1")
os.remove("requirements.txt")
if {bool(shutil.which("micromamba"))}:
    assert ask().result() == ((3, 15), "1")
"""
    client.run(source, other / "python")
