"""What the driver and the service ask of a source."""

from collections.abc import Sequence

from graphvigil.stream.settings.connections import SourceSettings
from graphvigil.stream.sources.partitions.partition import Partition, RecordPartition


class Source:
    """Some partitions, and the means to read them. A lasting one is made with what the last commit
    holds of them, by key, and goes on from there. This plain one reads nothing by itself."""

    def __init__(self, *partitions: Partition) -> None:
        self.partitions: Sequence[Partition] = partitions
        self.gaps: list[str] = []
        """What it has had to skip, in words. The service takes these, and raises them."""
        self.settings: SourceSettings | None = None
        """Its entry among the `sources` of the configuration, if it has one."""

    def read(self, *, only_empty: bool) -> bool:
        """Give its partitions what is there, without waiting; with `only_empty`, only those that
        have nothing waiting. Returns whether there was any."""
        return False

    def lag(self) -> dict[RecordPartition, int]:
        """Records, or bytes of a file, not yet read. Called from other threads."""
        return {}

    def trouble(self) -> str | None:
        """Why the source cannot be read just now. Called from other threads."""
        return None

    def gone(self) -> str | None:
        """Why no more records can come from it as things stand, if none can."""
        return self.trouble()

    def end(self) -> None:
        """The service is about to exit as idle: say what is left unread."""

    def close(self) -> None:
        """Let go of its files and connections."""
