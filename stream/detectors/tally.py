"""The counts of one period."""

import math

from stream.events import Count


class Tally:
    def __init__(self) -> None:
        self.counts: dict[str, float] = {}
        self.baselines: dict[str, float] = {}
        self._total_times: dict[str, float] = {}
        self._baseline_times: dict[str, float] = {}

    def add(self, event: Count) -> float:
        """Returns the change in the node's count. Of two totals or baselines, the later wins."""
        node, time = event.node, event.time
        if event.baseline is not None and time >= self._baseline_times.get(node, -math.inf):
            self.baselines[node], self._baseline_times[node] = event.baseline, time
        before = self.counts.get(node, 0.0)
        if event.total is None:
            self.counts[node] = before + (1.0 if event.value is None else event.value)
        elif time >= self._total_times.get(node, -math.inf):
            self.counts[node], self._total_times[node] = event.total, time
        return self.counts[node] - before
