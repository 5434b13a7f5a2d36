"""The API's description, its examples, and its guards."""

import base64
import dataclasses
import json

import openapi_spec_validator
import pytest

from runrig_gateway.http.header_limit import MAX_HEAD_BYTES
from runrig_gateway.http.rate_limit import STRANGERS
from runrig_shared.answers.job_details import JobDetails
from runrig_shared.answers.job_options import SHOWN
from runrig_shared.errors import BadInput
from runrig_shared.home import read_login
from tests.support.described import routes
from tests.support.net import web


def test_the_description_is_valid_and_has_every_route(cluster):
    document = cluster.get("/openapi.json")
    openapi_spec_validator.validate(document)
    operations = [each for path in document["paths"].values() for each in path.values()]
    assert sorted(each["operationId"] for each in operations) == sorted(r.name for r in routes())
    for each in operations:
        assert each["summary"] == each["description"].partition("\n\n")[0].rstrip(".")
        (answer,) = (each["responses"].get("201") or each["responses"]["200"])["content"].items()
        assert answer[0] != "application/json" or answer[1]["schema"], each["operationId"]
        assert set(each["responses"]) <= {"200", "201", "default"}
        assert json.dumps(each["responses"]["default"]).endswith('/Error"}}}}')


def test_answers_that_other_tests_get_only_by_the_command_line_are_as_described(cluster, tmp_path):
    """`Cluster.call` checks each."""
    call, node = cluster.call, min(cluster.nodes())
    body = {"command": ["sh", "-c", "echo >out; false"], "outputs": ["out"]}
    cluster.wait(job := call("POST", "/jobs", body)["id"])
    for part in ("statistics", "events", "outputs", "why", "tasks"):
        call("GET", f"/jobs/{job}/{part}")
    assert call("POST", f"/jobs/{job}/retry", {})["created"]
    opened = call("POST", "/jobs", {"command": ["true"], "open": True})["id"]
    call("POST", f"/jobs/{opened}/items", {"items": ["a"], "key": "k"})
    call("GET", f"/jobs/{opened}/results", timeout=30)
    call("POST", f"/jobs/{opened}/withdraw", {"tasks": "1"})
    call("POST", "/jobs/update", {"jobs": [opened], "priority": 1})
    call("PUT", "/uploads/abcdefgh", {"first": 1, "items": ["a"]})
    call("POST", "/files/missing", {"digests": ["0" * 64]})
    call("GET", f"/checkpoints/{job}/1")
    call("GET", f"/nodes/{node}", load=True)
    for path in ("load", "history", "apps", "credit", "invites", "me", "users", "shares", "usage"):
        call("GET", f"/{path}")
    for path in ("config", "events", "events/dead"):
        call("GET", f"/{path}")


def test_results_are_followed_in_one_answer_until_the_job_ends(cluster, new_user):
    opened = cluster.call("POST", "/jobs", {"command": ["echo", "{item}"], "open": True})["id"]
    path, found = f"/v1/jobs/{opened}/results?follow=true&timeout=60", []

    def follow(link, token):
        link.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        return link.getresponse()

    with web.connect(cluster) as link:
        assert (
            json.load(follow(link, new_user()[1]["RUNRIG_TOKEN"]))["error"]["code"] == "forbidden"
        )
        pages = map(json.loads, follow(link, read_login(cluster.home.owner_login).token))
        for item in "ab":
            cluster.call("POST", f"/jobs/{opened}/items", {"items": [item]})
            found += next(page for page in pages if page["indices"])["stdouts"]
        cluster.call("POST", f"/jobs/{opened}/items", {"close": True})
        *_, last = pages
    assert list(map(base64.b64decode, found)) == [b"a\n", b"b\n"]
    assert (last["job"]["state"], last["next"]) == ("succeeded", 2)


def test_results_are_followed_only_while_the_token_is_valid(cluster, new_user):
    name, env = new_user()
    token, body = env["RUNRIG_TOKEN"], {"command": ["true"], "open": True}
    opened = cluster.call("POST", "/jobs", body, token=token)["id"]
    with web.connect(cluster) as link:
        path = f"/v1/jobs/{opened}/results?follow=true&timeout=60"
        link.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        pages = map(json.loads, link.getresponse())
        cluster.call("POST", f"/users/{name}/rotate-token")
        cluster.call("POST", "/jobs/cancel", {"jobs": [opened]})
        assert "cancelled" not in {page["job"]["state"] for page in pages}


def test_lists_are_paged_without_gaps(cluster, new_user):
    for _ in range(3):
        new_user()
    for kind in ("users", "nodes"):
        found, after = [], ""
        while after is not None:
            page = cluster.get(f"/{kind}", limit=1, after=after)
            found, after = found + page[kind], page["next"]
        assert found == cluster.get(f"/{kind}")[kind]


def test_every_error_has_one_shape(cluster):
    for path, form, status, code in (
        ("/v1/nothing", None, 404, "not-found"),
        ("/v1/me", {}, 405, "invalid"),
        ("/v1/jobs", {"not": "json"}, 400, "invalid"),
        ("/v1/jobs?limit=0", None, 400, "invalid"),
        ("/v1/jobs/999999/events", None, 404, "not-found"),
    ):
        answer = web.ask(cluster, path, form)
        error = json.loads(answer.text)["error"]
        assert (answer.status, error["code"], list(error)) == (status, code, ["code", "message"])


def test_an_unknown_dependency_can_be_told_from_other_bad_input(cluster):
    for fields, cause in (({"after": [999999]}, "unknown-dependency"), ({"cpus": 0}, None)):
        with pytest.raises(BadInput) as refused:
            cluster.call("POST", "/jobs", {"command": ["true"], **fields})
        assert (refused.value.code, refused.value.cause) == ("invalid", cause)


def test_a_jobs_description_has_every_shown_option_and_its_type_checked_fields(cluster):
    described = cluster.get("/openapi.json")["components"]["schemas"]["Job"]["properties"]
    shown = cluster.job(cluster.submit("--", "true"))
    assert shown.keys() == described.keys() >= SHOWN.keys()
    assert shown.keys() >= {field.name for field in dataclasses.fields(JobDetails)}


def test_headers_without_end_are_refused(cluster):
    with web.connect(cluster) as link:
        link.connect()
        link.sock.sendall(b"GET / HTTP/1.1\r\nX: ".ljust(MAX_HEAD_BYTES + 1, b"x"))
        assert link.sock.recv(100).startswith(b"HTTP/1.1 431")


def test_a_flood_gets_429_and_shuts_out_nobody_else(cluster):
    with web.connect(cluster, source_address=("127.0.0.9", 0)) as link:

        def answer(**headers):
            link.request("GET", "/v1/me", headers=headers)
            response = link.getresponse()
            return response.status, response.headers["Retry-After"], json.loads(response.read())

        refusal = next(a for _ in range(20 * STRANGERS.burst) if (a := answer())[0] != 401)
        assert refusal[:2] == (429, "1")
        assert refusal[2]["error"]["code"] == "too-many-requests"
        token = cluster.call("POST", "/users", {"name": "beside-a-flood"})["token"]
        assert answer(Authorization=f"Bearer {token}")[0] == 200
