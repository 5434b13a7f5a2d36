"""The system's Chromium, driven by Playwright."""

import base64
import contextlib
import hashlib
import shlex

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from playwright.sync_api import expect, sync_playwright

from tests.support.net.web import need
from tests.support.waiting import TIMEOUT

NAMES = ("chromium", "chromium-browser", "google-chrome")
# It can look up no host, so it reaches nothing but loopback.
ARGUMENTS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextlib.contextmanager
def chromium(program=None, arguments=ARGUMENTS):
    program = program or need(*NAMES)
    expect.set_options(timeout=1000 * TIMEOUT)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=arguments)
        with contextlib.closing(browser):
            yield browser


def chromium_on(machine, server, certificate, folder):
    """In a network namespace, from which it reaches one server and trusts that one's key."""
    program = folder / "chromium"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([*machine, need(*NAMES)])} "$@"\n')
    program.chmod(0o755)
    key = x509.load_pem_x509_certificate(certificate.read_bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    trust = f"--ignore-certificate-errors-spki-list={base64.b64encode(digest.digest()).decode()}"
    return chromium(program, [*(each.replace("127.0.0.1", server) for each in ARGUMENTS), trust])


@contextlib.contextmanager
def tab(browser, **options):
    """A page with no cookies yet. Its `errors` are what the console showed, and any dialog."""
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(1000 * TIMEOUT)
        page.errors = errors = []
        page.on("console", lambda m: m.type in ("error", "warning") and errors.append(m.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        yield page


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
