"""A team's on-call in the console, on a desktop and on a phone.

The tests share one service and one Chromium.
"""

import csv
import re
from itertools import count
from threading import Event

import pytest
import yaml
from playwright.sync_api import expect

from graphvigil.api import trials
from graphvigil.stream.state.store import StateError
from graphvigil.stream.state.triage import notes
from graphvigil.stream.web import requests
from tests.support import team
from tests.support.running import eventually
from tests.support.triage import of_node
from tests.support.web import browsing, charted, drawn, fits, token_of

pytestmark = pytest.mark.xdist_group("on_call")
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
DEVICES = {"desktop": DESKTOP, "phone": PHONE}
GRAPH = "document.querySelector('.network')._cyreg.cy"
_numbers = count()


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with team.bank(tmp_path_factory.mktemp("bank")) as served:
        yield served


@pytest.fixture(params=DEVICES)
def device(request, browser):
    return {"browser": browser, **DEVICES[request.param]}


@pytest.fixture
def page(api, device):
    """Signed in as Tove, who may triage. It must end no wider than the screen."""
    with browsing(api.url, **device) as opened:
        opened.goto(api.url)
        sign_in(opened, "triage")
        expect(opened.locator("#identity")).to_have_text("Tove (triage)")
        yield opened
        assert fits(opened)


@pytest.fixture
def ring(api):
    """A new incident."""
    return team.launder(api, f"acct{next(_numbers)}")


def sign_in(page, role):
    page.get_by_label("Token").fill(token_of(role))
    button(page, "Sign in").click()


def go(page, address):
    page.evaluate("(address) => (location.hash = `#/${address}`)", address)


def visit(page, incident):
    go(page, f"incident?id={incident['incident']}")
    expect(page.locator("h1")).to_have_text(incident["summary"])


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def fact(page, name):
    return page.locator(".facts div", has=page.get_by_text(name, exact=True)).locator("dd")


def test_the_token_is_the_author_and_its_role_decides_what_is_offered(page, ring):
    visit(page, ring)
    expect(page.get_by_label("Your name")).to_be_hidden()
    page.get_by_label("Note", exact=True).fill("mine")
    button(page, "Acknowledge").click()
    expect(page.locator(".timeline")).to_contain_text("Tove: mine")
    page.get_by_role("link", name="Changes").click()
    newest = page.locator("tbody tr").first
    expect(newest).to_contain_text(f"ToveAcknowledgedincident {ring['incident'][:8]}")
    assert fits(page)
    newest.get_by_role("link", name="incident").click()
    expect(button(page, "Undo")).to_be_visible()

    button(page, "Sign out").click()
    sign_in(page, "ingest")
    expect(page.get_by_text("That token may not read")).to_be_visible()
    sign_in(page, "read")
    expect(page.get_by_text("✓ Acknowledged. Your token may only read")).to_be_visible()
    expect(page.locator("main button:not(.zoom *)")).to_have_count(0)


def test_one_attack_is_one_episode_with_one_acknowledgement(page, api, ring):
    first, _, last = ring["nodes"]
    go(page, f"?node={first}")
    row = page.locator(".incidents li")
    expect(row).to_have_count(1)
    expect(row).to_contain_text("2 incidents of 2 detectors")
    expect(row.locator(".severity")).to_have_text("critical")
    assert fits(page)
    row.click()
    expect(page.locator("h1")).to_have_text(ring["summary"])
    assert set(page.locator(".timeline a").all_text_contents()) == {"rings", "large"}
    assert all("sliced" in drawn(page)[node] for node in ring["nodes"])
    slices = page.evaluate(
        f"""{GRAPH}.nodes().map((n) =>
            [n.data('node').id, [1, 2].map((i) => n.numericStyle(`pie-${{i}}-background-size`))])"""
    )
    legend = page.locator("figcaption span").all_text_contents()[:2]
    assert dict(slices)[first] == [0.5, 0.5]
    assert dict(zip(legend, dict(slices)[last], strict=True)) == {"rings": 1, "large": 0}
    page.get_by_label("Note", exact=True).fill("both are mine")
    button(page, "Acknowledge").click()
    expect(page.locator(".incidents").get_by_text("✓ acknowledged")).to_have_count(2)
    expect(page.locator(".timeline").get_by_text("both are mine")).to_have_count(1)
    assert fits(page)
    page.locator(".incidents li").last.click()
    page.get_by_role("link", name="See the whole episode").click()
    expect(button(page, "Undo")).to_be_visible()


def test_severity_tags_and_runbooks_are_shown_filtered_and_exported(page, api, ring):
    visit(page, ring)
    expect(page.locator(".guidance")).to_contain_text("Money that comes back")
    expect(page.get_by_role("link", name="Runbook")).to_have_attribute("href", ring["runbook"])
    visit(page, of_node(api, ring["nodes"][0], detector="large"))
    expect(page.locator(".guidance")).to_have_text("Runbook: Call the <b>payer</b>.")
    page.get_by_role("link", name="fraud").click()
    expect(page.get_by_label("Tag")).to_have_value("fraud")

    go(page, f"incidents?node={ring['nodes'][0]}")
    expect(page.locator("h1")).to_have_text("Incidents")
    detectors = page.locator(".incidents strong")
    for severity, tag in ("critical", ""), ("", "fraud"), ("", "aml"):
        page.get_by_label("Severity").select_option(severity)
        page.get_by_label("Tag").select_option(tag)
        expect(detectors).to_have_count(2 if tag == "fraud" else 1)
    expect(detectors).to_have_text("rings")
    with page.expect_download() as saved:
        button(page, "Export CSV").click()
    rows = csv.DictReader(saved.value.path().read_text().splitlines())
    assert [row["incident"] for row in rows] == [ring["incident"]]


def test_a_silence_takes_two_clicks_and_is_listed_and_ended(page, api, ring):
    visit(page, ring)
    button(page, "Silence…").click()
    assert fits(page)
    button(page, "Silence").click()
    expect(page.get_by_text("Silenced until")).to_be_visible()
    (made,) = api.get("silences", active=True)["silences"]
    assert (made["detector"], made["author"], made["open_incidents"]) == ("rings", "Tove", 1)
    page.get_by_role("link", name="See the silences").click()
    row = page.locator("tbody tr", has_text=f"rings at {made['node']}")
    expect(row).to_contain_text("active")
    assert fits(page)
    button(row, "End now").click()
    expect(row).to_contain_text("ended by Tove")

    go(page, f"episode?id={ring['episode']}")
    button(page, "Silence…").click()
    button(page, "Silence").click()
    expect(page.locator(".incidents").get_by_text("silenced until")).to_have_count(2)
    for each in api.get("silences", active=True)["silences"]:
        api("DELETE", f"silences/{each['id']}")


def test_a_merge_keeps_the_acknowledgement_and_the_notes_in_sight(page, api):
    a, b, c, d = (f"merging{next(_numbers)}" for _ in range(4))
    incidents = []
    for owner, owned in (a, b), (c, d):
        api.post(team.payment(owner, owned, 0) | {"type": "OWNS"})
        incidents.append(of_node(api, owner))
    older, younger = incidents
    seen = {"note": "calling the bank", "author": "Ola"}
    api("PUT", f"incidents/{younger['incident']}/acknowledgement", json=seen)
    api.post(team.payment(b, c, 0) | {"type": "OWNS"})
    of_node(api, d, open=False)
    go(page, f"incident?id={older['incident']}")
    expect(page.locator(".timeline")).to_contain_text("the bank (on a merged incident)")
    expect(page.locator(".card", has=page.locator(".triage"))).to_contain_text(
        re.compile("✓.*Ola: calling the bank")
    )


def test_a_failed_save_stays_on_show_and_a_note_outlasts_leaving(page, api, ring, monkeypatch):
    def fail(*_):
        raise StateError("the disk is full")

    visit(page, ring)
    note, failure = page.get_by_label("Note", exact=True), page.locator("#unsaved")
    note.fill("half a thought")
    with monkeypatch.context() as patch:
        patch.setattr(notes, "acknowledge", fail)
        button(page, "Acknowledge").click()
        expect(failure).to_contain_text("Your acknowledgement was not saved. The disk is full.")
    api("POST", f"incidents/{ring['incident']}/notes", 201, json={"note": "from elsewhere"})
    page.get_by_role("link", name="Detectors").click()
    expect(page.get_by_role("link", name="rings")).to_be_visible()
    assert fits(page)
    failure.get_by_role("link").click()
    expect(page.locator(".timeline")).to_contain_text("from elsewhere")
    expect(note).to_have_value("half a thought")
    button(page, "Acknowledge").click()
    expect(page.locator(".timeline")).to_contain_text("Tove: half a thought")
    expect(failure).to_be_empty()
    note.fill("the rest")
    page.reload()
    expect(note).to_have_value("the rest")


def test_a_hung_service_is_not_live(page, api, monkeypatch):
    status, mended = page.locator("#connection"), Event()
    expect(status).to_have_text("Live")
    monkeypatch.setattr(requests, "PATIENCE", 0.5)
    monkeypatch.setattr(requests.Requests, "serve", lambda *_: mended.wait())
    try:
        expect(status).to_have_text("Stalled")
        expect(page.locator("#outage")).to_contain_text("is applying no events")
        assert fits(page)
    finally:
        monkeypatch.undo()
        mended.set()
    expect(status).to_have_text("Live")
    expect(page.locator("#outage")).to_be_hidden()


@pytest.mark.parametrize("device", ["desktop"], indirect=True)
def test_a_frozen_service_is_not_live(page, monkeypatch):
    mended = Event()
    expect(page.locator("#connection")).to_have_text("Live")
    monkeypatch.setattr(requests.Requests, "ask", lambda *_: mended.wait())
    try:
        expect(page.locator("#connection")).to_have_text("No answer")
    finally:
        mended.set()


def test_a_ring_is_a_rule_with_amounts_names_and_a_legend(page, ring):
    go(page, f"incidents?node={ring['nodes'][2]}")
    expect(page.locator(".incidents .meta").get_by_text("rule", exact=True)).to_have_count(1)
    visit(page, ring)
    expect(page.locator(".meta").first).to_contain_text("ringsrule")
    assert len(drawn(page)) == 6
    assert set(page.evaluate(f"{GRAPH}.elements().map((e) => e.style('label'))")) == {
        *("Acme Trading (a)", "J. Silva (b)", "Nordic Import (c)"),
        *("PAYS\n12,500.50", "PAYS\n8,800.00", "PAYS\n8,650.25"),
    }
    expect(page.locator("figcaption")).to_contain_text("with their total amount")
    expect(card(page, "Edges").locator("tbody tr").first).to_contain_text("12,500.5010234")


@pytest.mark.parametrize("device", ["phone"], indirect=True)
def test_a_finger_pans_a_network_and_a_map(page, ring):
    def drag(selector):
        page.locator(selector).scroll_into_view_if_needed()
        box, touch = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
            at = {"x": box["x"] + 4 + 10 * step, "y": box["y"] + 60 + 10 * step}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [at]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    visit(page, ring)
    drawn(page)
    drag(".network")
    eventually(lambda: min(page.evaluate(f"{GRAPH}.pan()").values()) > 40)
    page.evaluate(
        """async () => {
            const { areaMap } = await import('./console/map.js');
            const nodes = [0, 1].map((n) => ({ id: `${n}`, at: [n, n], degrees: false }));
            document.body.append(areaMap(nodes, null, [], { label: 'A map', legend: {} }));
        }"""
    )
    view = "(svg) => [svg.viewBox.baseVal.y, svg.viewBox.baseVal.height]"
    top, height = page.locator(".map svg[viewBox]").evaluate(view)
    drag(".map")
    eventually(lambda: page.locator(".map svg").evaluate(view)[0] < top - height / 5)


def test_a_node_shows_its_edges_over_time(page, api, ring):
    node = ring["nodes"][0]
    api.post([team.payment(node, "shop", 1000 + n) for n in range(70)])
    go(page, f"node?id={node}")
    past = card(page, "Edges over time")
    expect(past).to_contain_text("72 edges from")
    assert {name: sum(bars) for name, bars in charted(page).items()} == {"From it": 71, "To it": 1}
    expect(past.locator("tbody tr").first).to_contain_text("1,069.00")
    button(past, "Hour").click()
    expect(past).to_contain_text("61 edges from")
    button(past, "Earlier").click()
    expect(past).to_contain_text("12 edges from")
    expect(past.locator("tbody tr").last).to_contain_text("12,500.50")


def test_from_the_watch_list_to_why_a_node_has_not_alerted(page, api):
    page.get_by_role("link", name="Watch list").click()
    near = page.locator("tbody tr", has_text=team.BUSY)
    expect(near).to_contain_text(api.get("watchlist")["watchlist"][0]["recurrence"])
    assert fits(page)
    near.get_by_role("link", name=team.BUSY).click()
    why = card(page, "What each detector makes of it")
    answers = api.get("why", node=team.BUSY)["detectors"]
    expect(why.locator("dd")).to_contain_text([each["summary"] for each in answers])
    why.get_by_label("at another time").fill("2025-03-01T12:00")
    button(why, "Ask again").click()
    then = api.get("why", node=team.BUSY, time="2025-03-01")["detectors"][-1]
    assert then["summary"] != answers[-1]["summary"]
    expect(why).to_contain_text(then["summary"])
    why.get_by_text("By window").click()
    expect(why.locator("td.figure").first).to_have_text(f"{then['observed']:g}")


def test_a_changed_rule_is_tried_on_the_archive(page, ring, monkeypatch):
    monkeypatch.setattr(trials, "SECONDS", 600)
    go(page, "detector?name=large")
    template = page.locator("textarea")
    expect(template).to_have_value(team.LARGE)
    changed = f"{team.LARGE.replace('9000', '8700')} and payer.id = '{ring['nodes'][1]}'"
    template.fill(changed)
    button(page, "Try it").click()
    expect(fact(page, "Added")).to_have_text("1")
    expect(fact(page, "Dropped")).to_have_text(fact(page, "Matches as it is").text_content())
    expect(card(page, "Try a change")).to_contain_text("1 PAYS edge with amount 8,800")
    kept = yaml.safe_load(page.locator("pre").text_content())
    assert kept == {"template": changed, "within": "30d", "alert": "any-match"}
