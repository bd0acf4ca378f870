"""Draws a backtest: the share of outbreaks found, against the incidents a year that it costs."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from graphvigil.stream.errors import InputError

_DASHES = ("-", "--", ":", "-.")


def draw_backtest(results: list[dict[str, Any]], path: Path) -> None:
    scans = defaultdict(list)
    for result in results:
        if "planted" in result:
            scans[result["detector"]].append(result)
    figure = Figure(figsize=(8, 4.5 * len(scans)), layout="constrained")
    for axes, (name, rows) in zip(
        figure.subplots(len(scans), squeeze=False)[:, 0], scans.items(), strict=True
    ):
        kinds = [(p["size"], (p["shape"] == "ramp", p["lasting"])) for p in rows[0]["planted"]]
        sizes, spans = (sorted(set(values)) for values in zip(*kinds, strict=True))
        for i, (size, (ramp, lasting)) in enumerate(kinds):
            shares = [row["planted"][i]["found"] for row in rows]
            style = {
                "color": f"C{sizes.index(size)}",
                "linestyle": _DASHES[spans.index((ramp, lasting)) % 4],
            }
            label = f"size {size:g}, {lasting} period{'s' * (lasting > 1)}{', ramp' * ramp}"
            axes.plot(
                [None if s is None else 100 * s for s in shares], marker="o", label=label, **style
            )
        ticks = [f"{row['recurrence']}\n{row['incidents_per_year']:.2g} a year" for row in rows]
        axes.set_xticks(range(len(rows)), ticks)
        axes.set(xlabel="recurrence, and incidents", ylabel="outbreaks found, %", ylim=(-3, 103))
        axes.set_title(name, parse_math=False)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        axes.grid(axis="y", alpha=0.3)
    try:
        figure.savefig(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
