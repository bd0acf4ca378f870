"""The interface of a source of events, as the driver and the service use it."""

from collections.abc import Sequence

from graphvigil.stream.settings.connections import SourceSettings
from graphvigil.stream.sources.partitions.partition import Partition, RecordPartition


class Source:
    """A source of events: its partitions, and the means to read records into them.

    A source that outlasts a restart is built with its partitions' committed positions, and goes on
    from them. This base class reads nothing by itself.
    """

    def __init__(self, *partitions: Partition) -> None:
        self.partitions: Sequence[Partition] = partitions
        self.gaps: list[str] = []
        """A message for each stretch of input that had to be skipped. The service raises them as
        alerts."""
        self.settings: SourceSettings | None = None
        """The source's entry under `sources` in the configuration, if it has one."""

    def read(self, *, only_empty: bool) -> bool:
        """Read the records that have arrived into the queues of the source's partitions, without
        waiting, and return whether there were any. With `only_empty`, skip partitions whose queues
        still hold events."""
        return False

    def lag(self) -> dict[RecordPartition, int]:
        """Return each partition's unread records, or a file's unread bytes. Any thread may call
        this."""
        return {}

    def trouble(self) -> str | None:
        """Return the reason why the source cannot be read just now, or None. Any thread may call
        this."""
        return None

    def gone(self) -> str | None:
        """Return the reason why no more records can come, such as a missing file, or None."""
        return self.trouble()

    def end(self) -> None:
        """Log any input that is left unread, just before the service exits as idle."""

    def close(self) -> None:
        """Close the source's files and connections."""
