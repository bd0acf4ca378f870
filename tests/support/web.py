"""Calls a service's API, and looks at pages in a real Chromium."""

import json
import re
import subprocess
from contextlib import contextmanager, nullcontext

import requests
from playwright.sync_api import expect, sync_playwright

from tests.support.outside import program
from tests.support.running import COMMAND, eventually, in_process

PATIENCE = 120_000
"""Milliseconds, for a loaded machine."""
TOKEN = "0123456789abcdef"
MARKUP = "<img src=x onerror=alert(1)>"


def token_of(role):
    return f"{role}-{TOKEN}"


TEAM = [
    {"name": name, "token": token_of(role), "role": role}
    for role, name in {"read": "Rui", "triage": "Tove", "ingest": "feed", "admin": "Ada"}.items()
]


class Api:
    def __init__(self, url, token=None):
        self.url, self.session = url, requests.Session()
        self.session.trust_env = False
        self.session.headers.update({"authorization": f"Bearer {token}"} if token else {})

    def __call__(self, method, path, status=200, **options):
        answer = self.session.request(method, f"{self.url}/api/v1/{path}", timeout=60, **options)
        assert answer.status_code == status, answer.text
        return answer if options.get("stream") else answer.content and answer.json()

    def get(self, path, status=200, **params):
        return self("GET", path, status, params=params)

    def post(self, events, status=200, **params):
        return self("POST", "events", status, data=json.dumps(events), params=params)


@contextmanager
def serving(folder, **settings):
    """A service in this process, and its API."""
    with in_process(folder, http="127.0.0.1:0", **settings) as (running, _):
        api = Api(running.url, settings.get("token"))
        api.service = running
        yield api


@contextmanager
def demo(folder):
    """Yields the address that it prints."""
    with (
        (log := folder / "demo.log").open("w") as file,
        subprocess.Popen([*COMMAND, "demo"], stdout=subprocess.DEVNULL, stderr=file) as process,
    ):
        try:
            yield eventually(lambda: re.search(r"console is at (\S+)\n", log.read_text()))[1]
        finally:
            process.terminate()
    assert process.returncode == 0
    assert "Traceback" not in log.read_text()


@contextmanager
def chromium():
    """A browser that can reach only this machine."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    quiet += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        yield browser
        browser.close()


@contextmanager
def browsing(*allowed, browser=None, **options):
    """A page that may throw no error, open no dialog, and fetch only what starts as `allowed`.
    It has a browser of its own, unless it is given one."""
    faults, allowed = [], (*allowed, "data:", "blob:")
    with nullcontext(browser) if browser else chromium() as own, own.new_page(**options) as page:
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(allowed) or faults.append(r.url))
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        yield page
    assert not faults


def drawn(page):
    """The classes of each node and edge in the page's first picture, by id or pair of ids."""
    page.locator(".network canvas").first.wait_for()
    elements = page.evaluate(
        """document.querySelector('.network')._cyreg.cy.elements().map((e) => [
            (e.isNode() ? e : e.connectedNodes()).map((n) => n.data('node').id), e.classes()])"""
    )
    return {ids[0] if len(ids) == 1 else tuple(sorted(ids)): set(kinds) for ids, kinds in elements}


def charted(page, nth=0):
    """A chart's data by its label."""
    script = """(nth) => {  // in one step, since a refresh may replace the canvas
        const canvas = document.querySelectorAll('.chart canvas')[nth];
        return canvas && Chart.getChart(canvas).data.datasets.map((d) => [d.label, d.data]);
    }"""
    return dict(eventually(lambda: page.evaluate(script, nth)))


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def opened(api, count, **filters):
    return eventually(
        lambda: len(found := api.get("incidents", **filters)["incidents"]) == count and found
    )
