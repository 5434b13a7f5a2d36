"""The manual's examples work.

The README, the tutorial and each how-to guide run from top to bottom in one shell, against a
cluster of their own. Comments in a shell block say what to expect:

    # > TEXT               The block prints exactly these lines. `...` stands for any text.
    COMMAND  # exits with N    Any other command must succeed.

On every page, `runrig` commands are parsed by the real command line, whether they run or not, and
TOML is loaded by the real parser.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from runrig.cli.group import runrig
from runrig.client import pipeline_file
from runrig_cluster.simulation import scenario
from runrig_shared.config import parse_config
from tests.docs.pages import GUIDES, PAGES, blocks, name
from tests.support.net import web
from tests.support.paths import ROOT

EXITS = re.compile(r"^(.*?) +# exits with (\d+)$", re.MULTILINE)
PRINTS = re.compile(r"^# > (.*\n)", re.MULTILINE)


def steps(page):
    """Select the blocks that a reader would save or run."""
    return [
        block
        for block in blocks(page)
        if block.mark in ("file", "append")
        or (block.language in ("sh", "python") and not block.mark)
    ]


def as_shell(block):
    text = shlex.quote(block.text)
    if block.mark:
        return f"printf %s {text} {'>>' if block.mark == 'append' else '>'} {block.value}\n"
    if block.language == "python":
        return f"printf %s {text} > example.py; python3 example.py\n"
    return EXITS.sub(r"status=0; \1 || status=$?; test $status = \2", block.text)


def run_page(page, cluster):
    folder, page_steps = cluster.folder, steps(page)
    for program in ("curl", "jq"):
        web.need(program)
    work = folder / "work"
    shutil.copytree(ROOT / "examples", work / "examples")
    if not any(re.search(r"^runrig up\b", step.text, re.MULTILINE) for step in page_steps[:1]):
        cluster.run("up", "--cpus", 4, "--memory", "4G")

    script = "".join(f"{{\n{as_shell(s)}}} > {folder}/{n}.out\n" for n, s in enumerate(page_steps))
    (folder / "page.sh").write_text(script)
    path = os.pathsep.join([str(Path(sys.executable).parent), cluster.env["PATH"]])
    done = subprocess.run(
        ["bash", "-euxo", "pipefail", folder / "page.sh"],
        cwd=work,
        env=cluster.env | {"PATH": path, "HOME": str(work), "no_proxy": "127.0.0.1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    for number, step in enumerate(page_steps):
        expected, printed = (
            "".join(PRINTS.findall(step.text)),
            (folder / f"{number}.out").read_text(),
        )
        matches = doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS)
        assert matches or not expected, f"{step.text}\nprinted:\n{printed}"


@pytest.mark.long
@pytest.mark.parametrize("page", [page for page in GUIDES if steps(page)], ids=name)
def test_a_guide_runs_and_prints_what_it_says(page, own_cluster):
    run_page(page, own_cluster)


@pytest.mark.long
@pytest.mark.parametrize("text", ["false\ntrue", "true  # exits with 1", "echo a\n# > b"])
def test_a_wrong_example_is_caught(text, own_cluster, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```sh\n{text}\n```\n")
    with pytest.raises(AssertionError):
        run_page(page, own_cluster)


def runrig_commands(script):
    """Yield the arguments of each `runrig` command in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        if "runrig " not in line:
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = None
        for word in [*lexer, ";"]:
            if "$(runrig " in word:
                yield from runrig_commands(word)
            if word and set(word) <= set(lexer.punctuation_chars):
                if words:
                    yield words
                words = None
            elif words is not None:
                words.append(word)
            elif word == "runrig":
                words = []


def parse(words):
    command, context = runrig, click.Context(runrig, info_name="runrig")
    while isinstance(command, click.Group):
        info_name, command, words = command.resolve_command(context, words)
    command.make_context(info_name, words, parent=context).close()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_python_and_toml_parse(page, monkeypatch):
    # The examples name the reader's files, which are not here.
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)
    files = {}
    for block in blocks(page):
        if block.language == "sh":
            for words in runrig_commands(block.text):
                parse(words)
        elif block.language == "python":
            compile(block.text, name(page), "exec")
        elif block.language == "toml" and "[stages." in block.text:
            pipeline_file.read(tomllib.loads(block.text), {})
        elif block.language == "toml":
            text = block.text + (files[block.value] if block.mark == "append" else "")
            files[block.value] = text
            (scenario.parse if "[[nodes]]" in text else parse_config)(text, name(page))


def test_commands_are_found_anywhere_in_a_line_and_a_wrong_one_is_caught():
    script = 'A=1 runrig agent --join "$(runrig node invite)" && ls | runrig run --no-such -- x # y'
    found = list(runrig_commands(script))
    assert [words[0] for words in found] == ["node", "agent", "run"]
    with pytest.raises(click.NoSuchOption):
        parse(found[-1])
