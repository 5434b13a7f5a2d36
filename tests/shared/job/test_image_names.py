import pytest

from runrig_shared.errors import BadInput
from runrig_shared.job.process import image_names

DIGEST = "sha256:" + 64 * "a"


@pytest.mark.parametrize(
    ("given", "in_full"),
    [
        ("python:3.12-slim", "docker.io/library/python:3.12-slim"),
        ("docker:27", "docker.io/library/docker:27"),
        ("docker://rocker/r-ver", "docker.io/rocker/r-ver"),
        (f"quay.io/bio/sam_tools:1.2--h0@{DIGEST}", f"quay.io/bio/sam_tools:1.2--h0@{DIGEST}"),
        ("head:5000/lab/model", "head:5000/lab/model"),
        ("localhost/mine", "localhost/mine"),
        (64 * "a", f"docker.io/library/{64 * 'a'}"),  # It must not find an image by its id.
    ],
)
def test_a_name_means_the_same_to_every_runtime(given, in_full):
    assert image_names.in_full(image_names.parse(given)) == in_full


@pytest.mark.parametrize(
    "given",
    ["docker-archive:x", "oci:layout", "dir:/root", "docker-daemon:a:b", "/x", "../x", "lab.sif"],
)
def test_a_file_or_another_store_is_refused(given):
    with pytest.raises(BadInput, match="names a file or a store"):
        image_names.parse(given)


@pytest.mark.parametrize(
    "given",
    [
        *("", "--privileged", "-v/:/host", "a b", "a\n", "Upper", "a:", "a//b", "library://a"),
        *("localhost/shared/../own", "a" * 501, "a" * 400 + "!"),
    ],
)
def test_anything_else_is_refused(given):
    with pytest.raises(BadInput, match="is not an image's name"):
        image_names.parse(given)


def test_a_shared_name_cannot_stand_for_another_image():
    with pytest.raises(BadInput, match="not by a digest"):
        image_names.parse(f"localhost/shared/any@{DIGEST}")
