"""Tables as the events that they give."""

import time

from graphvigil.files.inputs import Inputs
from graphvigil.stream.config import Settings
from graphvigil.stream.events.columns import events_of
from graphvigil.stream.events.times import format_time

SCAN = [{"name": "d", "scan": {"stream": "cases"}}]


def saved(folder, text, name="t.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def events(source, totals=False, **options):
    settings = Settings(**{"detectors": SCAN} | options)
    (one,) = Inputs([source], settings, totals=totals).each
    return [event for batch in one.batches(named=False) for event in events_of(batch)]


def merged(paths, settings, totals=False):
    """As `send` would publish them."""
    releases = Inputs(paths, settings, totals=totals).source(time.time()).merged()
    return [event for release in releases for event in events_of(release.batch)]


def day(event):
    return format_time(event.time).removesuffix("T00:00:00Z")


MARCH_13 = 1584057600.0


SETTINGS = Settings(detectors=[{"name": "d", "scan": {"stream": "cases"}}])
