"""Limits on the exact search that proves a cluster the best: an amount of work, or the time that a
user has granted."""

import math
import time

import numpy as np

from graphvigil.runtime.arrays import Array


class Budget:
    """A limit on the work of a proof, in steps that each cost about as much as following an edge.
    It reads no clock, so what a proof finds does not depend on the machine's speed or load."""

    def __init__(self, steps: float) -> None:
        self.meter: Array = np.array([steps, 0.0])
        """The budget as kernels read it: the steps left, and 1 once another thread has called
        `stop`."""

    @property
    def steps(self) -> float:
        """The number of steps that the proof may still take."""
        return max(0.0, float(self.meter[0]))

    @property
    def seconds(self) -> float | None:
        """The seconds that the proof may still take, or None if its time is not limited."""
        return None

    @property
    def spent(self) -> bool:
        """Whether the budget has run out or been stopped, so that the proof must end."""
        return bool(self.meter[0] <= 0 or self.meter[1])

    def spend(self, steps: float) -> None:
        """Take steps of work off the budget."""
        self.meter[0] -= steps

    def stop(self) -> None:
        """Make the exact search for the best cluster give up, as if its budget of work were spent.
        Any thread may call this."""
        self.meter[1] = 1


class TimeLimit(Budget):
    """A proof's budget of so many seconds from now. It is the only clock that a scan reads."""

    def __init__(self, seconds: float) -> None:
        super().__init__(math.inf)
        self._deadline = time.monotonic() + seconds

    @property
    def seconds(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    @property
    def spent(self) -> bool:
        return super().spent or not self.seconds
