"""Where a scan's periods lie in the day, the week and the year."""

from graphvigil.scanstats.history.baselines import Calendar
from graphvigil.stream.events.times import DAY, WEEK, YEAR, Periods


def cycles_of(length: float) -> list[tuple[float, int]]:
    """The span and the slots of each cycle below a year that is longer than a period."""
    daily = [(DAY, min(24, round(DAY / length)))] if length <= DAY / 2 else []
    return daily + ([(WEEK, 7)] if length <= DAY else [])


def lags_of(length: float) -> list[int]:
    """The periods back to the same time on the earlier days that it may be like."""
    days = [*range(1, 8), 14] if length <= DAY / 2 else [7, 14, 21] if length <= DAY else []
    return [round(day * DAY / length) for day in days]


def calendar_of(periods: Periods, period: int) -> Calendar:
    start, end = periods.start(period), periods.start(period + 1)
    middle = periods.on_the_wall((start + end) / 2)
    spans = [*(span for span, _ in cycles_of(periods.length)), YEAR]
    return Calendar([middle % span / span % 1 for span in spans], (end - start) / periods.length)
