"""Routes that let a large file go straight to and from the object store."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import Path
from pydantic import Field

from runrig_gateway.api.routes.files import Allowed, Bytes, Named, Stored
from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Body
from runrig_gateway.http.errors import disk_errors
from runrig_shared.errors import Refused
from runrig_shared.net.signed_urls import MOST_PARTS

ETag = Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]

router = new_router()


class Parts(Body):
    etags: list[ETag] = Field(min_length=1, max_length=MOST_PARTS)


@dataclass(frozen=True)
class SignedUrl:
    """`url` is null if the file must go through the gateway."""

    url: str | None


@dataclass(frozen=True)
class SignedPart:
    """`url` is null if the file is stored, or must go through the gateway."""

    stored: bool
    url: str | None = None
    etag: str | None = None


@router.get("/files/{digest}/url")
async def url_to_download(digest: Named, access: Allowed) -> SignedUrl:
    """Get a URL from which to download a file."""
    if not access.is_direct:
        return SignedUrl(None)
    with disk_errors():
        return SignedUrl(await asyncio.to_thread(access.gateway.files.url, digest, access.user))


@router.post("/files/{digest}/parts/{number}")
async def url_to_upload(
    digest: Named,
    number: Annotated[int, Path(ge=1, le=MOST_PARTS)],
    access: Allowed,
    size: Bytes,
    user: str | None = None,
) -> SignedPart:
    """Get a URL to which to upload a part of a file."""
    if not (access.is_direct and (uploads := access.gateway.direct_uploads)):
        return SignedPart(stored=False)
    with disk_errors():
        uploader = await access.uploader(user)
        async with access.uploading({digest: size}, uploader):
            part = await uploads.part(digest, size, number, uploader)
    return SignedPart(False, *part) if part else SignedPart(stored=True)


@router.post("/files/{digest}/parts")
async def finish_upload(
    digest: Named, body: Parts, access: Allowed, user: str | None = None
) -> Stored:
    """Make a file of the parts that were uploaded."""
    if not (access.is_direct and (uploads := access.gateway.direct_uploads)):
        raise Refused("conflict", "this file must be sent to the gateway")
    with disk_errors():
        uploader = await access.uploader(user)
        async with access.uploading({digest: 0}, uploader):  # Its parts have been counted.
            return Stored(await uploads.finish(digest, body.etags, uploader, access.reads_all))
