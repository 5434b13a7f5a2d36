"""A shipped project on a node: what counts as a task's output, and when an environment is built."""

import asyncio
import os
import subprocess
import zipfile

import pytest

from runrig_agent.staging import stage_in, stage_out
from runrig_agent.staging.slot import changes, copies
from runrig_agent.staging.storage import stores
from runrig_agent.staging.storage.setups import Setups
from runrig_agent.system.threads import Halt
from runrig_shared.bus.memory import MemoryBus
from runrig_shared.files import manifest, trees
from runrig_shared.job.grant import Identity
from runrig_shared.job.options import CHANGED
from tests.support.folders import write_files
from tests.support.harness import Harness
from tests.support.staging import ADMIN, NOBODY, WAIT, staging_rig
from tests.support.waiting import eventually

GIVEN = {"a/x": "1", "b/x": "2", "c": "3"}


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    async with Harness(MemoryBus()) as harness, staging_rig(harness, tmp_path, monkeypatch) as made:
        yield made


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat a/x c; ln c d; rm d b/x; mv a z; mv z a", ""),
        ("echo 4 >> c; mkdir -p a/new/empty; ln -s c l", "a/new a/new/empty c l"),
        ("printf 3 > c", "c"),
        ("chmod +x c", "c"),
        ("cp -p c t; printf 4 > c; touch -r t c; rm t", "c"),
        ("mv a t; mv b a; mv t b", "a/x b/x"),
        ("rm -r a c; mkdir c; touch a c/y", "a c c/y"),
        ("mkdir a/__pycache__ v .git; touch a/__pycache__/x v/pyvenv.cfg .git/x .seen", ".seen"),
        ("rm c; mkfifo c", ""),
    ],
)
def test_what_a_task_creates_or_writes_is_found(tmp_path, script, expected, stamped):
    write_files(tmp_path, GIVEN)
    given = list(map(trees.Contents().entry, trees.walk(tmp_path, b"")))
    filled, stamps = changes.stamp_all(str(tmp_path), given, {})
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    wanted = changes.Changes(given, filled, stamps if stamped else {})
    found = stage_out.collect(trees.Root(tmp_path), wanted, Halt())
    assert not found.problem
    entries = manifest.decode(found.sources[-1].open().read()).entries if found.manifest else ()
    assert [each.path.decode() for each in entries] == expected.split()


async def test_each_task_has_its_own_copy_and_a_new_agent_finds_its_changes(rig):
    inputs = await rig.inputs({"a/x": b"1", "c": b"3"})
    job = {"inputs": inputs, "ship": True, "outputs": (CHANGED,)}
    for result in await rig.results(rig.run("echo 2 >> a/x; rm c", tasks=3, **job)):
        assert await rig.stored(result.outputs) == {"a/x": b"12\n"}
    running = rig.run(f"cat c a/x > new; touch $HERE/began; {WAIT}", **job)
    await rig.appears("began")
    await rig.start()
    (rig.folder / "go").touch()
    assert await rig.stored((await rig.result(running)).outputs) == {"new": b"31"}


async def test_slow_staging_is_reported_until_it_is_over(rig, monkeypatch):
    def notices():
        rows = (zip(e.outcomes, e.details, strict=True) for e in rig.reported(allocation))
        return list(dict.fromkeys(row for each in rows for row in each))

    monkeypatch.setattr(stage_in, "TELL_STAGING_AFTER", 0)
    rig.gateway_is_away = True
    allocation = rig.run("true", inputs=await rig.inputs({"a": b""}))
    assert await eventually(notices) == [("setting-up", "staging")]
    rig.gateway_is_away = False
    await rig.result(allocation)
    assert notices()[1:] == [("set-up", ""), ("ok", "")]


HARMS = (
    "echo more >> d/1; chmod 0 d/2 top; rm d/3; touch d/new; mkdir -p x/y",
    "cp -p d/4 t; printf x > d/4; touch -r t d/4",
    "mv d t; mv e d; mv t e",
    'chmod 700 d; ln e/1 "$HERE/link"; rm top; ln -s d top',
    'mv d "$HERE/away"; ln -s "$HERE/away" d',
    ":",
)
LISTING = "find . -printf '%p %M %u %n\\n' | sort; grep -r . | sort"


@pytest.mark.parametrize("identity", [ADMIN, pytest.param(NOBODY, marks=pytest.mark.root)])
async def test_a_copy_is_used_again_with_no_trace_of_its_last_task(rig, monkeypatch, identity):
    async def upload(files):
        write_files(project := rig.folder / os.urandom(4).hex(), files)
        digest = (contents := trees.Contents()).manifest(trees.walk(project, b""))
        await rig.upload(contents)
        return {"inputs": digest, "ship": True}

    files = {f"{folder}/{n}": f"{folder}{n}" for folder in "de" for n in range(30)} | {"top": "t"}
    job, written, fill = await upload(files), [], copies.Copies.fill
    monkeypatch.setattr(copies.Copies, "fill", lambda *a: written.append(len(a[2])) or fill(*a))
    script = f"({LISTING}) | md5sum; (eval $RUNRIG_ITEM) 2> /dev/null; true"
    assert len(set(await rig.said(script, items=HARMS, identity=identity, **job))) == 1

    del files["e/5"]
    edited = await upload(files | {"d/5": "edited"})
    assert await rig.said("cat d/5; ! test -e e/5", identity=identity, **edited) == ["edited"]
    await rig.said("true", identity=Identity("other", identity.account, identity.as_root), **edited)
    assert written[-2:] == [1 if copies.shows_writes(rig.folder) else 62, 62]
    spares = [os.readlink(each) for each in (rig.work / "slots.spare").iterdir()]
    await rig.stop()
    assert not any(map(os.path.lexists, spares))


def wheel(folder, version):
    """A package that installs with no index."""
    info = f"tiny-{version}.dist-info"
    with zipfile.ZipFile(path := folder / f"tiny-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr("tiny.py", f"VERSION = {version}")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{info}/RECORD", f"tiny.py,,\n{info}/METADATA,,\n{info}/RECORD,,")
    return {path.name: path.read_bytes(), "requirements.txt": f"--no-index\n./{path.name}".encode()}


def shipped(inputs, digest):
    return {"inputs": inputs, "environment": digest, "install_from": ("requirements.txt",)}


@pytest.mark.long
async def test_an_environment_is_built_once_and_outlasts_a_reboot(rig, tmp_path, monkeypatch):
    async def run(version, code, **more):
        inputs = await rig.inputs(wheel(tmp_path, version) | {"src/own.py": b"CODE = %d" % code})
        script = "cd /; python -c 'import own, tiny; print(tiny.VERSION, own.CODE)'"
        return await rig.results(rig.run(script, **shipped(inputs, str(version)), **more))

    def builds(results):
        return sum(b"+ tiny" in each.stderrs for each in results)

    first, second = await asyncio.gather(run(1, 10, tasks=2), run(1, 11))
    assert [each.stdouts for each in first + second] == [b"1 10\n", b"1 10\n", b"1 11\n"]
    assert builds(first + second) == 1
    await rig.stop()
    monkeypatch.setattr(stores, "Setups", lambda work, boot: Setups(work, "another boot"))
    await rig.start()
    (later,) = await run(1, 12, env={"SEED": "1"})
    assert (later.stdouts, later.stderrs) == (b"1 12\n", b"")
    (changed,) = await run(2, 12)
    assert (changed.stdouts, builds([changed])) == (b"2 12\n", 1)


@pytest.mark.long
async def test_a_setup_runs_in_an_environment_that_no_other_job_shares(rig, tmp_path):
    job = shipped(await rig.inputs(wheel(tmp_path, 1)), "1")
    setup = 'python -c "import tiny" && uv pip uninstall tiny'
    result = await rig.result(rig.run("! python -c 'import tiny' 2>/dev/null", setup=setup, **job))
    assert result.outcomes == "ok"
    assert result.stderrs.index(b"+ tiny") < result.stderrs.index(b"- tiny")
    await rig.said("python -c 'import tiny'", **job)


VERSION = "python -c 'import tiny; print(tiny.VERSION)'"


@pytest.mark.long
async def test_what_a_task_installs_does_not_reach_a_later_one(rig, tmp_path):
    job = shipped(await rig.inputs(wheel(tmp_path, 2) | wheel(tmp_path, 1)), "1")
    assert await rig.said(f"uv pip install --no-index tiny-2-*; {VERSION}", **job) == ["2"]
    assert await rig.said(VERSION, tasks=2, **job) == ["1", "1"]
    assert (await rig.result(rig.run("true", **job))).stderrs == b""


@pytest.mark.long
async def test_a_setup_is_reused_only_with_the_packages_that_it_installed(rig, tmp_path):
    wheels = wheel(tmp_path, 1) | wheel(tmp_path, 2) | {"requirements.txt": b""}
    setup = 'uv pip install --no-index -f . -r extra.txt && echo >> "$HERE/setups"'

    async def run(version):
        inputs = await rig.inputs(wheels | {"extra.txt": b"tiny==%d" % version})
        return await rig.said(VERSION, setup=setup, **shipped(inputs, "1"))

    assert await asyncio.gather(run(1), run(2), run(1)) == [["1"], ["2"], ["1"]]
    assert [await run(2), await run(1)] == [["2"], ["1"]]
    assert (rig.folder / "setups").read_text() == "\n\n"


@pytest.mark.long
async def test_a_failed_build_says_why_and_is_tried_once(rig):
    job = shipped(await rig.inputs({"requirements.txt": b"--no-index\nabsent"}), "1")
    results = await rig.results(rig.run("true", tasks=2, **job))
    assert [each.outcomes for each in results] == ["start-failed"] * 2
    assert all("could not be built" in each.details for each in results)
    assert all("absent was not found" in each.details for each in results)
    assert [bool(each.stderrs) for each in results] == [True, False]


@pytest.mark.long
@pytest.mark.root
@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="needs a Python for anybody")
async def test_a_build_has_the_tasks_account_and_no_password_of_the_nodes(rig, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://node:secret@127.0.0.1:1")
    job = shipped(await rig.inputs({"requirements.txt": b""}), "1")
    script = "stat -c %U $VIRTUAL_ENV/pyvenv.cfg; ! grep -s node:secret $VIRTUAL_ENV/../*"
    assert await rig.said(script, identity=NOBODY, **job) == ["nobody"]
