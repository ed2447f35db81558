"""Headless Chromium, for the tests and the benchmark of the report."""

import shutil
from contextlib import contextmanager

_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
CHROMIUM = shutil.which("chromium")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)
        yield browser
        browser.close()


def open_report(page, path):
    """Open a report and wait for its charts. Returns a list that gathers console messages and requests."""
    trouble = []
    address = path.resolve().as_uri()
    page.on("console", lambda message: trouble.append(f"{message.type}: {message.text}"))
    page.on("pageerror", lambda error: trouble.append(f"error: {error.stack}"))
    page.on(
        "request", lambda request: request.url.startswith((address, "data:")) or trouble.append(request.url)
    )
    page.set_default_timeout(90_000)
    page.goto(address)
    settle(page)
    return trouble


def settle(page):
    """Wait until no chart is left to draw."""
    page.wait_for_selector("body[data-state=ready], body[data-state=failed]")
