"""Marks for tests of the shared cluster whose subject is the same on either transport."""

import pytest


def _only_on(name):
    cluster = pytest.param(name, marks=pytest.mark.xdist_group(name))
    return pytest.mark.parametrize("shared_cluster", [cluster], indirect=True, scope="package")


ON_EMBEDDED, ON_RABBITMQ = _only_on("embedded"), _only_on("rabbitmq")
