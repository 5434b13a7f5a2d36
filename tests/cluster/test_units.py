"""What the units of systemd/ say. `make test-vm` runs them."""

from pathlib import Path

import pytest

UNITS = Path(__file__).parents[2] / "systemd"


def settings(unit):
    lines = (UNITS / unit).read_text().splitlines()
    return {line for line in lines if "=" in line and not line.startswith("#")}


@pytest.mark.parametrize("unit", ["runrig.service", "runrig-agent.service"])
def test_a_unit_leaves_room_for_many_nodes_and_large_tasks(unit):
    wanted = {"LimitNOFILE=65536:524288", "LimitMEMLOCK=infinity", "TasksMax=infinity"}
    assert wanted <= settings(unit)


@pytest.mark.parametrize("unit", ["runrig.service", "runrig-agent.service"])
def test_tasks_are_kept_in_a_unit_that_is_never_restarted(unit):
    named = "Environment=RUNRIG_CGROUP=/system.slice/runrig-tasks.service"
    assert {named, "Requires=runrig-tasks.service", "KillMode=process"} <= settings(unit)
    wanted = {"Delegate=yes", "RefuseManualStop=yes", "OOMPolicy=continue", "TasksMax=infinity"}
    assert wanted <= settings("runrig-tasks.service")
