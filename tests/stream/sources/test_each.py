"""Records that wrap a list of records."""

import json

from graphvigil.stream.events.batch import ABSENT, EDGE
from graphvigil.stream.settings.connections import SourceSettings
from graphvigil.stream.sources.decoding.decoders import decoder_for
from graphvigil.stream.sources.partitions.partition import Records
from graphvigil.stream.sources.partitions.positions import Position


def test_each_item_is_a_record_and_is_refused_alone():
    rule = {"op": "edge", "fields": {"source": "by", "target": "of"}}
    source = SourceSettings(file="log.json", each="body.Records", map=[rule])
    items = [{"by": "a", "of": "b"}, {"by": "-", "of": "c"}, {"by": "b", "of": "d"}]
    wrappers = [{"body": {"Records": items}}, {"body": {"Records": []}}, {"body": 1}]
    values = [json.dumps(wrapper).encode() for wrapper in wrappers]
    batch = decoder_for(source, None)(Records(values, lambda at: Position(at, at, ""), 0.0), 0.0)
    assert batch["offset"].tolist() == [0, 0, 0, 1, 2]
    assert batch[(batch["op"] == EDGE) & (batch["fault"] == ABSENT)].spelt("target") == ["b", "d"]
    assert batch.faults() == {
        1: "the record's `by` is '-', which names no node",
        4: "the record has no list at `body.Records`, which `each` names",
    }
