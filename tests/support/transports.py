"""Marks for tests of the shared cluster whose subject is the same on either transport."""

import pytest


def _only_on(*names):
    clusters = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]
    return pytest.mark.parametrize("shared_cluster", clusters, indirect=True, scope="package")


ON_EMBEDDED, ON_RABBITMQ = _only_on("embedded"), _only_on("rabbitmq")
ON_OBJECT_STORE_TOO = _only_on("embedded", "rabbitmq", "s3")
