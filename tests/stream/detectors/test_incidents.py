from graphvigil.stream.alerts import MAX_NODES
from graphvigil.stream.detectors.incidents import Finding, Incidents


def rounds(*rounds_of_findings, patience=1):
    incidents = Incidents("d", "cluster", patience)
    return [
        incidents.step(
            [Finding(frozenset(n), s, lambda _: ("why", {})) for n, s in found.items()], 0.0
        )
        for found in rounds_of_findings
    ]


def story(*args, **options):
    return [[(a.status, "".join(a.nodes)) for a in alerts] for alerts in rounds(*args, **options)]


def test_only_growth_or_a_clearly_higher_score_notifies_again():
    assert story({"ab": 10}, {"ab": 12}, {"a": 9}, {"ab": 9}, {"abc": 9}, {"abc": 20}, {}) == [
        [("firing", "ab")],
        [],
        [],
        [],
        [("updated", "abc")],
        [("updated", "abc")],
        [("resolved", "abc")],
    ]


def test_a_short_lull_does_not_resolve():
    assert story({"a": 1}, {}, {"a": 1}, {}, {}, patience=2)[1:] == [
        [],
        [],
        [],
        [("resolved", "a")],
    ]


def test_the_younger_of_two_merged_incidents_resolves_into_the_older():
    (old,), (young,), (kept, merged) = rounds({"ab": 1}, {"ab": 1, "yz": 5}, {"bmy": 1, "z": 9})
    assert (kept.incident, kept.status, kept.nodes, kept.score) == (
        old.incident,
        "updated",
        list("bmyz"),
        9,
    )
    assert (merged.incident, merged.status) == (young.incident, "resolved")
    assert merged.evidence["merged_into"] == old.incident


def test_an_incident_that_falls_apart_stays_one():
    assert story({"abc": 1}, {"a": 1, "c": 1}, {"c": 1}, {})[1:] == [[], [], [("resolved", "c")]]


def test_ids_differ_even_within_one_instant_and_repeat_on_a_second_reading():
    first, second = ([a for (a,) in rounds({"a": 1}, {}, {"a": 1}, {})] for _ in range(2))
    assert len({alert.id for alert in first}) == 4
    assert len({alert.incident for alert in first}) == 2
    assert first == second


def test_a_huge_incident_lists_some_nodes_and_counts_all():
    ((alert,),) = rounds({tuple(map(str, range(5000))): 1})
    assert (len(alert.nodes), alert.evidence["node_count"]) == (MAX_NODES, 5000)
