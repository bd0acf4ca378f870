"""States that were stored in format 2 open whole, and go on as they would have under its release.

Nearly all these tests see a state only as a user sees it, so they hold whatever the present
format is.
"""

import gzip
import json
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from graphvigil.stream.state.checkpoint import Checkpoints
from graphvigil.stream.state.migrations import migrate
from graphvigil.stream.state.store import open_store
from tests.support.hook import Hook
from tests.support.samples import Sample, look, picked

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("format-2")]
SAMPLES = Path(__file__).parent / "format_2"
ADDED = {"raised", "episode", "merged_episodes", "severity"}
PASSED_OVER = {"behind", "silent", "rejecting", "full"}
"""Problems that go by the wall clock, or that the release did not know."""
ESTIMATES = {"expected", "expected_by_period", "total_expected", "ratio", "reference", "score"}
ESTIMATES |= {"p_value", "recurrence_periods"}
"""The model no longer shrinks a node toward its neighbours, and calibrates other shapes. So from
the same learnt levels it expects slightly other counts than the release, with other p-values."""
PARTS = "cj"
"""In `rules`, an id begins with `c` if it is in the checkpoint, and `j` if only in the journal."""


@dataclass
class Run:
    """What a release made of a sample: the API's views, and the alerts in each receiver."""

    opened: dict
    continued: dict
    told: list
    told_late: list
    parked: list
    signed: list


def passed_over(alerts):
    return {a["incident"] for a in alerts if a["evidence"].get("problem") in PASSED_OVER}


def comparable(alerts):
    """The alerts that every release should raise, without the fields that format 3 added."""
    aside = passed_over(alerts)
    return [
        {key: value for key, value in alert.items() if key not in ADDED}
        for alert in alerts
        if alert["incident"] not in aside
    ]


def alerts_of(api):
    return comparable(api.get("alerts", limit=1000)["alerts"])


def view_of(api, ids):
    """What `look` shows, but with whole alerts and incidents."""
    view, alerts = look(api, ids), alerts_of(api)
    for detector in view["detectors"].values():
        detector["problems"] = sorted(set(detector["problems"]) - PASSED_OVER)
    names = dict.fromkeys(alert["incident"] for alert in alerts)
    view["episodes"] = {e["episode"]: e for e in api.get("episodes", limit=1000)["episodes"]}
    return view | {"alerts": alerts, "incidents": {n: api.get(f"incidents/{n}") for n in names}}


def near(found, wanted, *, may_grow=False):
    """`found`, with the numbers of `wanted` where they are close. If it `may_grow`, the fields that
    `wanted` lacks are left out."""
    match found, wanted:
        case dict(), dict():
            kept = [key for key in found if key in wanted or not may_grow]
            return {key: near(found[key], wanted.get(key), may_grow=may_grow) for key in kept}
        case list(), list() if len(found) == len(wanted):
            return [near(*pair, may_grow=may_grow) for pair in zip(found, wanted, strict=True)]
        case float(), float() if found == pytest.approx(wanted, rel=1e-4):
            return wanted
    return found


def without_estimates(found):
    """A view or an alert without the figures that a scan's model estimates."""
    match found:
        case dict():
            return {k: without_estimates(v) for k, v in found.items() if k not in ESTIMATES}
        case list():
            return list(map(without_estimates, found))
    return found


def changes(alerts, known=()):
    """The incidents that opened or resolved. Updates depend on when ticks fall."""
    return sorted(
        (a["detector"], a["status"], a["nodes"], a["incident"] * (a["incident"] in known))
        for a in alerts
        if a["status"] != "updated"
    )


def settled(api, ids, wanted, seconds=60):
    """The view once it has come as far as `wanted`, or else as it is in the end."""
    deadline, awaited = time.time() + seconds, picked(wanted, "nodes", "counts", "matches")
    awaited = without_estimates(awaited)
    while time.time() < deadline:
        if len(changes(alerts_of(api))) >= len(changes(wanted["alerts"])):
            view = view_of(api, ids)
            if near(without_estimates(picked(view, *awaited)), awaited) == awaited:
                return view
        time.sleep(0.2)
    return view_of(api, ids)


def gone_through(sample, hook, settle):
    """Open a sample, go on with it, and end it after a restart. `settle` gives each view."""
    (sample.folder / "behind").mkdir()
    with sample.running() as api:
        opened = settle(api, "opened")
        sample.feed(sample.lines("later.jsonl"))
        continued = settle(api, "continued")
    sample.feed(sample.lines("last.jsonl"))
    sample.command("run", "--exit-when-idle")
    told = [comparable(sample.lines(name)) for name in ("told.jsonl", "behind/told.jsonl")]
    parked = [[p["subscription"], p["alert"]["id"], p["reason"]] for p in sample.command("parked")]
    signed = [json.loads(body) for _, body, head, _ in hook.posts if "webhook-signature" in head]
    aside = passed_over(sample.lines("told.jsonl"))
    signed = [alert["id"] for alert in signed if alert["incident"] not in aside]
    return Run(opened, continued, *told, parked, signed)


def nodes_of(alerts, detector, status="firing"):
    return [a["nodes"] for a in alerts if (a["detector"], a["status"]) == (detector, status)]


def three(name):
    return [f"{name}-{number}" for number in (1, 2, 3)]


class Checks:
    """What holds of every sample."""

    name: str

    @pytest.fixture(scope="class")
    @classmethod
    def facts(cls):
        return json.loads(gzip.decompress((SAMPLES / cls.name / "facts.json.gz").read_bytes()))

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, facts, tmp_path_factory):
        def settle(api, stage):
            return settled(api, facts["ids"], facts["run"][stage])

        with Hook() as hook:
            sample = Sample(SAMPLES / cls.name, tmp_path_factory.mktemp("sample"), hook)
            return gone_through(sample, hook, settle)

    @pytest.fixture
    def stored(self, facts):
        """What the API showed just before the kill."""
        return facts["stored"]

    @pytest.fixture
    def was(self, facts):
        return Run(**facts["run"])

    def test_the_stored_alerts_are_unchanged(self, run, stored):
        for view in run.opened, run.continued:
            assert view["alerts"][: len(stored["alerts"])] == stored["alerts"]

    def test_the_incidents_are_unchanged_with_their_notes_and_verdicts(self, run, stored):
        found = picked(run.opened["incidents"], *stored["incidents"])
        assert near(found, stored["incidents"], may_grow=True) == stored["incidents"]
        said = "notes", "verdict", "acknowledged", "note"
        for name, incident in found.items():
            assert picked(run.continued["incidents"][name], *said) == picked(incident, *said)

    def test_each_stored_incident_is_an_episode(self, run, stored):
        for name, incident in stored["incidents"].items():
            episode = run.opened["episodes"][run.opened["incidents"][name]["episode"]]
            assert (incident["detector"], episode["severity"]) == (
                episode["detectors"][0],
                "warning",
            )

    def test_the_graph_is_there_and_goes_on(self, run, was):
        assert run.opened["nodes"] == was.opened["nodes"]
        assert run.continued["nodes"] == was.continued["nodes"]

    def test_each_detector_is_as_it_was(self, run, was):
        assert run.opened["detectors"] == was.opened["detectors"]
        assert run.continued["detectors"] == was.continued["detectors"]

    def test_opening_raises_only_what_was_still_due(self, run, was):
        assert changes(run.opened["alerts"]) == changes(was.opened["alerts"])

    def test_incidents_open_and_resolve_as_they_would_have(self, run, was, stored):
        known = stored["incidents"]
        assert changes(run.continued["alerts"], known) == changes(was.continued["alerts"], known)
        assert changes(run.told, known) == changes(was.told, known)

    def test_open_incidents_resolve_once_under_their_ids(self, run, stored):
        names = [n for n, i in stored["incidents"].items() if i["status"] != "resolved"]
        assert names
        for name in names:
            *updates, last = (a["status"] for a in run.told if a["incident"] == name)
            assert (set(updates) - {"updated"}, last) == (set(), "resolved")

    def test_undelivered_alerts_are_sent_and_none_is_repeated_or_lost(self, run, stored):
        assert run.told_late == stored["alerts"] + run.told
        assert len({alert["id"] for alert in run.told_late}) == len(run.told_late)
        assert run.told_late[: len(run.continued["alerts"])] == run.continued["alerts"]

    def test_parked_alerts_are_there(self, run, was):
        assert run.parked == was.parked != []

    def test_rejected_records_are_there_and_none_is_read_twice(self, run, stored):
        assert run.opened["rejected"] == run.continued["rejected"] == stored["rejected"]

    def test_subscriptions_are_there_with_their_secrets(self, run, stored):
        assert run.opened["subscriptions"] == stored["subscriptions"]
        assert run.signed == [alert["id"] for alert in run.told if alert["status"] == "resolved"]


class TestRules(Checks):
    name = "rules"

    def test_the_matches_are_there_with_their_scores(self, run, was):
        for view, wanted in (run.opened, was.opened), (run.continued, was.continued):
            assert near(view["matches"], wanted["matches"]) == wanted["matches"]

    @pytest.mark.parametrize("part", PARTS)
    def test_half_finished_matches_complete(self, run, part):
        assert three(f"{part}-half") in nodes_of(run.told, "ring")
        assert [f"{part}-nearly", *three(f"{part}-payer")] in nodes_of(run.told, "fan-in")
        assert three(f"{part}-placed") in nodes_of(run.told, "unapproved")
        assert three(f"{part}-door") in nodes_of(run.told, "exposed")

    def test_a_match_joins_the_checkpoint_the_journal_and_the_inbox(self, run):
        assert three("both") in nodes_of(run.told, "ring")
        assert three("posted") in nodes_of(run.told, "ring")

    def test_new_incidents_show_the_stored_edges(self, run, was):
        def firing(alerts):
            return {
                " ".join([a["detector"], *a["nodes"]]): picked(a, "time", "score", "evidence")
                for a in alerts
                if a["status"] == "firing" and a["detector"] != "odd"
            }

        wanted = firing(was.told)
        assert near(firing(run.told), wanted, may_grow=True) == wanted

    def test_open_incidents_go_on_counting_their_matches(self, run, was):
        def ends(alerts):
            return sorted(
                (a["detector"], a["nodes"], a["time"], a["score"])
                for a in alerts
                if a["status"] == "resolved" and a["detector"] != "odd"
            )

        assert ends(run.told) == ends(was.told)

    @pytest.mark.parametrize("part", PARTS)
    def test_a_forbidden_link_holds_a_match_back_until_it_is_removed(self, run, part):
        assert three(f"{part}-approved") not in nodes_of(run.told, "unapproved")
        assert three(f"{part}-revoked") in nodes_of(run.told, "unapproved")

    @pytest.mark.parametrize("part", PARTS)
    def test_a_key_still_names_its_edge(self, run, part):
        assert run.continued["nodes"][f"{part}-moved-1"]["peers"] == [f"{part}-moved-3"]
        assert three(f"{part}-keyed") not in nodes_of(run.told, "ring")
        assert three(f"{part}-cut") not in nodes_of(run.told, "ring")

    @pytest.mark.parametrize("part", PARTS)
    def test_a_repeated_event_id_is_still_a_repeat(self, run, part):
        """Counted twice, the payment would bring its group over the sum."""
        assert not any(f"{part}-short" in alert["nodes"] for alert in run.told)

    @pytest.mark.parametrize("part", PARTS)
    def test_a_removal_still_outdoes_an_older_edge(self, run, part):
        """One removal is of a pair, one of a key and one of a node."""
        assert run.continued["nodes"][f"{part}-gone-1"]["peers"] == []
        assert run.continued["nodes"][f"{part}-gone-2"]["peers"] == []


class TestScans(Checks):
    name = "scans"

    def test_all_that_the_scans_have_learnt_is_kept_exactly(self, tmp_path):
        with Hook() as hook:
            folder = Sample(SAMPLES / self.name, tmp_path, hook).folder / "state"
        engines = []
        for migrated in (False, True):
            with closing(open_store(folder, owner=True)) as store:
                if migrated:
                    migrate(store, lambda: None)
                engines.append(Checkpoints(store).read()["detectors"]["running"])
        for name in ("outbreak", "traffic", "weekly"):
            was, now = (engine[name]["state"]["analyst"] for engine in engines)
            now["baseline"]["cycles"] = now["baseline"]["cycles"][: len(was["baseline"]["cycles"])]
            for cycle in (*now["baseline"]["cycles"], *now["baseline"]["common"]["cycles"]):
                np.testing.assert_allclose(cycle.pop("totals"), cycle["sums"].sum(axis=1), 1e-5)
            assert not any(row.pop("wide") for row in now["baseline"]["rows"])
            learnt = "roster", "baseline", "stays", "ready"
            np.testing.assert_equal(picked(now, *learnt), picked(was, *learnt))
            for incident, course in was["courses"].items():
                totals = [course["observed"], course["expected"]]
                assert list(now["courses"][incident]["earlier"][1:]) == totals
            histories = [model["calibration"]["seen"] for model in (now, was)]
            np.testing.assert_equal(*(seen[..., :1] for seen in histories))

    def test_counts_and_baselines_go_on_with_repeats_late_counts_and_cases(self, run, was):
        for view, wanted in (run.opened, was.opened), (run.continued, was.continued):
            assert without_estimates(view["counts"]) == without_estimates(wanted["counts"])
            for detector, nodes in wanted["counts"].items():
                for node, own in nodes.items():
                    expected = pytest.approx(own["expected"], rel=0.02, abs=0.15)
                    assert view["counts"][detector][node]["expected"] == expected

    def test_the_job_that_was_under_way_is_finished(self, run, stored):
        assert nodes_of(stored["alerts"], "weekly") == []
        assert nodes_of(run.opened["alerts"], "weekly") == [["p0", "p1"]]

    def test_what_was_counted_in_the_open_period_fires_as_that_closes(self, run):
        assert ["p8", "p9"] in nodes_of(run.told, "outbreak")
        assert ["h4"] in nodes_of(run.told, "traffic")

    @pytest.mark.parametrize("detector", ["outbreak", "traffic", "weekly"])
    def test_the_alerts_have_the_figures_that_they_would_have_had(self, run, was, detector):
        def figures(alerts):
            shown = "status", "time", "nodes", "score", "evidence"
            return [picked(alert, *shown) for alert in alerts if alert["detector"] == detector]

        found, wanted = figures(run.told), figures(was.told)
        if detector != "weekly":  # That scan has given populations, and the textbook test.
            scores = [[alert["score"] for alert in alerts] for alerts in (found, wanted)]
            assert scores[0] == pytest.approx(scores[1], rel=0.05)
            found, wanted = without_estimates([found, wanted])
        assert near(found, wanted, may_grow=True) == wanted

    def test_the_courses_of_the_incidents_go_on(self, run, was, stored):
        for name in stored["incidents"]:
            found, wanted = (each.continued["incidents"][name]["course"] for each in (run, was))
            assert found["total_expected"] == pytest.approx(wanted["total_expected"], rel=0.05)
            found, wanted = without_estimates([found, wanted])
            assert near(found, wanted, may_grow=True) == wanted
