"""The stored form of a batch."""

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.stream.events.batch import ABSENT, ATTRIBUTE, NUMBER_COLUMNS, TEXT_COLUMNS, Batch
from graphvigil.stream.records import Record


class BatchRecord(Record):
    """A batch of events as it is stored, by columns. A column in which every value is absent is
    left out."""

    op: Array
    place: Array
    columns: dict[str, Array]
    attributes: dict[str, Array]
    texts: list[str]


def record_of(batch: Batch) -> BatchRecord:
    """Return the stored form of a batch, with the columns that the engine reads."""
    if len(batch.texts) > 4 * len(batch):
        batch = batch.compact()
    columns = {n: batch[n].copy() for n in NUMBER_COLUMNS if not np.isnan(batch[n]).all()}
    columns |= {n: batch[n].copy() for n in TEXT_COLUMNS if (batch[n] != ABSENT).any()}
    columns |= {"undated": batch["undated"].copy()} if batch["undated"].any() else {}
    attributes = {name: batch.attrs[name].copy() for name in ATTRIBUTE.names or ()}
    return BatchRecord(
        batch["op"].copy(), batch["place"].copy(), columns, attributes, list(batch.texts)
    )


def batch_from(record: BatchRecord) -> Batch:
    """Rebuild a batch from its stored form."""
    batch = Batch.blank(len(record.op), texts=record.texts)
    for name, column in {"op": record.op, "place": record.place, **record.columns}.items():
        batch[name][:] = column
    batch.attrs = np.empty(len(record.attributes["row"]), ATTRIBUTE)
    for name in ATTRIBUTE.names or ():
        batch.attrs[name] = record.attributes[name]
    return batch
