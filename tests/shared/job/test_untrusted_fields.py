"""What may reach an untrusted node. A change to these lists is a decision about security."""

import dataclasses

import pytest

from runrig_orchestrator.jobs import untrusted_rules
from runrig_shared.config import parse_config
from runrig_shared.job.grant import Grant
from runrig_shared.job.spec import SPEC_OPTIONS, JobSpec

SENT = {
    *("command", "env", "sweep", "columns", "time", "warn"),
    *("inputs", "outputs", "setup", "setup_time"),
}
SENT_OF_A_GRANT = {
    *("job", "identity", "room", "memory_limit", "gpus", "gpu_memory", "app_files", "max_output")
}


def test_a_grant_loses_all_that_is_not_on_the_allow_list():
    fields = {each.name: 7 for each in dataclasses.fields(Grant)}
    whole = Grant(**fields | {"spec": JobSpec.build(**dict.fromkeys(SPEC_OPTIONS, 7))})
    allowed = whole.for_untrusted_node()
    assert allowed.spec.to_fields().keys() == SENT
    assert {name for name, value in vars(allowed).items() if value == 7} == SENT_OF_A_GRANT


def test_a_job_that_needs_what_only_trusted_nodes_get_stays_on_them():
    everything = JobSpec.build(**dict.fromkeys(SPEC_OPTIONS, 7))
    withheld = everything.for_node(trusted=True).to_fields().keys() - SENT
    free_to_go = {name for name in withheld if not JobSpec.build(**{name: 7}).needs_trust()}
    # The node's owner decides the first two, and a node needs the last only for `input_from`.
    assert free_to_go == {"umask", "rlimits", "after_each"}


@pytest.mark.parametrize("stream", ["stdin", "stdout", "stderr"])
def test_an_apps_job_with_a_file_for_a_stream_stays_on_trusted_nodes(stream):
    config = parse_config("[apps.m]\nuntrusted = true", "runrig.toml")
    spec = JobSpec.build(app="m", job_class="normal")
    assert untrusted_rules.agree(config, spec).policy.untrusted
    spec = spec.replace(**{stream: "/home/ada/thesis"})
    assert not untrusted_rules.agree(config, spec).policy.untrusted
