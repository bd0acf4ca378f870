"""A batch behaves as the list of its events does."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.columns import batch_of, events_of
from graphvigil.stream.events.schema import Count, Edge, Heartbeat, Node, RemoveEdge, RemoveNode

_ids, _times = st.sampled_from("abcde"), st.integers(0, 9).map(float)
_maybe = st.none() | _ids
_attrs = st.dictionaries(_ids, _maybe | _times, min_size=1)
EVENTS = st.lists(
    st.builds(Node, _ids, _maybe, _attrs, _maybe, time=_times)
    | st.builds(Edge, _ids, _ids, st.none() | _attrs, _maybe, _maybe, time=_times, event_id=_maybe)
    | st.builds(Count, _ids, _maybe, _times, stratum=_maybe, time=_times)
    | st.builds(RemoveEdge, _ids, _ids, time=_times)
    | st.builds(RemoveNode, _ids, time=_times)
    | st.builds(Heartbeat, _maybe, time=_times),
    max_size=12,
)


def listed(batch):
    return list(events_of(batch))


@given(st.lists(EVENTS, max_size=3), st.randoms())
def test_joining_slicing_choosing_and_compacting_keep_the_events(parts, draw):
    events, batch = [e for part in parts for e in part], Batch.join(list(map(batch_of, parts)))
    assert listed(batch) == events
    start, stop = sorted(draw.randint(0, len(events)) for _ in range(2))
    assert listed(batch[start:stop]) == listed(batch[start:stop].compact()) == events[start:stop]
    assert listed(Batch.join([batch[start:], batch[:start]])) == events[start:] + events[:start]
    rows = np.array(draw.sample(range(len(events)), stop), int)
    assert listed(batch[rows]) == [events[row] for row in rows]
    texts = batch[rows].compact().texts
    assert len(set(texts)) == len(texts)
