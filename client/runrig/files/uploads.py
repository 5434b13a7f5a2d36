"""Uploads files, showing the progress and waiting out a short outage."""

import contextlib
from collections.abc import Iterator

from runrig.api.connection import Api
from runrig.files.meter import PATIENCE, Meters
from runrig_shared.files.trees import Contents
from runrig_shared.net.http import Unreachable
from runrig_shared.net.transfer import Transfer


@contextlib.contextmanager
def uploading(api: Api, size: int, meters: Meters) -> Iterator[Contents]:
    """Upload what is read into these contents. `size` is how much that will be."""
    with meters("Reading") as bar:
        bar.expect(size)
        yield (contents := Contents(bar.advance))
    api.connection.close()  # It may have been idle for too long.
    sources = list(contents.sources.values())
    with meters("Uploading") as bar:
        transfer = Transfer(api.connection, patience=PATIENCE, progress=bar.advance)
        try:
            missing = transfer.missing(source.digest for source in sources)
            bar.expect(sum(s.size - missing[s.digest] for s in sources if s.digest in missing))
            transfer.upload(sources, missing)
        except Unreachable as error:
            advice = (
                "Nothing has been accepted. The same command goes on from where this one stopped"
            )
            raise Unreachable(f"{error}. {advice}") from None
