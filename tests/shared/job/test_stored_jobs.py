"""Specs and grants that were stored with every default spelt out still mean the same.

Since a default is no longer stored, these tests also fail if one is changed.
"""

import contextlib
import json

import pytest
import sqlalchemy as sa

from runrig_agent.supervisor.grant_file import GrantFile
from runrig_orchestrator.store import OrchestratorStore
from runrig_shared.events.gateway import SubmitJob
from runrig_shared.job.assign_target import AssignTarget
from runrig_shared.job.grant import Grant
from runrig_shared.job.process.signals import Alarm
from runrig_shared.job.spec import JobSpec
from runrig_shared.messaging.codec import pack, unpack
from runrig_shared.service.database import migrations
from tests.support.events import ALICE
from tests.support.paths import DATA

OLD = json.loads((DATA / "format_1_jobs.json").read_text())
STREAMS = {"warn": Alarm("SIGUSR1", 30, "all"), "stdout": "out", "append": True}
SPECS = {
    "plain": {"command": ("true",)},
    "ranks": {"command": ("lu",), "nodes": 2, **STREAMS}
    | {"contract": "learned", "on_violation": "cancel", "migrate_gain": 0.5},
    "replicas": {"command": ("fold",), "untrusted": True, "assign": AssignTarget("team", "red")}
    | {"quorum": 3, "adaptive": False, "deadline": 60},
}
GRANTS = {
    "plain": {},
    "rank": {"nodes": 2, "first_rank_only": True, "contract": "learned", **STREAMS}
    | {"time": 60, "requeue": False},
    "validator": {"validates": 0},
    "worker": {"worker": True, "init_time": 5},
}


def decoded(spec):
    return SubmitJob.model_validate({"identity": ALICE, "job_key": "", "spec": spec}).spec


def test_every_stored_spec_is_migrated(tmp_path):
    names = list(SPECS) * 150  # They take several pages.
    rows = [{"job": n, "blob": pack({"spec": OLD["specs"][k]})} for n, k in enumerate(names)]
    with contextlib.closing(OrchestratorStore(tmp_path / "db")) as store:
        assert store.acquire()
        store.SCHEMA.drop_all(store.sql)
        migrations.upgrade(store.sql, store.migrations(), "0001")
        insert = "INSERT INTO definitions (job, dropped, definition) VALUES (:job, '', :blob)"
        store.sql.execute(sa.text(insert), rows)
        migrations.upgrade(store.sql, store.migrations())
        blobs = store.sql.scalars(sa.text("SELECT definition FROM definitions ORDER BY job")).all()
    assert [decoded(unpack(blob)["spec"]).to_fields() for blob in blobs] == [
        SPECS[name] for name in names
    ]


@pytest.mark.parametrize("name", GRANTS)
def test_a_grants_file_of_format_1_is_read(name, tmp_path):
    def grant_in(version, plain):
        record = {"format": version, "grant": plain, "runner": "", "devices": {}, "staged": False}
        (tmp_path / "grant").write_bytes(pack(record))
        return GrantFile.read(tmp_path).grant

    old = OLD["grants"][name]
    grant = grant_in(1, old)
    assert grant.spec.to_fields() == {"command": ("true",), **GRANTS[name]}
    for same in ("job", "rank", "idle", "at_most_once", "item_inputs", "app_files"):
        assert getattr(grant, same) == old[same]
    assert (grant.gpus, grant.room.memory) == (tuple(old["gpus"]), 1 << 30)
    plain = unpack(pack(grant.to_plain()))
    assert Grant.from_plain(plain) == grant_in(2, plain) == grant


def test_only_what_differs_from_the_defaults_is_encoded():
    event = SubmitJob(identity=ALICE, job_key="", spec=JobSpec.build(command=("a",), retries=0))
    assert event.model_dump()["spec"] == {"command": ("a",)}


@pytest.mark.parametrize("spec", [{"retreis": 1}, {"retries": "x"}, {"inputs": "../x"}])
def test_an_unknown_option_or_a_wrong_value_is_not_decoded(spec):
    with pytest.raises(ValueError, match=min(spec)):
        decoded(spec)
