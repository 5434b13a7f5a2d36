"""What another user is told of a job. tests/comparing/test_canaries.py tries every way to ask."""

import dataclasses

from hypothesis import given
from hypothesis import strategies as st

from runrig_gateway.api import privacy
from runrig_gateway.api.schemas import views
from runrig_gateway.auth.accounts import User
from runrig_shared.answers.jobs import Counts
from runrig_shared.events.orchestrator import JobSummary
from runrig_shared.events.values import Needs, Reason
from runrig_shared.events.views import JobShown, TaskView
from runrig_shared.job.causes import Cause
from runrig_shared.job.spec import JobSpec
from runrig_shared.scheduling import explain

ALICE, BOB, ADMIN = (User(name, "", name == "root", name) for name in ("alice", "bob", "root"))

SUMMARY = JobSummary(
    id=1,
    name="",
    user="alice",
    state="held",
    sweep=False,
    reason="held by alice",
    public_reason="held by alice",
    held_for_failures=False,
    tasks=Counts(total=1, waiting=1, running=0, succeeded=0, failed=0, cancelled=0),
    submitted=0,
    started=None,
    ended=None,
    open=False,
)


def test_a_field_that_is_not_listed_is_empty_for_others_and_whole_for_its_owner(monkeypatch):
    new = {"text": "x", "list": ["x"], "table": {"x": "x"}, "number": 7}
    monkeypatch.setattr(views, "shown_options", lambda spec: new)
    shown = JobShown(ask="me.1", job=SUMMARY, spec=JobSpec())
    whole = vars(views.job_details(shown))
    assert whole.items() >= new.items()
    assert [vars(privacy.job_details(user, shown)) for user in (ALICE, ADMIN)] == [whole, whole]
    emptied = {"text": None, "list": [], "table": {}, "number": None}
    assert vars(privacy.job_details(BOB, shown)) == whole | emptied


@given(st.text())
def test_a_tasks_detail_is_made_from_its_fields_and_never_from_its_text(detail):
    for fields, shown in (
        ({"outcome": "exit", "exit_code": 3}, "it exited with status 3"),
        ({"outcome": "signal", "signal": "SIGSEGV"}, "it was killed by SIGSEGV"),
        ({"outcome": "timeout"}, "it passed its time limit"),
        ({"outcome": "lost", "cause": Cause.EVICTED}, "it was evicted"),
        ({"outcome": "start-failed", "exit_code": 127}, ""),
    ):
        task = TaskView(1, "failed", item=detail, detail=detail, slot="secret", **fields)
        public = privacy.task_columns(views.task_columns([task], ()))
        assert (public["detail"], public["item"], public["slot"]) == ([shown], [None], [None])


def test_others_see_only_the_words_that_were_made_public():
    held = dataclasses.replace(SUMMARY, reason="it failed: secret", public_reason="it failed")
    assert [privacy.summary(user, held).reason for user in (ALICE, BOB)] == [
        held.reason,
        "it failed",
    ]
    reason = Reason(code="new", text="It needs x.")
    assert "see the details (new)" in privacy.public_text(reason.public_text, reason.code)


def test_a_refusal_for_a_folder_keeps_its_path_private():
    reason = explain.refused("folder", 2, Needs(user="alice", folder="/secret"))
    assert "/secret" in reason.text
    assert reason.public_text == "There are 2 nodes without the folder."
