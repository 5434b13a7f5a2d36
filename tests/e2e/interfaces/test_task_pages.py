"""A job's tasks come a page at a time, and the client asks for the next page ahead."""

import itertools
import os

import runrig
from runrig.api.connection import Api
from runrig_shared.answers.conversion import to_json


def test_other_requests_may_come_between_pages_and_a_listing_may_be_left(cluster):
    items = [f"item {number}" for number in range(1, 3500)] + [os.fsdecode(b"\xff")]
    with runrig.Client(home=cluster.home.path) as client:
        job = client.submit(["true"], items=items, hold=True)
        with Api(print, client._session.login) as api:
            listed = []
            for task in api.tasks(job.id):
                listed.append(task)
                assert task.index != 1500 or api.job(job.id).state == "held"
            assert [task.item for task in listed] == items
            rows = cluster.get(f"/jobs/{job.id}/tasks", first=3400)["tasks"]
            assert rows == [to_json(task) for task in listed[3399:]]

            left = api.tasks(job.id)
            next(itertools.islice(left, 1500, None))
            left.close()
            job.cancel()
            assert api.page_of_tasks(job.id, 2001).tasks[0].state == "cancelled"
