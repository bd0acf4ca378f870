"""States that the first release stored open whole, and go on as they would have under it.

Each is seen only as a user sees it, so these tests hold whatever the present format is.
"""

from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.hook import Hook
from tests.support.running import eventually
from tests.support.samples import Sample, look

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("format-1")]
SAMPLES = Path(__file__).parent / "format_1"
SERVICE = "graphvigil"
"""Its own incidents end by the wall clock."""
CLOSES_LATER = {("silent", "2020-04-10T22:00:00Z")}
"""A period without any count, which the journal closed in that release, now waits one longer."""


@dataclass
class Run:
    """What the first release showed of a sample, and what this one shows."""

    stored: dict
    was_opened: dict
    was_continued: dict
    opened: dict
    continued: dict
    parked: list
    told: list
    told_late: list
    posted: list
    notes: dict
    of_nodes: dict


def observed(view):
    """The counts of each detector and node, by period, whether that is open or closed."""
    return {
        (detector, node, period): count
        for detector, nodes in view["counts"].items()
        for node, series in nodes.items()
        for period, count in [
            *zip(series["periods"], series["observed"], strict=True),
            *series["unclosed"].items(),
        ]
        if count
    }


def last_counts(view):
    """Of those, the open periods and the last two closed ones, which any version shows."""
    kept = {
        (detector, node, period)
        for detector, nodes in view["counts"].items()
        for node, series in nodes.items()
        for period in [*series["periods"][-2:], *series["unclosed"]]
    }
    return {key: count for key, count in observed(view).items() if key in kept}


def missing_counts(view, wanted):
    found = observed(view)
    return {k: (found.get(k), n) for k, n in last_counts(wanted).items() if found.get(k) != n}


def scanned(view, since):
    """The warm detectors, each with the closed periods that it shows from that place on."""
    return {
        (detector, period)
        for detector, nodes in view["counts"].items()
        for series in nodes.values()
        for period in series["periods"][since:]
        if view["detectors"][detector]["state"] == "watching"
    }


def changes(view, since):
    """The incidents that opened or resolved after the alerts of `since`."""
    known = {incident["incident"] for incident in since["incidents"]}
    return sorted(
        (a["detector"], a["status"], a["incident"] if a["incident"] in known else str(a["nodes"]))
        for a in view["alerts"][len(since["alerts"]) :]
        if a["status"] != "updated" and a["detector"] != SERVICE
    )


def with_own_cause(wanted, found):
    """A later edge is a cause of its own, which format 1 merged into the incident beside it."""
    apart = [change for change in found if change[:2] == ("odd", "firing") and "'b0'" in change[2]]
    return sorted([*wanted, *(change for change in apart[:1] if change not in wanted)])


def settled(api, ids, done, seconds=300):
    """The view once it is `done`. Nodes are read one by one, so it is the second in a row."""
    return eventually(
        lambda: done(look(api, ids)) and done(view := look(api, ids)) and view, seconds
    )


def notes_and_incidents(api, view):
    """The notes of each incident in a view, and the incidents of each node in its alerts."""
    names = [incident["incident"] for incident in view["incidents"]]
    nodes = {node for alert in view["alerts"] for node in alert["nodes"]}
    return (
        {name: [n["note"] for n in api.get(f"incidents/{name}")["notes"]] for name in names},
        {n: {i["incident"] for i in api.get("incidents", node=n)["incidents"]} for n in nodes},
    )


@pytest.fixture(scope="module", params=["subgraphs", "flows", "scans", "kafka"])
def run(request, tmp_path_factory):
    broker = request.getfixturevalue("broker") if request.param == "kafka" else None
    with Hook() as hook:
        sample = Sample(SAMPLES / request.param, tmp_path_factory.mktemp("sample"), hook, broker)
        facts, continued = sample.json("facts.json"), sample.json("continued.json")
        opened = facts["opened"]
        if broker:
            sample.restore_topics(facts["topics"])
        (sample.folder / "behind").mkdir()

        def like(wanted, late=frozenset()):
            return lambda view: (
                view["nodes"] == wanted["nodes"]
                and not missing_counts(view, wanted)
                and scanned(view, 0) >= scanned(wanted, -1) - late
                and (found := changes(view, opened))
                == with_own_cause(changes(wanted, opened), found)
            )

        assert len(sample.command("rejected")) == len(opened["rejected"])  # before it is migrated
        with sample.running() as api:
            views = [settled(api, facts["ids"], like(opened, CLOSES_LATER))]
            looked_up = notes_and_incidents(api, opened)
            parked = sample.command("parked") if facts["stored"]["parked"] else []
            sample.feed(sample.lines("later.jsonl"))
            views.append(settled(api, facts["ids"], like(continued)))
        sample.command("run", "--exit-when-idle")
        told = sample.lines("told.jsonl"), sample.lines("behind/told.jsonl")
        return Run(
            facts["stored"], opened, continued, *views, parked, *told, hook.posts, *looked_up
        )


def test_a_period_that_now_closes_later_is_not_left_out(tmp_path):
    def closed():
        counts = api.get("node", id="p0")["counts"]
        return {(each["detector"], period) for each in counts for period in each["periods"]}

    (tmp_path / "behind").mkdir()
    with Hook() as hook, Sample(SAMPLES / "scans", tmp_path, hook).running() as api:
        api.post({"op": "heartbeat", "time": "2020-04-12T10:02:10Z"}, status=202, wait="false")
        eventually(lambda: closed() >= CLOSES_LATER)


def test_the_graph_is_there(run):
    assert run.opened["nodes"] == run.was_opened["nodes"]
    for source, target, _ in run.stored["edges"]:
        assert target in run.opened["nodes"][source]["peers"]


def test_the_graph_goes_on_with_its_times_removals_and_event_ids(run):
    assert run.continued["nodes"] == run.was_continued["nodes"]


def test_the_counts_are_there_and_none_is_read_twice(run):
    for view, wanted in (run.opened, run.was_opened), (run.continued, run.was_continued):
        assert not missing_counts(view, wanted)


def test_each_detector_is_as_warm_as_it_was(run):
    for name, was in run.was_opened["detectors"].items():
        now = run.opened["detectors"][name]
        assert now["state"] == was["state"] or was["state"] == "warming-up", name
        assert set(now["problems"]) >= set(was["problems"]), name


def test_expected_counts_go_on_near_the_old_ones(run):
    for name, nodes in run.was_continued["counts"].items():
        if run.was_opened["detectors"][name]["state"] == "watching":
            for node, was in nodes.items():
                if was["periods"]:
                    now = run.continued["counts"][name][node]
                    near = pytest.approx(was["expected"][-1], rel=0.3, abs=1)
                    assert now["expected"][now["periods"].index(was["periods"][-1])] == near


def test_the_matches_have_their_scores(run):
    assert run.opened["matches"].keys() == run.was_opened["matches"].keys()
    for name, was in run.was_opened["matches"].items():
        assert run.opened["matches"][name].keys() == was.keys()
        if name == "odd":
            assert run.opened["matches"][name] == pytest.approx(was, abs=1e-5)


def test_incidents_alerts_and_acknowledgements_are_there(run):
    def detected(view):
        return [incident for incident in view["incidents"] if incident["detector"] != SERVICE]

    assert detected(run.opened) == detected(run.was_opened)
    assert run.opened["alerts"][: len(run.was_opened["alerts"])] == run.was_opened["alerts"]
    notes = {incident["incident"]: incident["note"] for incident in run.opened["incidents"]}
    assert notes.keys() >= run.stored["open_incidents"].keys()
    assert notes.items() >= run.stored["acknowledged"].items()


def test_notes_begin_their_timelines_and_nodes_have_their_incidents(run):
    told = {name: notes for name, notes in run.notes.items() if notes}
    assert told == {name: [note] for name, note in run.stored["acknowledged"].items()}
    for alert in run.was_opened["alerts"]:
        assert all(alert["incident"] in run.of_nodes[node] for node in alert["nodes"])


def test_nothing_fires_anew_and_open_incidents_resolve_under_their_ids(run):
    assert changes(run.opened, run.was_opened) == []
    found, wanted = (changes(view, run.was_opened) for view in (run.continued, run.was_continued))
    assert found == (wanted := with_own_cause(wanted, found))
    fired = [alert["detector"] for alert in run.told if alert["status"] == "firing"]
    assert sorted(fired) == [detector for detector, status, _ in wanted if status == "firing"]


def test_undelivered_alerts_are_sent_and_delivered_ones_are_not(run):
    old = {alert["id"] for alert in run.was_opened["alerts"]}
    assert not old & {alert["id"] for alert in run.told}
    waiting, new = run.stored["undelivered"]["behind"], [alert["id"] for alert in run.told]
    assert [alert["id"] for alert in run.told_late] == waiting + new


def test_parked_alerts_and_rejected_records_are_there(run):
    parked = [[p["subscription"], p["alert"]["id"], p["reason"]] for p in run.parked]
    assert parked == run.stored["parked"]
    assert run.opened["rejected"] == run.continued["rejected"] == run.was_opened["rejected"]


def test_subscriptions_are_there_with_their_secrets(run):
    assert run.opened["subscriptions"] == run.was_opened["subscriptions"]
    signed = [h["webhook-id"] for _, _, h, _ in run.posted if "webhook-signature" in h]
    resolved = [alert["id"] for alert in run.told if alert["status"] == "resolved"]
    assert signed == resolved * ("added" in run.opened["subscriptions"])
