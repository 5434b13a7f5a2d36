"""Dividing a cgroup, and weights. Groups of v2 are plain files here; tests/vm has real ones."""

import os
import secrets
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_agent.system import cgroups, delegation
from runrig_agent.system.cgroups import V2, Place
from runrig_agent.system.delegation import Unusable


def v2_group(folder, controllers="cpu memory", pids=(1,)):
    folder.mkdir(exist_ok=True)
    (folder / "cgroup.controllers").write_text(controllers)
    (folder / "cgroup.procs").write_text("".join(f"{pid}\n" for pid in pids))
    return folder


def divide(mount, path=None, millicpus=1000, **more):
    place = Place(V2, str(mount), str(path or mount), **more)
    return delegation.make_parent("runrig-n", place, place, millicpus)


def test_a_v2_group_is_used_only_if_it_can_limit_memory(tmp_path):
    with pytest.raises(Unusable, match="not given the memory controller"):
        divide(v2_group(tmp_path, "cpu"))
    assert not (tmp_path / "cgroup.subtree_control").exists()


@pytest.mark.parametrize(
    ("controllers", "weighs"), [("cpu memory", True), ("cpuset memory", False)]
)
def test_memory_is_limited_with_or_without_the_cpu_controller(tmp_path, controllers, weighs):
    parent = divide(v2_group(tmp_path, controllers))
    assert (parent.path, bool(parent.cpu_prefix)) == (f"{tmp_path}/runrig-n", weighs)


@pytest.mark.parametrize("leaf", ["", "runrig-services"])
@pytest.mark.parametrize("mark", [None, b"0", b"1"])
def test_a_units_group_is_divided_only_if_systemd_has_delegated_it(tmp_path, mark, leaf):
    (v2_group(unit := tmp_path / "runrig.service") / leaf).mkdir(exist_ok=True)
    if mark:
        try:
            os.setxattr(unit, "user.delegate", mark)
        except OSError:
            pytest.skip("this file system has no extended attributes")
    if mark == b"1":
        assert divide(tmp_path, unit / leaf).path == f"{unit}/runrig-n"
    else:
        with pytest.raises(Unusable, match=r"not delegated: .* Delegate=yes"):
            divide(tmp_path, unit / leaf)
    assert (unit / "runrig-services" / "cgroup.procs").exists() == (mark == b"1")


def test_other_programs_are_moved_only_out_of_a_group_that_was_named_for_tasks(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        unit = v2_group(tmp_path, pids=[stranger.pid])
        with pytest.raises(Unusable, match=rf"shares the cgroup .* cat \(pid {stranger.pid}\)"):
            divide(unit)
        assert not (unit / "runrig-services").exists()
        divide(unit, is_named=True)
        assert cgroups.members(f"{unit}/runrig-services") == [stranger.pid]


@given(st.sampled_from([1, 2, 64, 100, 384, 1024]), st.integers(1, 1024))
def test_weights_are_in_proportion_on_a_node_of_any_size(tmp_path_factory, node, asked):
    parent = divide(v2_group(tmp_path_factory.mktemp("group")), millicpus=node * 1000)
    cpus = min(asked, node)
    assert parent.weight(cpus * 1000) / parent.weight(1000) == pytest.approx(cpus, rel=0.03)
    assert 1 <= parent.weight(1) <= parent.weight(node * 1000) <= 10_000


@pytest.mark.parametrize("is_there", [True, False])
@pytest.mark.root
def test_tasks_go_in_the_group_that_the_unit_names(tmp_path, monkeypatch, caplog, is_there):
    own = Place(V2, str(tmp_path), f"{tmp_path}/agent.service")
    monkeypatch.setattr(delegation, "own_place", lambda controller: own)
    monkeypatch.setenv("RUNRIG_CGROUP", "/tasks.service")
    if is_there:
        v2_group(tmp_path / "tasks.service")
    paths = {place.path for place in delegation.places()}
    assert paths == {f"{tmp_path}/tasks.service" if is_there else own.path}
    assert ("there is no such cgroup" in caplog.text) != is_there


@pytest.mark.root
def test_a_read_only_cgroup_file_system_is_named_as_the_cause():
    """The mount is made read-only in a namespace of the test's own, as a container's is."""
    place = cgroups.own_place("memory")
    if not place or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("this machine has no memory cgroup, or allows no mount namespace")
    code = "from runrig_agent.system import delegation as d\n"
    code += f"d.make_parent('runrig-{secrets.token_hex(4)}', *d.places(), 1000)"
    script = 'mount -o remount,bind,ro "$0" && exec "$1" -c "$2"'
    command = ["unshare", "--mount", "sh", "-c", script, place.mount, sys.executable, code]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"Unusable: {place.mount} is read-only, as in most containers" in errors
