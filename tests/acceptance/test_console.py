"""The console, in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.hook import Hook
from tests.support.inputs.cases import OUTBREAK
from tests.support.inputs.events import LOOPS, triangle
from tests.support.web import MARKUP, TOKEN, Api, browsing, charted, demo, drawn, fits, serving

pytestmark = pytest.mark.xdist_group("console")
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with demo(tmp_path_factory.mktemp("demo")) as url:
        yield Api(url)


def first_of(page, api, word):
    """From the list, by its filter and the keyboard."""
    page.goto(f"{api.url}/#/incidents?open=")
    kind = "cluster" if word == "cluster" else "subgraph"
    with page.expect_response(re.compile(f"incidents.*kind={kind}")):
        page.get_by_label("Kind").select_option(kind)
    rows = page.locator(".incidents li")
    other = page.get_by_text("outlier" if word == "cluster" else "cluster", exact=True)
    expect(rows.filter(has=other)).to_have_count(0)
    rows.filter(has=page.get_by_text(word, exact=True)).locator("a").last.press("Enter")
    page.wait_for_url(re.compile("incident.id="))
    return api.get(f"incidents/{page.url.rpartition('=')[2]}")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["laptop", "phone"])
def test_from_the_list_to_both_kinds_of_incident(api, device):
    with browsing(api.url, **device) as page:
        incident = first_of(page, api, "outlier")
        evidence, picture = incident["evidence"], drawn(page)
        expect(page.locator("h1")).to_have_text(incident["summary"])
        for kind in ("unexpected", "missing"):
            marked = {key for key, classes in picture.items() if kind in classes}
            assert marked == set(map(tuple, evidence[f"{kind}_edges"])) != set()
        assert "blamed" in picture[evidence["blamed"]]
        chief = max(evidence["weights"], key=evidence["weights"].get)
        expect(page.locator(".weights dt").first).to_have_text(chief)
        assert fits(page)

        page.get_by_role("link", name="odd-triangles").click()
        assert sum(bar["y"] or 0 for bar in charted(page)[""]) > 500
        assert any(label.startswith("Threshold") for label in charted(page))
        assert fits(page)

        incident = first_of(page, api, "cluster")
        expect(page.get_by_text("The cluster on the map")).to_be_visible()
        assert (
            sorted(key for key, kinds in drawn(page).items() if "inside" in kinds)
            == incident["nodes"]
        )
        assert len(charted(page)["Observed"]) > len(incident["picture"]["series"]["observed"])
        expect(page.get_by_text("The headline counts only the window")).to_be_visible()
        if incident["status"] == "resolved" and not incident["merged_into"]:
            expect(page.get_by_text("counts a node that joined late only")).to_be_visible()
        assert fits(page)

        page.get_by_role("link", name="login-burst").click()
        page.get_by_role("button", name="2 periods").press("Space")
        expect(page.get_by_role("button", name="2 periods", pressed=True)).to_be_focused()
        assert charted(page)["Threshold"][-1] > 0
        assert fits(page)


def test_a_new_alert_arrives_and_a_name_stays_text(api):
    def node(name, value):
        return {
            "op": "node",
            "id": name,
            "label": MARKUP,
            "attrs": {"load": value, "traffic": value},
        }

    pairs = [(MARKUP, "p"), (MARKUP, "q"), ("p", "q"), ("p", "r"), ("q", "s"), ("p", "t")]
    events = [node(MARKUP, 1), *(node(name, i / 100) for i, name in enumerate("pqrst"))]
    with browsing(api.url) as page:
        page.add_init_script("setInterval = () => {}")  # so that only the stream can bring it
        page.goto(f"{api.url}/#/incidents")
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.locator(".incidents li").first).to_be_visible()
        api.post(events + [{"op": "edge", "source": a, "target": b} for a, b in pairs])
        page.get_by_role("link", name=MARKUP).click()
        assert "blamed" in drawn(page)[MARKUP]
        page.get_by_label("Note", exact=True).fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator(".timeline .note")).to_have_text(MARKUP)
        assert page.locator("main img").count() == 0
        page.get_by_role("link", name=MARKUP, exact=True).first.click()
        expect(page.locator(".facts")).to_contain_text(f"Label{MARKUP}")
        expect(page.locator("h1")).to_have_text(MARKUP)
        assert page.locator("main img").count() == 0


def test_the_token_the_theme_and_the_empty_and_error_states(tmp_path):
    with browsing("http://127.0.0.1:") as page:
        with serving(tmp_path, detectors=LOOPS + OUTBREAK, token=TOKEN) as api:
            page.goto(api.url)
            for token, shown in (
                ("wrong", "That is not its token"),
                (TOKEN, "No incidents so far"),
            ):
                page.get_by_label("Token").fill(token)
                page.keyboard.press("Enter")
                expect(page.get_by_text(shown)).to_be_visible()
            colour = "getComputedStyle(document.body).backgroundColor"
            light = page.evaluate(colour)
            page.get_by_role("button", name="Theme").click()
            page.reload()
            assert page.evaluate(colour) != light
            for address, shown in {
                "detectors": "0 of 21 periods",
                "detector?name=out%2Fbreak": "No period has been scanned",
                "detector?name=loops": "No match now",
                "incident?id=none": "Not found",
                "?kind=health": "No incident fits",
            }.items():
                page.goto(f"{api.url}/#/{address}")
                expect(page.get_by_text(shown)).to_be_visible()
            api.post(triangle("t"))
            page.get_by_role("link", name="Show all").click()
            page.get_by_role("link", name="t0 → t1").click()
            assert len(drawn(page)) == 6
        expect(page.get_by_role("status")).to_have_text("Offline")
        expect(page.get_by_text("What is shown may be out of date")).to_be_visible()


def test_the_openapi_page_works_offline(api):
    with browsing(api.url, color_scheme="dark") as page:
        page.goto(f"{api.url}/api/v1/docs")
        expect(page.locator("html")).to_have_class("dark-mode")
        page.get_by_text("List Detectors").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("odd-triangles")


def test_another_page_can_neither_read_nor_write(api):
    with Hook() as other, browsing("http://127.0.0.1:") as page:
        page.goto(other.url)  # its error page will do as another origin
        outcome = page.evaluate(
            """async (url) => {
                const body = JSON.stringify({op: 'node', id: 'planted'});
                const blind = {method: 'POST', mode: 'no-cors', body};
                await fetch(`${url}/events`, blind).catch(() => {});
                return fetch(`${url}/incidents`).then(() => 'read', () => location.protocol);
            }""",
            f"{api.url}/api/v1",
        )
    assert outcome == "http:"
    api.post({"op": "node", "id": "later"})
    api.get("node", 404, id="planted")
