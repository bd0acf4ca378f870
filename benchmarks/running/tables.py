"""Reading tables, against pandas, and at ten times the size."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.common import peak_megabytes, timed


def _write(kind, rows, path):
    """Edges among 100,000 accounts, or counts over 1,000 days."""
    rng, row = np.random.default_rng(0), np.arange(rows)
    ids = pa.array([f"acct{i}" for i in range(100_000)])
    if kind == "edges":
        source, target = (ids.take(rng.integers(0, len(ids), rows)) for _ in range(2))
        amount = rng.integers(1, 10**6, rows) / 100
        columns = {"source": source, "target": target, "time": 10**9 + row // 10, "amount": amount}
    else:
        day, node = np.divmod(row, rows // 1000)
        date = np.datetime64("2018-01-01") + day
        columns = {"date": date, "node": ids.take(node), "count": rng.poisson(5, rows)}
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))


def _reader(name):
    if name == "pandas":
        import pandas as pd

        def read(path):
            """The least that a script would do: parse, and number the ids and dates."""
            frame = pd.read_csv(path)
            ids = [frame[column] for column in ("source", "target", "node") if column in frame]
            return pd.factorize(pd.concat(ids)), "date" in frame and pd.to_datetime(frame["date"])

        return read
    from graphvigil.files.inputs import Input
    from graphvigil.stream.config import Settings

    settings = Settings(detectors=[{"name": "d", "scan": {"stream": "cases"}}])
    return lambda path: sum(map(len, Input(path, settings).batches(named=False)))


def _in_a_process(*arguments):
    command = [sys.executable, "-m", "benchmarks.running.tables", *map(str, arguments)]
    return [float(figure) for figure in subprocess.check_output(command).split()]


def tables():
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("edges", "counts"):
            for rows in (10**6, 10**7):
                _in_a_process(kind, path := Path(folder) / "table.csv", rows)
                (cpu, peak), (theirs, their_peak) = (
                    _in_a_process(r, path) for r in ("ours", "pandas")
                )
                print(
                    f"{kind}, {rows:,} rows in {path.stat().st_size / 1e6:.0f} MB: {cpu:.2f} s, "
                    f"{peak:.0f} MB; pandas {theirs:.2f} s, {their_peak:.0f} MB; "
                    f"{theirs / cpu:.1f} times as fast",
                    flush=True,
                )


if __name__ == "__main__":
    what, path, *rows = sys.argv[1:]
    if rows:
        _write(what, int(rows[0]), path)
    else:
        read, before = _reader(what), peak_megabytes()
        with timed() as spent:
            read(path)
        print(spent.cpu, peak_megabytes() - before)
