"""A pipeline's file is checked whole, with no cluster."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runrig.client import pipeline_file
from runrig.submit.options import OPTIONS
from runrig_shared import stages
from runrig_shared.errors import BadInput
from tests.support.folders import write_files

A = '[stages.a]\ncommand = ["true"]\n'
B = '[stages.b]\ncommand = ["true"]\n'


@pytest.fixture
def dry_run(cli):
    def check(text, *words):
        Path("work").mkdir(exist_ok=True)
        Path("work/p.toml").write_text(text)
        return cli("submit", "--file", "work/p.toml", "--dry-run", *words)

    return check


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{A}after = "b"\n{B}after-any = "a"', "cycle: a waits for b, which waits for a"),
        (f'{A}input_from = "a:in"', "cycle: a waits for a"),
        (f'{A}{B}after_each = ["aa"]', "line 5: stage b: after_each: there is no stage 'aa': did"),
        (f'{A}{B}input_from = "a:{{sample}}"', "stage b: {sample} is not filled in for"),
        (f'{A}memry = "1G"', "line 3: stage a: unknown key memry: did you mean memory?"),
        (f"[defaults]\ncpu = 1\n{A}", "line 2: [defaults]: unknown key cpu"),
        (f'{A}retries = "many"', "line 3: stage a: retries: 'many' is not a whole number"),
        (f'{A}cache = "false"', "stage a: cache: 'false' is not true or false"),
        (f"{A}output = true", "stage a: output cannot be true or false"),
        (f"{A}env = {{ DEBUG = true }}", "stage a: env cannot be true or false"),
        (f"{A}input = {{ a = 'b' }}", "stage a: input cannot be a table"),
        (f"{A}max-running = 1\nmax_running = 2", "max_running is given twice"),
        (f'{A}key = "k"', "stage a: key is for the whole pipeline"),
        (f"cpus = 2\n{A}", "line 1: cpus belongs under [defaults]"),
        ("[stage.a]", "unknown key stage: did you mean stages?"),
        ("[[stages]]", "give each stage a table of its own"),
        ("", "give each stage a table of its own"),
        ("[stages.12]", "'12' cannot be a stage's name"),
        (A + A, "is not valid TOML"),
        ("[stages.a]", "stage a: the command is empty"),
        ('[stages.a]\ncommand = "ls | wc"', "['sh', '-c', 'ls | wc']"),
        (f'{A}{B}input = "data"', "line 3: stage b: --input work/data does not exist"),
        (f'{A}array = "1-3"\nitems = ["x"]', "stage a: --array cannot go with items"),
        (f'{A}open = true\nitems = ["x"]', "stage a: an open stage gets its items from"),
        (f'{A}array = "1-3"\n{B}array = "1-2"\nafter_each = "a"', "it has 1-2, and a has 1-3"),
        (
            '[stages.a]\ncommand = ["true"]\nitems = [{ sample = "x" }]\n'
            '[stages.b]\ncommand = ["echo", "{sampel}"]\nafter_each = "a"',
            "stage b: there is no column {sampel}",
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_stage_and_the_cause(dry_run, text, cause):
    done = dry_run(text)
    assert done.exit_code == 2
    assert done.stderr.startswith("runrig: work/p.toml")
    assert cause in done.stderr


def test_paths_are_the_files_and_a_stage_has_its_parents_items(dry_run):
    Path("work/data").mkdir(parents=True)
    Path("work/rows.csv").write_text("sample\nx\ny\n")
    Path("work/data/x").touch()
    text = """
        [stages.second]
        after-each = "first"
        input = "data/{sample}"
        command = ["cat", "data/{sample}"]
        [stages.first]
        each-row = "rows.csv"
        command = ["echo", "{sample}", 1]
    """
    assert "stage second: task 2: --input work/data/y does not exist" in dry_run(text).stderr
    Path("work/data/y").touch()
    assert list(json.loads(dry_run(text, "--json").stdout).items()) == [
        ("first", [["echo", "x", "1"], ["echo", "y", "1"]]),
        ("second", [["cat", "data/x"], ["cat", "data/y"]]),
    ]
    assert dry_run(text).stdout == "# first\necho x 1\necho y 1\n# second\ncat data/x\ncat data/y\n"
    assert "has its own command" in dry_run(text, "--", "true").stderr


def test_the_project_that_is_shipped_is_the_files_folder(dry_run):
    Path("work/data").mkdir(parents=True)
    Path("work/.gitignore").write_text("data\n")
    for name in ("outside", "work/data/big", "work/train.py"):
        Path(name).touch()
    text = '[stages.a]\nship = true\ngrid = { n = [1, 2] }\ncommand = ["python", "train.py", "{n}"]'
    listed = ["# a", "# .gitignore", "# train.py"]
    assert dry_run(text).stdout.splitlines() == [*listed, "python train.py 1", "python train.py 2"]


@pytest.mark.parametrize("name", ["p.toml", "[a]* b?.toml"])
def test_the_file_itself_is_shipped_only_as_an_input(cli, name):
    write_files(Path("work"), {name: f"{A}ship = true", f"sub/{name}": "", "a bc.toml": ""})
    words = ("submit", "--file", f"work/{name}", "--dry-run")
    listed = {"# a", f"# sub/{name}", "# a bc.toml", "true"}
    assert set(cli(*words).stdout.splitlines()) == listed
    assert set(cli(*words, "--input", name).stdout.splitlines()) == listed | {f"# {name}"}


def test_a_script_that_only_an_earlier_stage_could_bring_gets_a_notice(dry_run):
    write_files(Path("work"), {"merge.py": ""})
    text = f'{A}output = "o"\n[stages.b]\ninput_from = "a"\ncommand = ["python", "merge.py"]\n'
    done = dry_run(text)
    assert (done.exit_code, "add --input merge.py" in done.stderr) == (0, True)
    assert not dry_run(f'{text}input = "merge.py"').stderr


def test_a_stage_is_laid_over_the_command_line_and_that_over_the_defaults():
    defaults = {"cpus": 1, "retries": 1, "priority": 1, "cache": True, "env": {"A": 1, "B": 1}}
    own = {"command": ["true"], "cpus": 3, "cache": False, "env": "B=3"}
    given = {"cpus": 2, "retries": 2, "env": ("C=2",), "name": "whole"}
    file = pipeline_file.read({"defaults": defaults, "stages": {"a": own}}, given)
    options = file.stages["a"].options
    expected = {"command": ("true",), "millicpus": 3000, "retries": 2, "priority": 1}
    assert options.for_request == expected
    assert options.local.env == ("A=1", "B=3", "C=2")
    assert file.whole == {"name": "whole"}


def test_every_option_is_a_key():
    for each in OPTIONS.values():
        if each.keyword not in ("key", "user"):
            stage = {"command": ["true"], each.flag.removeprefix("--"): None}
            assert pipeline_file.read({"stages": {"a": stage}}, {}).stages


NAMES = st.sampled_from("abcdef")


@settings(max_examples=60)
@given(st.dictionaries(NAMES, st.sets(NAMES, max_size=2), min_size=1))
def test_stages_follow_their_parents_or_a_true_cycle_is_named(drawn):
    parents = {name: sorted(of & drawn.keys()) for name, of in drawn.items()}
    try:
        order = stages.in_order(parents)
    except BadInput as error:
        cycle = [word for word in str(error).replace(",", "").split()[5:] if word in parents]
        assert cycle[0] == cycle[-1]
        assert all(parent in parents[child] for child, parent in pairwise(cycle))
    else:
        assert sorted(order) == sorted(parents)
        assert all(order.index(p) < order.index(name) for name in order for p in parents[name])
