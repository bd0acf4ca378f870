"""One walk through the console's main pages in Debian's Firefox, which Playwright cannot drive."""

import json
import socket
import subprocess
from contextlib import contextmanager, suppress

from graphvigil.api import trials
from tests.support import team
from tests.support.outside import program
from tests.support.programs.broker import free_port
from tests.support.running import eventually
from tests.support.web import PATIENCE, token_of

PAINTED = """return [...document.querySelectorAll(`${arguments[0]} canvas`)].some((c) =>
    c.width && c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean))"""


class Browser:
    """WebDriver commands over Marionette, Firefox's own protocol: a length, a colon, and JSON."""

    def __init__(self, stream):
        self._stream = stream
        self._read()  # its greeting
        self("NewSession", timeouts={"implicit": PATIENCE})

    def __call__(self, command, **parameters):
        data = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(data), data))
        self._stream.flush()
        _, _, error, result = self._read()
        if error and error["error"] in ("stale element reference", "element click intercepted"):
            return False
        assert not error, error["message"]
        return result

    def run(self, script, *arguments):
        return self("ExecuteScript", script=script, args=arguments)["value"]

    def find(self, xpath):
        (element,) = self("FindElement", using="xpath", value=xpath)["value"].values()
        return element

    def _read(self):
        length = b""
        while (byte := self._stream.read(1)) != b":":
            assert byte, "Firefox has gone"
            length += byte
        return json.loads(self._stream.read(int(length)))


@contextmanager
def firefox(profile):
    """It looks up no names, and so reaches only this machine."""
    settings = {"marionette.port": (port := free_port()), "network.dns.disabled": True}
    settings["network.proxy.type"] = 0
    profile.mkdir()
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in settings.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program("firefox-esr"), "--headless", "--marionette", "--profile", profile]

    def connected():
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), 600)

    with subprocess.Popen(command) as process:
        try:
            with eventually(connected, 300) as connection, connection.makefile("rwb") as stream:
                yield Browser(stream)
        finally:
            process.terminate()


def test_an_on_call_shift(tmp_path, monkeypatch):
    def shows(text):
        eventually(lambda: text in browser.run("return document.body.innerText"), 600)
        assert browser.run("return document.documentElement.scrollWidth <= innerWidth")

    def click(text):
        path = f"//*[self::a or self::button][normalize-space()='{text}']"
        eventually(lambda: browser("ElementClick", id=browser.find(path)))

    def fill(name, text):
        assert browser("ElementSendKeys", id=browser.find(f"//*[@id='{name}']"), text=text)

    def painted(kind):
        eventually(lambda: browser.run(PAINTED, kind))

    monkeypatch.setattr(trials, "SECONDS", 600)
    with team.bank(tmp_path) as api, firefox(tmp_path / "profile") as browser:
        ring = team.launder(api, "acct")
        browser("Navigate", url=api.url)
        fill("token", token_of("triage"))
        click("Sign in")
        shows("Live")
        click(ring["summary"])
        shows("What each detector saw")
        painted(".network")
        fill("note", "mine")
        click("Acknowledge")
        shows("Tove: mine")
        click("Silence…")
        click("Silence")
        click("See the silences")
        shows("rings at acct-0")
        click("acct-0")
        shows("2 edges from")
        painted(".chart")
        click(ring["summary"])
        shows("8,650.25")
        painted(".network")
        click("rings")
        click("Try it")
        shows("Matches with the change")
        click("Watch list")
        shows(team.BUSY)
