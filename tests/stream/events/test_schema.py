import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.stream.events.batch import OPS
from graphvigil.stream.events.columns import events_of
from graphvigil.stream.events.decoding import decode
from graphvigil.stream.events.schema import Edge
from tests.support.engines import batch, engine_of

NOW = 1.7e9


@pytest.mark.parametrize(
    "time",
    [1583107200, "1583107200", "2020-03-02", "2020-03-02t00:00:00z", "2020-03-02T01:00:00+01:00"],
)
def test_spellings_of_a_time_and_of_an_id(time):
    raw = json.dumps({"op": "edge", "time": time, "source": 7, "target": "07", "bytes": 10})
    assert list(events_of(decode([raw.encode()], NOW))) == [Edge("7", "07", time=1583107200.0)]


@pytest.mark.parametrize("key", ["timestamp", "ts", "@timestamp", "date"])
def test_other_names_of_the_time(key):
    edge = {"op": "edge", "source": "a", "target": "b", key: "2020-03-02"}
    assert batch([edge, edge | {"time": 7}], NOW)["time"].tolist() == [1583107200, 7]


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"", "empty"),
        (b'{"op": "edge"', "truncated"),
        (b'{"op": "node", "id": "\xff"}', "UTF-8"),
        (b"[]", "Expected `object`"),
        (b'{"op": "link"}', "`op` is one of"),
        (b'{"op": "edge", "source": "a"}', "`target`"),
        (b'{"op": "node", "id": ""}', "`id` must have"),
        (b'{"op": "node", "id": true}', r"\$.id"),
        (b'{"op": "node", "id": "a", "attrs": {"x": [1]}}', "attrs"),
        (b'{"op": "node", "id": "a", "attrs": {"x": 1e308}}', "`x` must be"),
        (b'{"op": "node", "id": "a", "time": "yesterday"}', "cannot read the time 'yesterday'"),
        (b'{"op": "node", "id": "a", "time": 1700000000000}', "milliseconds"),
        (b'{"op": "node", "id": "a", "time": "2100-01-01"}', "in the future"),
        (b'{"op": "count", "node": "a", "value": NaN}', "malformed"),
        (b'{"op": "count", "node": "a", "value": 1, "total": 1}', "not both"),
        (b'{"op": "count", "node": "a", "count": 5}', "goes in `value`"),
        (b'{"op": "count", "node": "a", "baseline": -1}', "negative"),
        pytest.param(b" " * 1_000_001, "larger than", id="large"),
        pytest.param(b'{"x":' + b"[" * 100_000, "nested", id="deep"),
    ],
)
def test_a_bad_event_gets_its_reason(raw, reason):
    good = b'{"op": "count", "node": "a"}'
    ((row, found),) = decode([good, raw, good], NOW).faults().items()
    assert (row, bool(re.search(reason, found))) == (1, True), found


_ids = st.sampled_from("abcd")
_numbers = st.floats(allow_nan=False) | st.integers(-3, 30)
_anything = st.none() | st.booleans() | _numbers | st.text(max_size=3)
_fields = {
    **dict.fromkeys(["id", "source", "target", "node"], _ids),
    "op": st.sampled_from(OPS),
    "time": st.integers(-50, 50) | _anything,
}
_extras = {
    **dict.fromkeys(["value", "baseline", "label", "event_id"], _anything),
    "attrs": st.dictionaries(_ids, _anything),
}


@settings(max_examples=150)
@given(st.lists(st.fixed_dictionaries(_fields, optional=_extras), max_size=25))
def test_any_event_is_applied_or_set_aside(events):
    detectors = [
        {"name": "d", "subgraph": {"template": "a-b"}},
        {"name": "s", "scan": {"stream": "s", "period": 5, "statistic": "kulldorff"}},
    ]
    monitor = Monitor({"detectors": detectors})
    json.dumps(monitor.feed(events) + monitor.finish(), allow_nan=False)
    outcomes = engine_of(monitor).admission.outcomes
    taken = sum(count for (_, outcome), count in outcomes.items() if outcome != "rejected")
    assert taken + len(monitor.rejected) == len(events)
