"""The names of container images, by the grammar of the OCI distribution specification."""

import re

from runrig_shared.errors import BadInput

LOCAL = "localhost/"  # No registry has such an image: it was built or loaded on the node.
SHARED = f"{LOCAL}shared/"  # The node's administrator lets any user run such an image.
LONGEST = 500

_LABEL = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_WORD = "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_REFERENCE = (
    rf"({_LABEL}(\.{_LABEL})*(:[0-9]+)?/)?{_WORD}(/{_WORD})*"
    r"(:[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})?(@sha256:[0-9a-f]{64})?"
)
# Podman and Apptainer would take these as files, or as other stores, on the node.
_NOT_IN_A_REGISTRY = (
    r"(containers-storage|dir|docker-archive|docker-daemon|oci|oci-archive|ostree|sif|tarball):.*"
    r"|[./~].*|.*\.(sif|tar)"
)


def parse(text: str) -> str:
    """Check a reference. Apptainer's users write docker:// before it, which is dropped."""
    name = text.removeprefix("docker://")
    if re.fullmatch(_NOT_IN_A_REGISTRY, name):
        raise BadInput(
            f"{text[:80]!r} names a file or a store on the node: push the image to a registry, "
            f"or load it on the nodes as {LOCAL}NAME"
        )
    if len(name) > LONGEST or not re.fullmatch(_REFERENCE, name):
        raise BadInput(
            f"{text[:80]!r} is not an image's name: write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], "
            "with NAME in lower case"
        )
    if name.startswith(LOCAL) and "@" in name:  # Podman would find any image with that digest.
        raise BadInput(f"an image under {LOCAL} is named by its tag, and not by a digest")
    return name


def in_full(name: str) -> str:
    """Add Docker Hub where a name has no registry, so that all runtimes pull the same image."""
    first, slash, _ = name.partition("/")
    if not slash:
        return f"docker.io/library/{name}"
    is_host = first == "localhost" or "." in first or ":" in first or first != first.lower()
    return name if is_host else f"docker.io/{name}"
