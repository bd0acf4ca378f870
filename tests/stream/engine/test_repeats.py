"""The set of event ids, against a plain one."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.stream.engine.repeats import EventIds
from graphvigil.stream.events.digests import digests


@given(st.integers(0, 10**6))
def test_an_id_is_known_until_its_time_is_forgotten(seed):
    draw, ids, plain = np.random.default_rng(seed), EventIds(), {}
    for step in range(30):
        names = [f"id {n}" for n in np.unique(draw.integers(3000, size=draw.integers(1, 200)))]
        known = ids.known(digests(names))
        for name, found in zip(names, known, strict=True):
            assert found or plain.get(name, -99) <= step - 10
            assert not found or name in plain
        until = step + int(draw.integers(3))
        if not known.all():
            ids.add(np.sort(digests(names)[~known]), until)
        plain |= {name: until for name, found in zip(names, known, strict=True) if not found}
        ids.forget(step - 10)
    ids.forget(40)
    assert not len(ids)


def test_digests_never_change_since_they_are_stored():
    assert digests(["", "a", "ab", "a\0", "né \U0001f600"]).tolist() == [
        -2152535657050944081,
        6774081908283191102,
        -6020944321587015513,
        -9020832766335910868,
        3206829156386758652,
    ]
