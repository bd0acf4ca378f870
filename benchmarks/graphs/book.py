"""The whole rule book, standing at once."""

import tempfile
from pathlib import Path

import duckdb

from benchmarks.graphs.rules import IDLE, replayed, settings_of
from graphvigil.files.config import checked, read_yaml
from graphvigil.stream.config import Settings
from tests.support.oracles.book import BOOK, SOURCES, dress
from tests.support.outside import DATA


def book():
    files = [read_yaml(BOOK / f"{name}.yaml") for name in SOURCES]
    detectors = [detector for file in files for detector in file["detectors"]]
    lists = {name: items for file in files for name, items in file.get("lists", {}).items()}
    settings = checked(Settings, {"detectors": detectors, "lists": lists}, BOOK)
    with tempfile.TemporaryDirectory() as folder:
        for name, source in SOURCES.items():
            dress(db := duckdb.connect(config={"threads": 1}), name, DATA / source)
            db.execute(f"COPY edges TO '{(table := Path(folder, 'edges.csv'))}'")
            bare = max(replayed(settings_of(IDLE), table)[0] for _ in range(2))
            rate, alerts = max(replayed(settings, table) for _ in range(2))
            print(
                f"{len(detectors)} rules on {source} as {name}: {rate:,.0f} edges a second, with "
                f"{alerts:,} alerts; ratio {rate / bare:.2f} to {bare:,.0f} without rules"
            )
