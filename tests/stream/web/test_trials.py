"""Trying a changed rule on the archive."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from graphvigil.api import trials
from graphvigil.stream.archive import archive
from tests.support import running
from tests.support.inputs.events import LOOPS, triangle
from tests.support.running import eventually
from tests.support.web import opened, serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trials")]
TEMPLATE = "(a:customer)-[p:PAYS]->(b) where p.amount > {} and not b.id in list('safe')"
LARGE = {"template": TEMPLATE.format(90), "alert": "any-match", "within": "1h"}
DETECTORS = [
    {"name": "large", "subgraph": LARGE, "ignore": ["n97"]},
    {"name": "odd", "subgraph": {"template": "(a:role)--(b:role)"}},
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """A service whose archive has payments of 0 to 99, one a minute."""
    settings = {"detectors": DETECTORS, "lists": {"safe": ["n99"]}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "SECONDS", 600)
        patch.setattr(archive, "SEGMENT", 20)
        with serving(tmp_path_factory.mktemp("trials"), **settings) as served:
            served.post({"op": "node", "id": "payer", "label": "customer", "time": 0})
            paid = {"op": "edge", "source": "payer", "type": "PAYS"}
            payments = [
                paid | {"target": f"n{n}", "time": 60 * n, "attrs": {"amount": n}}
                for n in range(100)
            ]
            for start in range(0, 100, 20):
                served.post(payments[start : start + 20])
            yield served


def tried(api, status=200, events=1000, **rule):
    body = {"detector": "large", "rule": rule, "events": events}
    answer = api.session.post(f"{api.url}/api/v1/trials", json=body, timeout=600)
    assert answer.status_code == status, answer.text
    return answer.json()


def payees(matches):
    return [match["roles"]["b"] for match in matches["first"]]


def test_a_trial_tells_what_a_change_adds_and_drops_and_changes_nothing(api):
    trial = tried(api, template=TEMPLATE.format("87 and p.amount < 96"))
    assert (trial["present_count"], trial["changed"]["count"]) == (7, 8)
    assert payees(trial["added"]) == ["n88", "n89", "n90"]
    assert payees(trial["dropped"]) == ["n96", "n98"]
    assert (trial["start"], trial["end"]) == ("1970-01-01T00:00:00Z", "1970-01-01T01:39:00Z")
    assert trial["complete"]
    assert api.get("detectors/large")["settings"]["template"] == LARGE["template"]


def test_a_trial_of_the_newest_events_knows_older_labels(api):
    trial = tried(api, events=30, template=TEMPLATE.format(-1))
    assert 28 <= trial["changed"]["count"] < 90
    assert trial["present_count"] == 7
    assert not trial["complete"]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"template": "(a)-[:PAYZ]->(b)"}, "PAYS"),
        ({"within": None, "having": "count > 2"}, "`having` needs `within`"),
    ],
)
def test_a_faulty_rule_is_refused(api, rule, cause):
    assert cause in tried(api, 422, **rule)["detail"]


def test_only_a_rule_can_be_tried(api):
    for name in ("odd", "none"):
        api("POST", "trials", 404, json={"detector": name, "rule": {}})


def test_a_trial_that_takes_too_long_is_ended(api, monkeypatch):
    monkeypatch.setattr(trials, "SECONDS", 0.001)
    assert "took over" in tried(api, 422)["detail"]


def test_the_service_goes_on_during_a_trial_and_refuses_a_second(tmp_path, monkeypatch):
    begun = Event()

    def once_stopping(*given):
        begun.set()
        given[-1].wait()
        return trials.try_rule(*given)

    monkeypatch.setattr(running, "try_rule", once_stopping)
    body = {"detector": "loops", "rule": {}}
    with ThreadPoolExecutor() as pool, serving(tmp_path, detectors=LOOPS) as api:
        pool.submit(api, "POST", "trials", 503, json=body)
        eventually(begun.is_set)
        api("POST", "trials", 429, json=body)
        api.post(triangle("t"))
        opened(api, 1)
