import json

import pytest

from tests.slurm.invocations import INVOCATIONS, RECORDING, outcome

RECORDED = json.loads(RECORDING.read_text())["invocations"]


@pytest.mark.parametrize("name", INVOCATIONS)
def test_it_prints_and_exits_as_slurm_did(cluster, name):
    assert outcome(name, cluster.cwd, cluster.env) == RECORDED[name]
