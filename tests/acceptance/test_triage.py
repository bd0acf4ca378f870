"""An analyst's daily work in the console. The tests share one service and one Chromium."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from graphvigil.files.labels import read_labels
from graphvigil.stream.settings.tables import TableSettings
from tests.support import triage
from tests.support.inputs.events import LOOPS, triangle
from tests.support.triage import LONG, RING, calls, of_node, opened
from tests.support.web import TOKEN, browsing, charted, drawn, fits, serving

pytestmark = pytest.mark.xdist_group("triage")
PHONE = {"width": 360, "height": 740}
CUT = """[...document.querySelectorAll('.scrolls')].some(
    (e) => e.scrollWidth > e.clientWidth + 1 || (tall && e.scrollHeight > e.clientHeight + 1))"""
BROKEN = """[...document.querySelectorAll('td .numeral, td time')].some(
    (e) => e.getClientRects().length > 1)"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with triage.paris(tmp_path_factory.mktemp("paris")) as served:
        yield served


@pytest.fixture
def page(browser):
    with browsing("http://127.0.0.1:", browser=browser) as opened_page:
        yield opened_page


def visit(page, api, incident):
    page.goto(f"{api.url}/#/incident?id={incident['incident']}")
    expect(page.locator("h1")).to_have_text(incident["summary"])
    return f"incidents/{incident['incident']}"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def fact(page, name):
    return page.locator(".facts div", has=page.get_by_text(name, exact=True)).locator("dd")


def is_cut(page, tall=False):
    return page.evaluate(f"(tall) => {CUT}", tall)


@pytest.mark.parametrize(
    ("start", "typed", "found"),
    [("", " 75103 ", "75103"), ("detectors", "RECONCIL", LONG), ("node?id=hub", "élys", "75108")],
    ids=["a pasted id", "a part of an id", "a part of a name"],
)
def test_a_node_is_found_from_any_page(page, api, start, typed, found):
    page.goto(f"{api.url}/#/{start}")
    page.get_by_label("Search for a node").press_sequentially(typed)
    expect(page.get_by_role("heading", name="1 node", exact=True)).to_be_visible()
    page.get_by_role("link", name=found, exact=True).click()
    expect(page.locator("h1")).to_have_text(found)


def test_a_node_lists_the_incidents_that_it_has_left(page, api):
    incident = opened(api, ("leaver", "stay-1"), ("stay-1", "stay-2"))
    api.post({"op": "remove_node", "id": "leaver", "time": triage.moment()})
    api.post(calls(("stay-2", "joiner")))
    assert "leaver" not in of_node(api, "joiner")["nodes"]
    page.goto(f"{api.url}/#/search?q=leav")
    page.get_by_role("link", name="leaver").click()
    expect(page.get_by_text("This node is no longer in the graph")).to_be_visible()
    page.locator(".incidents a").click()
    page.wait_for_url(f"**/*id={incident['incident']}")


def test_all_of_a_hubs_neighbours_come_by_page(page, api):
    page.goto(f"{api.url}/#/node?id=hub")
    seen = []
    for number in (1, 2, 3):
        expect(page.get_by_text(f"Page {number} of 3")).to_be_visible()
        seen += page.locator(".neighbours a").all_text_contents()
        button(page, "Next" if number < 3 else "Previous").click()
    assert seen == [f"leaf-{n:03}" for n in range(250)]
    expect(page.get_by_text("Page 2 of 3")).to_be_visible()


def test_what_is_firing_comes_first_with_a_count(page, api):
    pairs = [(f"brief-{n}", f"gone-{n}") for n in range(12)]
    opened(api, *pairs)
    api.post(calls(*pairs, op="remove_edge"))
    of_node(api, "brief-11", open=False)
    firing = api.get("incidents", open=True)["incidents"]
    page.goto(f"{api.url}/#/incidents")
    expect(page.get_by_role("heading", name=f"Firing: {len(firing)}")).to_be_visible()
    badges = page.locator(".incidents li > .badge").all_text_contents()
    assert badges[: len(firing) + 1].count("firing") == badges.count("firing") == len(firing)
    assert badges.count("resolved") >= 12


def test_signing_in_and_out_and_all_clear(page, tmp_path):
    with serving(tmp_path, detectors=LOOPS, token=TOKEN) as quiet:
        with page.expect_response("**/alerts/stream"):
            page.goto(quiet.url)
        with page.expect_response("**/alerts/stream"):  # it has taken in the first refusal
            expect(button(page, "Sign out")).to_be_hidden()
        expect(page.locator("#connection")).to_have_text("")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator(".banner")).to_contain_text("loops waiting")
        quiet.post(triangle("t")[:2])
        expect(page.get_by_text("All clear")).to_be_visible()
        page.route("**/episodes?*", lambda route: route.abort())
        expect(page.get_by_text("All clear")).to_be_hidden()
        page.unroute("**/episodes?*")
        quiet.post(triangle("t"))
        expect(page.get_by_role("heading", name="Firing: 1")).to_be_visible()
        expect(page.get_by_text("All clear")).to_have_count(0)
        button(page, "Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize("pause", [0, 400], ids=["quick", "slow"])
def test_a_double_click_acknowledges(page, api, pause):
    path = visit(page, api, opened(api, (f"twice-{pause}", f"clicked-{pause}")))
    button(page, "Acknowledge").hover()
    for count in (1, 1 if pause else 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        if pause:
            expect(button(page, "Undo")).to_be_visible()
    page.get_by_label("Note", exact=True).fill("after both")
    button(page, "Add note").dblclick()
    expect(page.locator(".timeline")).to_contain_text("after both")
    assert [note["action"] for note in api.get(path)["notes"]] == ["note", "acknowledged"]
    assert api.get(path)["acknowledged"]


def test_two_peoples_notes_outlast_an_undo(page, api, browser):
    incident = opened(api, ("noted", "by-two"))
    with browsing(api.url, browser=browser) as other:
        for own, name in (page, "Day shift"), (other, "Night shift"):
            visit(own, api, incident)
            own.get_by_label("Your name").fill(name)
            own.get_by_label("Note", exact=True).fill(f"Seen by the {name.lower()}")
        other.route("**/incidents/*", lambda route: route.abort())  # so it still offers the button
        button(page, "Acknowledge").click()
        expect(button(page, "Undo")).to_be_visible()
        button(other, "Acknowledge").click()
        expect(other.get_by_label("Note", exact=True)).to_have_value("")
    button(page, "Undo").click()
    expect(page.locator(".timeline li")).to_have_text(
        [
            re.compile("^undone.*Day shift$"),
            re.compile("^note.*Night shift: Seen by the night shift$"),
            re.compile("^acknowledged.*Day shift: Seen by the day shift$"),
            re.compile("^firing"),
        ]
    )


def test_a_note_from_elsewhere_leaves_the_picture_and_the_typing_alone(page, api):
    path = visit(page, api, opened(api, ("drawn", "once")))
    canvas = page.locator(".network canvas").first.element_handle()
    page.get_by_label("Note", exact=True).press_sequentially("half a")
    api("POST", f"{path}/notes", 201, json={"note": "from elsewhere"})
    expect(page.locator(".timeline")).to_contain_text("from elsewhere")
    page.keyboard.type(" thought")
    expect(page.get_by_label("Note", exact=True)).to_have_value("half a thought")
    assert canvas.evaluate("(c) => c.isConnected")


def test_a_cluster_shows_its_whole_course_in_the_configured_zone(page, api):
    visit(page, api, of_node(api, triage.HOT[0], detector="fever"))
    bars, canvas = charted(page), page.locator(".chart canvas")
    days = canvas.evaluate("(c) => Chart.getChart(c).data.labels")
    legend = canvas.evaluate("(c) => Chart.getChart(c).legend.legendItems.map((i) => i.text)")
    red = {d: n for d, n in zip(days, bars["Observed during the cluster"], strict=True) if n}
    assert list(red) == [str(triage.SURGE + timedelta(n)) for n in range(triage.DAYS)]
    assert days.index("2024-12-16") >= 28
    assert "Observed during the cluster" in legend
    expect(fact(page, "Began")).to_have_text("2024-12-16")
    expect(fact(page, "As of the period from")).to_have_text("2024-12-30")
    expect(fact(page, "Observed in all")).to_have_text(f"{sum(red.values()):,}")
    expect(page.get_by_text("over the 15 periods in red")).to_be_visible()
    expect(fact(page, "Observed at 2 nodes, 1 period")).to_have_text(str(red["2024-12-16"]))
    assert float(fact(page, "Overall ratio").text_content()) == pytest.approx(5, rel=0.2)
    for address in ("node?id=75103", "detector?name=fever"):
        page.goto(f"{api.url}/#/{address}")
        expect(page.locator("h1")).to_contain_text(address.partition("=")[2])
        assert canvas.first.evaluate("(c) => Chart.getChart(c).data.labels.at(-1)") == "2024-12-30"


@pytest.mark.parametrize(
    ("name", "condition", "last"),
    [
        ("fever", "silent", "2024-12-30 00:30:00 CET"),
        ("visits", "no counts", "2024-12-24 00:30:00 CET"),
        ("sightless", "blind", "2024-12-31"),
    ],
)
def test_a_detector_shows_its_true_state(page, api, name, condition, last):
    page.goto(api.url)
    expect(page.locator(".banner")).to_contain_text(f"{name} {condition}")
    page.locator(".banner").get_by_role("link", name=name).click()
    expect(page.locator("h1 .badge.failing")).to_have_text(condition)
    expect(fact(page, "Last event")).to_have_text(re.compile(rf"{last}.*, [\d,]+ days ago"))
    expect(fact(page, "Lag")).to_have_text("None")
    expect(fact(page, "Open incidents")).to_have_text("1")


def test_an_incident_that_merged_says_so(page, api):
    older, younger = opened(api, ("old-1", "old-2")), opened(api, ("young-1", "young-2"))
    api.post(calls(("old-2", "young-2")))
    of_node(api, "young-1", open=False)
    page.goto(f"{api.url}/#/incidents?node=young-1")
    page.locator(".incidents li", has=page.locator(".badge.merged")).click()
    expect(page.locator(".meta .badge").first).to_have_text("merged")
    expect(page.locator(".badge.resolved")).to_have_count(0)
    link = page.get_by_role("link", name="Go to that incident")
    assert link.bounding_box()["y"] < page.locator("h1").bounding_box()["y"]
    link.click()
    page.wait_for_url(f"**/*id={older['incident']}")
    expect(page.get_by_role("link", name=younger["incident"][:8])).to_be_visible()


def test_values_are_whole_and_a_long_id_leaves_room_for_them(page, api):
    page.goto(f"{api.url}/#/node?id={LONG}")
    expect(page.get_by_role("cell", name="10001234", exact=True)).to_be_visible()
    expect(page.get_by_role("cell", name=str(1 / 3), exact=True)).to_be_visible()
    page.locator(".incidents a").first.click()
    row = page.locator(".pairs tr", has_text=LONG).first
    expect(row.locator(".value").first).to_be_visible()
    assert not is_cut(page)
    page.set_viewport_size(PHONE)
    assert not is_cut(page)
    assert not page.evaluate(BROKEN)


def test_from_the_list_to_a_rules_transfers_on_a_phone(page, api):
    page.set_viewport_size(PHONE)
    page.goto(api.url)
    page.locator(".incidents .firing", has=page.get_by_text("ring", exact=True)).click()
    assert sum("arrow" in classes for classes in drawn(page).values()) == 3
    transfers = page.locator(".card", has=page.get_by_role("heading", name="Edges"))
    for source, amount in zip(RING, triage.AMOUNTS, strict=True):
        row = transfers.locator("tr", has=page.get_by_text(f"{amount:,.2f}", exact=True))
        expect(row.locator("td").first).to_have_text(source)
        expect(row).to_contain_text(re.compile("PAYS2024-12-31 10:.* CET"))
    assert fits(page)
    assert not is_cut(page)
    assert not page.evaluate(BROKEN)


def test_printing_cuts_no_table(page, api):
    page.goto(f"{api.url}/#/search?q=leaf")
    expect(page.locator("tbody tr")).to_have_count(100)
    assert is_cut(page, tall=True)
    page.emulate_media(media="print")
    assert not is_cut(page, tall=True)
    expect(page.locator("header")).to_be_hidden()


def test_verdicts_have_shares_and_export_as_labels(page, api):
    for number, verdict in enumerate(["Real", "False alarm", "False alarm", "Expected"]):
        visit(page, api, opened(api, (f"+judged-{number}", f"peer-{number}")))
        button(page, verdict).click()
        expect(button(page, verdict)).to_have_attribute("aria-pressed", "true")
    page.get_by_role("link", name="pairs").click()
    expect(page.locator(".weights dd")).to_have_text(["25%", "50%", "25%"])
    with page.expect_download() as saved:
        button(page, "Export labels").click()
    labels = read_labels(saved.value.path(), TableSettings())
    assert [label.node for label in labels] == ["+judged-0", "peer-0"]
    page.get_by_role("link", name="False alarm: 2").click()
    expect(page.locator(".incidents li")).to_have_count(2)
