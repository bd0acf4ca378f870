"""Where a scan's periods lie in the day, the week and the year."""

from graphvigil.scanstats.surveillance.baseline.cycles import Calendar, Rhythm
from graphvigil.stream.events.times import DAY, WEEK, YEAR, Periods


def rhythm_of(length: float) -> Rhythm:
    """Return how periods of `length` seconds fit into the day, the week and the year."""
    days = [*range(1, 8), 14] if length <= DAY / 2 else [7, 14, 21] if length <= DAY else []
    cycles = [(slots, span / length) for span, slots in _cycles_of(length)]
    return Rhythm(cycles, YEAR / length, [round(day * DAY / length) for day in days])


def calendar_of(periods: Periods, period: int) -> Calendar:
    """Return where a period's middle lies in the day, week and year, by the local clock."""
    start, end = periods.start(period), periods.start(period + 1)
    middle = periods.on_the_wall((start + end) / 2)
    spans = [*(span for span, _ in _cycles_of(periods.length)), YEAR]
    return Calendar(
        period, [middle % span / span % 1 for span in spans], (end - start) / periods.length
    )


def _cycles_of(length: float) -> list[tuple[float, int]]:
    """Return the daily and weekly cycles that apply to periods of `length` seconds, each as (its
    seconds, the number of bins that it is divided into)."""
    daily = [(DAY, min(24, round(DAY / length)))] if length <= DAY / 2 else []
    return daily + ([(WEEK, 7)] if length <= DAY else [])
