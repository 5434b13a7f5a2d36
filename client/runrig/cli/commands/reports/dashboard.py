"""The command `dashboard`."""

import os
import sys
from urllib.parse import urlencode

import click

from runrig.api import pipelines
from runrig.api.job_selector import Selector
from runrig.cli import options, selection
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.answers.users import DashboardLogin
from runrig_shared.net import gateway_proof

BROWSER_STARTS_WITHIN = 30.0


@click.command()
@click.argument("job", required=False)
@click.option("--no-open", is_flag=True, help="Only print the link.")
@options.as_json
@selection.whose
def dashboard(selector: Selector, job: str | None, no_open: bool, json_output: bool) -> None:
    """Open the dashboard in a browser, logged in.

    It prints a link that logs one browser in as you, within five minutes.

    \b
    Examples:
      runrig dashboard
      runrig dashboard last
      runrig dashboard --no-open     # over ssh: forward the gateway's port, and paste the link
    """
    api, then = selector.api, ""
    if job is not None:
        if (pipeline := selector.pipeline(job)) is None:
            page = f"/jobs/{api.summary(selector.one(job)).id}"
        else:
            page = f"/pipelines/{pipelines.show(api, pipeline).id}"
        then = "&" + urlencode({"next": page}, safe="/")
    made = api.post(DashboardLogin, "/dashboard-logins")
    url = api.login.url.rstrip("/") + made.path + then
    if json_output:
        printing.as_json({"url": url, "expires": made.expires})
        return
    click.echo(url)
    if api.connection.authority:
        notice("A browser will not know the cluster's own certificate authority, and will say so.")
    if no_open or not _opened(url):
        notice("Open that link within five minutes. It works once.")


def _opened(url: str) -> bool:
    """With no display, a browser would be one that takes over the terminal."""
    import webbrowser

    named = any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))
    if sys.platform != "linux":
        return webbrowser.open(url)
    return named and _open_privately(url)


def _open_privately(url: str) -> bool:
    """Every account can read a browser's arguments, and could use the link first.

    So the browser is sent to a port of this process, which redirects only this account to the link.
    """
    import http.server
    import threading
    import webbrowser

    redirected = threading.Event()

    class Redirect(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not gateway_proof.is_own_or_roots(self.connection):
                self.send_error(403, "Use the link that `runrig dashboard` printed")
                return
            self.send_response(303)
            self.send_header("Location", url)
            self.end_headers()
            redirected.set()

        def log_message(self, *_: object) -> None:
            """Print nothing about requests."""

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            started = webbrowser.open(f"http://127.0.0.1:{server.server_port}/")
            return started and redirected.wait(BROWSER_STARTS_WITHIN)
        finally:
            server.shutdown()
