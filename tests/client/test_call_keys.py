"""A call's key stays the same from run to run, and changes whenever the call's result could."""

import copy
import decimal
import importlib
import os
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig.executor.durable import fingerprint, imports
from runrig.executor.pickling.installed import Installed
from runrig.executor.pickling.local_modules import LocalModules
from runrig.executor.pickling.packing import Function
from tests.support.call_keys import Keys
from tests.support.paths import DATA

MODULES = LocalModules()
ATOMS = st.none() | st.booleans() | st.sampled_from([0, 1, 0.0, -0.0, 1.0, "", "ab", b"ab", 2**70])
HASHABLE = st.recursive(
    ATOMS, lambda inner: st.frozensets(inner, max_size=3) | st.tuples(inner, inner), max_leaves=4
)
VALUES = st.recursive(
    HASHABLE | st.sets(HASHABLE, max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(HASHABLE, inner, max_size=3)
        | st.builds(types.SimpleNamespace, field=inner)
    ),
    max_leaves=6,
)


def digest(*values):
    return fingerprint.of_values(MODULES, values).digest


def rebuilt(value, random):
    """An equal value that shares no string with it, and whose sets were filled in another order."""
    kind = type(value)
    if kind in (set, frozenset):
        return kind(random.sample([rebuilt(each, random) for each in value], len(value)))
    if kind in (list, tuple):
        return kind(rebuilt(each, random) for each in value)
    if kind is dict:
        return {rebuilt(key, random): rebuilt(each, random) for key, each in value.items()}
    if kind is types.SimpleNamespace:
        return kind(**rebuilt(vars(value), random))
    return "".join(list(value)) if kind is str else value


def spelled(value):
    """All that a function could tell about it."""
    kind = type(value)
    if kind is types.SimpleNamespace:
        return f"namespace({spelled(value.field)})"
    if kind in (set, frozenset, list, tuple, dict):
        parts = list(map(spelled, value.items() if kind is dict else value))
        return f"{kind.__name__}({sorted(parts) if kind in (set, frozenset) else parts})"
    return repr(value)


@given(st.lists(VALUES, max_size=8), st.randoms())
def test_values_have_one_digest_exactly_if_no_function_could_tell_them_apart(values, random):
    values = [rebuilt(each, random) for each in values * 2]
    pairs = {(spelled(each), digest(each)) for each in values}
    assert len(pairs) == len(dict(pairs)) == len({digest for _, digest in pairs})


def test_it_matters_which_mutable_objects_are_shared_and_no_others():
    row, text, day = [1], "ab" * 50, np.datetime64("2020-01-01")
    assert digest([row, row]) != digest([row, [1]])
    assert digest([(row,), (row,)]) != digest([(row,), ([1],)])
    assert digest([text, text, day, day]) == digest([text, "".join(text), day, copy.copy(day)])


def test_deep_and_much_shared_values_take_no_long():
    deep, wide = [], ()
    for _ in range(5000):
        deep = [deep]
    for _ in range(200):
        wide = wide, wide
    assert digest(deep, wide) != digest([deep], wide)


def test_arrays_and_tables_count_by_their_contents():
    grid = np.arange(12).reshape(3, 4)
    assert digest(grid[:, ::2]) == digest(grid[:, ::2].copy())
    others = [grid + 1, grid.reshape(4, 3), grid.view(float), np.asfortranarray(grid), grid[:0]]
    assert len({digest(each) for each in [grid, *others, np.ma.masked_equal(grid, 3)]}) == 7
    whole = pd.DataFrame({"a": [1.0, 2.0], "name": ["x", "y"], "b": [3.0, 4.0]})
    grown = pd.DataFrame({"b": [3.0, 4.0]})
    grown.insert(0, "name", pd.concat([pd.Series(["x"]), pd.Series(["y"], index=[1])]))
    grown.insert(0, "a", [1.0, 2.0])
    assert digest(whole) == digest(grown)
    (noted := whole.copy()).attrs["unit"] = "m"
    others = [whole[::-1], whole.assign(b=0.0), whole.astype({"name": "category"}), noted]
    others += [whole.rename(columns=str.upper), whole.set_axis([5, 6]), whole.rename_axis("row")]
    assert len({digest(each) for each in [whole, *others]}) == 8


@pytest.mark.long
def test_another_process_gives_the_same_keys_to_a_script_that_was_moved_and_edited(tmp_path):
    source = (DATA / "pools" / "keyed_calls.py").read_text()
    edited = f"# Notes.\n\n{source}\nprint(end='')\n".replace("import re\n", "import re, csv\n")
    processes = []
    for seed, text in enumerate((source, edited), 1):
        (script := tmp_path / f"study{seed}.py").write_text(text)
        env = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONPATH": os.pathsep.join(sys.path)}
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen([sys.executable, script], env=env, text=True, **pipes))
    (first, errors), (second, _) = (each.communicate() for each in processes)
    assert not errors
    assert first.splitlines() == second.splitlines()
    assert len(set(first.split())) == 20


STUDY = {
    "cell": """
import os, sys
import mine_model, mine_plots
import mine_settings
SCALE, TITLE = 2, "Yield"
mine_settings.DEPTH = 10
mine_plots.WIDTH = 10

def helper(x):
    return x + 1

class Base:
    def bias(self):
        return 0.25

class Model(Base):
    rate = 0.5

def make(offset):
    def simulate(x, steps=3, *, seed=7):
        from mine_package import late
        noise = [helper(x) * SCALE for _ in range(100)], os.environ.get("MINE_MODE"), sys.argv
        return noise, Model().bias(), mine_model.grow(x), late.value, offset
    return simulate

def prepare(size):
    global table
    table = [0] * size

def plot():
    return TITLE

call, initargs = (make(40), 1), (50,)
""",
    "mine_model.py": "import mine_settings\ndef grow(x):\n    return x * mine_settings.RATE\n",
    "mine_settings.py": "RATE = 1.1\nDEPTH = 1\n",
    "mine_plots.py": "WIDTH = 1\ndef draw():\n    return 'bars'\n",
    "mine_package/__init__.py": "",
    "mine_package/late.py": "from .deep import value\n",
    "mine_package/deep.py": "value = 61\n",
    "mine_package/unused.py": "value = 62\n",
}


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Gives the key of the study's call, as a new process would with one text replaced."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(Installed, "refresh", lambda self: False)  # Reading them takes 0.1 s.
    (tmp_path / "mine_package").mkdir()
    cells = iter(range(100))

    def key(old="", new="", **options):
        assert not old or "".join(STUDY.values()).count(old) == 1
        texts = {name: text.replace(old, new) for name, text in STUDY.items()}
        for name in texts.keys() - {"cell"}:
            (tmp_path / name).write_text(texts[name])
        importlib.invalidate_caches()
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        try:
            exec(compile(texts["cell"], f"<cell {next(cells)}>", "exec"), vars(main))
            return Keys(main.prepare, main.initargs, **options)(*main.call)
        finally:
            for name in [name for name in sys.modules if name.startswith("mine_")]:
                del sys.modules[name]

    return key


def test_each_edit_that_could_change_the_result_changes_the_key(study):
    edits = [
        ("range(100)", "range(101)"),
        ("* SCALE for", "+ SCALE for"),
        ("steps=3", "steps=4"),
        ("seed=7", "seed=8"),
        ("make(40)", "make(41)"),
        ("), 1),", "), 1.0),"),
        ("= 2,", "= 3,"),
        ("x + 1", "x + 2"),
        ("0.25", "0.75"),
        ("rate = 0.5", "rate = 0.6"),
        ("[0] * size", "[1] * size"),
        ("(50,)", "(51,)"),
        ("x * mine", "x / mine"),
        ("RATE = 1.1", "RATE = 1.2"),
        ("DEPTH = 10", "DEPTH = 11"),
        ("value = 61", "value = 63"),
    ]
    keys = {study(*edit): edit for edit in [(), *edits, ()]}
    assert list(keys.values()) == [(), *edits]


def test_other_edits_leave_it(study):
    edits = [
        ("def helper", "# A comment.\n\n\ndef helper"),
        ('"Yield"', '"Harvest"'),
        ("return TITLE", "return TITLE.upper()"),
        ("'bars'", "'lines'"),
        ("WIDTH = 10", "WIDTH = 11"),
        ("def grow", "# A comment.\ndef grow"),
        ("value = 62", "value = 64"),
    ]
    key = study()
    assert [edit for edit in edits if study(*edit) != key] == []


@pytest.mark.long
def test_the_pool_counts_as_far_as_it_decides_results(study, tmp_path, monkeypatch):
    (data := tmp_path / "data.txt").write_text("1")
    key = study()
    assert study(memory="2G", time="1h", retries=5, max_running=3, name="x", priority=1) == key
    monkeypatch.setenv("MINE_TERMINAL", "7")
    assert study() == key
    options = {"setup": "true", "env": {"A": "1"}, "image": "python", "gpus": 1, "python": "py"}
    keys = [key, *(study(**{name: each}) for name, each in options.items())]
    keys.append(study(inputs=["data.txt"]))
    data.write_text("2")
    keys.append(study(inputs=["data.txt"]))
    monkeypatch.setenv("MINE_MODE", "fast")
    keys.append(study())
    monkeypatch.setattr(sys, "argv", ["study.py", "--fast"])
    keys.append(study())
    monkeypatch.chdir("mine_package")
    keys.append(study())
    assert len(set(keys)) == len(keys)


def test_the_versions_and_settings_of_the_libraries_in_use_count(monkeypatch):
    def keys():
        made = Keys()
        return made(pd.to_numeric, "1"), made(decimal.Decimal, 1)

    table, number = keys()
    with np.errstate(all="ignore"):
        assert [a == b for a, b in zip(keys(), (table, number), strict=True)] == [False, True]
    with decimal.localcontext(prec=5):
        assert keys()[1] != number
    installed = Installed()
    before = imports.packages(installed, ["pandas.core.frame", "os"])
    assert before.keys() > {"pandas", "numpy"}
    assert "matplotlib" not in before
    installed.packages["numpy"] = installed.packages["numpy"]._replace(version="1.0")
    monkeypatch.setattr("runrig.executor.durable.surroundings.Installed", lambda: installed)
    assert [a == b for a, b in zip(keys(), (table, number), strict=True)] == [False, True]


def test_a_package_that_is_upgraded_under_an_executor_matches_no_other_run(monkeypatch):
    installed = Installed()
    monkeypatch.setattr("runrig.executor.durable.surroundings.Installed", lambda: installed)
    open_before = Keys()
    old = Keys()(pd.to_numeric, "1")
    installed.packages["pandas"] = installed.packages["pandas"]._replace(version="99")
    assert len({old, open_before(pd.to_numeric, "1"), Keys()(pd.to_numeric, "1")}) == 3


def test_equal_calls_are_numbered_and_a_key_is_of_what_was_sent(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec("def total(x): return DATA.sum()", vars(main))

    def two_calls(change):
        main.DATA, keys = np.zeros(20_000), Keys()
        mapped = Function(keys.packer, main.total)
        first = mapped.pack((1,)).key
        main.DATA += change  # Workers still get the pickle that was made before.
        return first, mapped.pack((1,)).key, keys(main.total, 1)

    assert len(set(unchanged := two_calls(0))) == 3
    assert two_calls(1) == unchanged
    assert Keys()(main.total, 1) not in unchanged
