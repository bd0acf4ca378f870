"""What `load` sends of an export, held to a plain recount of the rows."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from graphvigil import InputError
from graphvigil.files.exports import changes
from graphvigil.files.inputs import Inputs
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.config import Settings

DAY, NOW = 86400, 2e9


class State:
    """Remembers as a state does, and counts by week as the manual says a scan does."""

    def __init__(self, folder, period="1w", scans=({"stream": "s"},)):
        named = [{"name": f"s{n}", "scan": s | {"period": period}} for n, s in enumerate(scans)]
        self.settings, self.folder = Settings(detectors=named), folder
        self.stored, self.log, self.cases = {}, [], {}

    def load(self, *frames, now=NOW):
        paths = [self.folder / f"{number}.csv" for number in range(len(frames))]
        for frame, path in zip(frames, paths, strict=True):
            frame.to_csv(path, index=False)
        load = changes(Inputs(paths, self.settings), self.stored, "", self.settings, now)
        self.last = msgspec.msgpack.decode(msgspec.msgpack.encode(load), type=type(load))
        self.stored = {k: v for k, v in (self.stored | self.last.remembered).items() if v}
        events = list(map(msgspec.json.decode, self.last.events))
        self.log += [event for event in events if "key" not in event]
        self.cases |= {event["key"]: event for event in events if "key" in event}
        return events

    def counts(self):
        """By node and week: the latest total, plus the values after it. NaN if it is missing."""
        sums = {}
        for event in sorted([*self.log, *self.cases.values()], key=lambda event: event["time"]):
            cell = event["node"], week_of(event["time"])
            amount = event.get("total", event.get("value", np.nan))
            sums[cell] = amount + (0 if "total" in event else sums.get(cell, 0))
        return {cell: str(float(total)) for cell, total in sums.items() if total}


def week_of(time):
    return (time - 4 * DAY) // (7 * DAY)


def recount(frame):
    weeks = week_of(frame["date"].map(parse_time))
    amounts = frame["count"] if "count" in frame else pd.Series(1.0, frame.index)
    sums = amounts.groupby([frame["node"], weeks]).agg(lambda own: own.sum(skipna=False))
    return {cell: str(float(total)) for cell, total in sums.items() if total}


def days(numbers):
    return [f"{pd.Timestamp('2024-01-01') + pd.Timedelta(days=int(n)):%F}" for n in numbers]


def cases(ids, nodes, on):
    return pd.DataFrame({"case_id": [*ids], "node": [*nodes], "date": days(on)})


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["ids", "no ids", "counts"])
def test_revised_exports_add_up_to_the_last(tmp_path, kind, seed):
    random, state = np.random.default_rng(seed), State(tmp_path)
    rows = pd.DataFrame([(n, day) for day in range(35) for n in "abcd"], columns=["node", "day"])
    rows = rows.assign(case_id=[f"k{n}" for n in rows.index], count=random.poisson(3, 140) * 1.0)
    columns = ["node", "date", *{"ids": ["case_id"], "no ids": [], "counts": ["count"]}[kind]]
    for week in range(1, 6):
        some = random.choice(np.flatnonzero((rows["day"] > 0) & (rows["day"] < 7 * week - 1)), 4)
        if kind == "counts":
            rows.loc[rows["count"].isna(), "count"] = 2
            rows.loc[some[:3], "count"] = [np.nan, 0, 9]
        else:
            rows.loc[some[:3], "node"] = random.choice([*"abcd"], 3)
        export = rows[rows["day"] < 7 * week].drop(some[3]).sample(frac=1, random_state=seed)
        export = export.assign(date=days(export["day"]))[columns]
        assert len(state.load(export)) <= 28 + 16
        assert state.counts() == recount(export)
        assert state.load(export) == []


def test_a_rolling_window_and_a_list_of_corrections_withdraw_nothing(tmp_path):
    state, whole = State(tmp_path), cases("ABCDEFGH", "aaaabbbb", range(8))
    state.load(whole)
    assert state.load(whole[4:]) == []
    corrected = whole.iloc[[0, 7]].assign(node="c")
    assert [(e["key"], e["node"]) for e in state.load(corrected)] == [("A", "c"), ("H", "c")]
    assert [(e["key"], e["value"]) for e in state.load(whole.drop(3))] == [
        *[("D", 0), ("A", 1), ("H", 1)]
    ]


def test_files_of_different_regions_leave_each_other_alone(tmp_path):
    state = State(tmp_path)
    east, west = cases("ABCDEF", "aaaaaa", range(6)), cases("XYZ", "bbb", [1, 2, 3])
    state.load(east, west)
    assert state.load(east) == state.load(west) == state.load(west, east) == []
    moved = state.load(east.drop(2), pd.concat([west, east[2:3].assign(node="b")]))
    assert [(e["key"], e["node"], e["value"]) for e in moved] == [("C", "b", 1)]


def test_a_whole_export_after_weekly_pieces_repeats_them(tmp_path):
    state, whole = State(tmp_path), pd.DataFrame({"node": "a", "date": days(range(14)), "count": 2})
    state.load(whole[:7])
    state.load(whole[7:])
    assert state.load(whole) == []
    assert len(state.stored) == 1


def test_a_falling_denominator_is_sent_as_a_total(tmp_path):
    state = State(tmp_path)
    table = pd.DataFrame({"node": "a", "date": days([0, 1]), "count": 2, "denominator": 50})
    state.load(table)
    (event,) = state.load(table.assign(denominator=[50, 30]))
    assert (event["total"], event["denominator"]) == (4, 80)


def test_a_partial_list_without_ids_is_refused(tmp_path):
    state, whole = State(tmp_path), cases("ABCDEFGH", "a" * 8, range(8)).drop(columns="case_id")
    state.load(whole)
    with pytest.raises(InputError, match="without ids"):
        state.load(whole.iloc[[0, 7]])


def test_only_new_edges_are_sent(tmp_path):
    state = State(tmp_path)
    edges = pd.DataFrame({"source": "a", "target": [*"bbc"], "time": days([0, 0, 1])})
    assert len(state.load(edges[1:])) == 2
    assert [event["target"] for event in state.load(edges)] == ["b"]
    assert len(state.load(untimed := edges.drop(columns="time"))) == 3
    assert state.load(untimed) == []


@pytest.mark.parametrize(
    ("period", "dates", "until"),
    [
        ("1w", days([0, 7]), "2024-01-15"),
        ("1w", days([0]), "2024-01-08"),
        ("1w", days(range(10)), "2024-01-11"),
        ("1mo", ["2024-01-01", "2024-02-01", "2024-03-01"], "2024-04-01"),
    ],
)
def test_an_export_is_complete_to_the_end_of_its_last_step(tmp_path, period, dates, until):
    state, table = State(tmp_path, period), pd.DataFrame({"node": "a", "date": dates, "count": 3})
    state.load(table)
    assert state.last.until == parse_time(until) + state.settings.grace
    state.load(table, now=parse_time(until) - 1)
    assert state.last.until == -np.inf


def table_of(nodes, span, **columns):
    rows = [(node, date) for date in days(span) for node in nodes]
    return pd.DataFrame(rows, columns=["node", "date"]).assign(count=5, **columns)


def test_an_export_may_be_split_into_files_and_joined_again(tmp_path):
    state = State(tmp_path)
    state.load(table_of("abcdef", range(14)))
    assert len(state.load(table_of("abcd", range(21)), table_of("ef", range(21)))) == 6 * 7
    assert state.load(table_of("abcd", range(21))) == []
    assert state.load(whole := table_of("abcdef", range(21))) == []
    assert state.counts() == recount(whole)


def test_files_of_one_load_that_share_rows(tmp_path):
    state, whole = State(tmp_path), cases("ABCD", "aabb", range(4))
    sent = state.load(whole[:3], whole[1:].assign(node="c"))
    assert {e["key"]: e["node"] for e in sent} == dict(zip("ABCD", "accc", strict=True))
    with pytest.raises(InputError, match=r"1\.csv both have a count of 'x' at 2024-01-01"):
        state.load(table_of("x", range(3)), table_of("x", range(4)))
    edge = pd.DataFrame({"source": "a", "target": "b", "time": days([0])})
    with pytest.raises(InputError, match="both have an edge"):
        state.load(edge, edge)
    removal = edge.assign(key="k", op="remove_edge", time=days([1]))
    assert [e["op"] for e in state.load(edge.assign(key="k"), removal)] == ["edge", "remove_edge"]


@pytest.mark.parametrize("part", [{"node": ["a", "b", "c"]}, {"stratum": ["old", "young"]}])
def test_the_larger_part_of_an_export_withdraws_nothing_of_the_rest(tmp_path, part):
    state, ((column, values),) = State(tmp_path), part.items()
    whole = pd.concat([table_of("abcd", range(9), stratum=s) for s in ("old", "young", "adult")])
    state.load(whole)
    assert state.load(whole[whole[column].isin(values)]) == []
    assert state.load(whole) == []


def test_the_only_case_of_a_node_can_be_withdrawn(tmp_path):
    state, whole = State(tmp_path), cases("ABCD", "abaa", range(4))
    state.load(whole)
    assert [(e["key"], e["value"]) for e in state.load(whole.drop(1))] == [("B", 0)]


@pytest.mark.parametrize("change", ["ids", "strata", "timezone", "hours", "edges", "column"])
def test_loaded_rows_in_another_form_are_refused(tmp_path, change):
    state, before, after = State(tmp_path), table_of("ab", range(9)), table_of("ab", range(12))
    if change == "ids":
        before = (after := cases("ABCDEF", "aabbcc", range(6)))[:5]
        after = after.drop(columns="case_id")
    elif change == "strata":
        before = before.assign(stratum="old")
    elif change == "hours":
        hours = pd.date_range("2024-01-01", periods=99, freq="h")
        before = after = pd.DataFrame({"node": "a", "date": hours, "count": np.arange(99) % 7})
    elif change in ("edges", "column"):
        before = pd.DataFrame({"source": "a", "target": "b", "time": days(range(5))})
        after = before.assign(memo=[None, *"wxyz"]) if change == "column" else before
    state.load(before)
    if change in ("timezone", "hours", "edges"):
        state.settings = Settings(**state.settings.recorded() | {"timezone": "Asia/Tokyo"})
    with pytest.raises(InputError, match="would count twice"):
        state.load(after)


def test_other_strata_and_other_cases_of_the_same_days_are_new(tmp_path):
    state = State(tmp_path)
    for stratum in ("young", "old"):
        assert len(state.load(table_of("ab", range(9), stratum=stratum))) == 18
    for ids in ("ABC", "XYZ"):
        assert len(state.load(cases(ids, "ccc", range(3)))) == 3


def test_an_edge_with_a_key_is_revised_and_may_change_back(tmp_path):
    state, edge = State(tmp_path), {"source": "a", "target": "b", "time": days([0]), "key": "t1"}
    for amount in (100, 200, 100):
        (sent,) = state.load(pd.DataFrame(edge | {"amount": amount}))
        assert sent["attrs"] == {"amount": amount}
    assert state.load(pd.DataFrame(edge | {"amount": 100})) == []


@pytest.mark.parametrize("ahead", [25, 365])
@pytest.mark.parametrize("column", ["date", "reported"])
@pytest.mark.parametrize("alone", [False, True])
def test_one_mistyped_date_does_not_move_time(tmp_path, ahead, column, alone):
    state, end = State(tmp_path, "1d"), parse_time(*days([30]))
    whole = cases(map(str, range(180)), "abcdef" * 30, np.arange(180) // 6)
    whole, slip = (t.assign(reported=t["date"]) for t in (whole, cases("X", "a", [29])))
    slip[column] = days([29 + ahead])
    if alone:
        state.load(whole)
    sent = state.load(slip if alone else pd.concat([whole, slip]))
    assert "X" in {event["key"] for event in sent}
    assert max(state.last.places) < end
    assert state.last.until == (-np.inf if alone else end + state.settings.grace)


def test_a_scan_of_several_streams_is_loaded_as_one_of_a_single_stream(tmp_path):
    state = State(tmp_path, scans=[{"streams": ["x", "y"]}])
    table = pd.concat([table_of("a", range(7), stream=s, denominator=50) for s in "xy"])
    state.load(table)
    assert state.last.until == parse_time(*days([7])) + state.settings.grace
    table.iloc[6, -1] = 49
    (event,) = state.load(table)
    assert (event["total"], event["denominator"]) == (35, 349)


@pytest.mark.parametrize(
    ("scans", "day"), [([{"stream": "x"}, {"stream": "y"}], 10), ([{"streams": ["x", "y"]}], 7)]
)
def test_a_stream_that_lags_holds_back_only_the_scans_that_read_it(tmp_path, scans, day):
    state = State(tmp_path, "1d", scans)
    state.load(table_of("a", range(7), stream="x"), table_of("a", range(10), stream="y"))
    assert state.last.until == parse_time(*days([day])) + state.settings.grace


def test_a_stream_is_not_taken_for_loaded_before_a_scan_reads_it(tmp_path):
    state, (x, y) = State(tmp_path), (table_of("a", range(7), stream=name) for name in "sy")
    with pytest.raises(InputError, match="no scan reads the stream 'y'"):
        state.load(y)
    assert len(state.load(x, y)) == 7
    state.settings = State(tmp_path, scans=[{"streams": ["s", "y"]}]).settings
    assert {event["stream"] for event in state.load(x, y)} == {"y"}
