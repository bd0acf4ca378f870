"""Runs a configuration over history, to count its alerts and the planted outbreaks it finds."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphvigil.api import loading
from graphvigil.files.inputs import Inputs
from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.labels import EventLabel, matched
from graphvigil.stream.detectors.scan.analysis.backtest import Outcome, PlantedOutbreak, backtest
from graphvigil.stream.detectors.scan.detector import ScanDetector
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import YEAR, format_duration
from graphvigil.stream.state.shelves import ScratchShelf
from graphvigil.terminal import progress_bar

log = logging.getLogger(__name__)


class KeptPeriods(list[Reading]):
    """A list of a scan detector's input for each finished time period, kept so that a backtest can
    analyse it many times."""

    def keep(self, reading: Reading) -> None:
        """Append one time period's scan input. If its graph equals that of the period before, the
        two share one copy."""
        if (
            self
            and self[-1].linked == reading.linked
            and np.array_equal(self[-1].edges, reading.edges)
        ):
            reading = replace(reading, linked=self[-1].linked, edges=self[-1].edges)
        self.append(reading)


class Backtested(NamedTuple):
    """The result that `backtest` prints, and the first and the last time of its history."""

    result: dict[str, Any]
    span: tuple[float, float]


def backtested(
    settings: Settings,
    inputs: Inputs,
    plan: PlantedOutbreak,
    recurrences: Sequence[float],
    labels: Sequence[EventLabel],
    pool: Executor,
    cluster: Executor | None = None,
) -> Backtested:
    """Replay historical inputs, and report each detector's incidents and how well they match the
    known events in `labels`.

    A scan is tried at each of `recurrences` (times between false alarms), or else at its own, a
    quarter of it and four times it. Its planted outbreaks run on the `pool`. The other detectors
    work on the `cluster`, if there is one.
    """
    driver = Driver(engine := Engine(settings, cluster, shelf=ScratchShelf()))
    scans, alerts = engine.detectors.of(ScanDetector), defaultdict[str, list[Alert]](list)
    readings = {scan.name: KeptPeriods() for scan in scans}
    for scan in scans:
        scan.divert = readings[scan.name].keep
        if min(recurrences, default=np.inf) <= scan.settings.period:
            raise InputError(f"--recurrence: it must be longer than the period of {scan.name}")

    def note() -> None:
        for alert in driver.take().alerts:
            alerts[alert.detector] += [alert] * (alert.kind != "health")

    loading.replay(driver, inputs, note)
    years = (engine.clock.reached - driver.began) / YEAR
    opened = {d.name: sum(a.status == "firing" for a in alerts[d.name]) for d in engine.detectors}
    results: list[dict[str, Any]] = [
        {
            "detector": d.name,
            "incidents": opened[d.name],
            "incidents_per_year": opened[d.name] / years if years > 0 else None,
            **_labelled(alerts[d.name], labels, d.delay),
        }
        for d in engine.detectors
        if d not in scans
    ]
    for scan in scans:
        period, own = scan.settings.period, scan.settings.period / scan.settings.alpha
        for recurrence in sorted(set(recurrences)) or [
            r for r in (own / 4, own, own * 4) if r > period
        ]:
            likelihood = scan.settings.compiled.likelihood
            if likelihood and likelihood.test.high <= 0:
                log.warning("%s looks for deficits, but only excesses are planted.", scan.name)
            tried = scan.settings.model_copy(update={"recurrence": recurrence})
            with progress_bar(f"{scan.name}, {format_duration(recurrence)}", "periods") as progress:
                outcome = backtest(tried, readings[scan.name], plan, progress, pool)
            if not outcome.periods:
                count = len(readings[scan.name])
                raise InputError(
                    f"{scan.name} was still warming up after the {count} periods given"
                )
            results.append({"detector": scan.name, **_summary(tried, outcome)})
            results[-1] |= _labelled(outcome.alerts, labels, 0.0)
    return Backtested({"results": results}, (driver.began, engine.clock.reached))


def _summary(settings: ScanSettings, outcome: Outcome) -> dict[str, Any]:
    planted = []
    for (shape, lasting, size), trials in outcome.found.items():
        hits = [hit for hit in trials if hit]
        delay, overlap = np.mean(hits, axis=0).tolist() if hits else (None, None)
        found = len(hits) / len(trials) if trials else None
        facts = {"shape": shape, "size": size, "lasting": lasting, "trials": len(trials)}
        planted.append(facts | {"found": found, "delay": delay, "overlap": overlap})
    return {
        "recurrence": format_duration(round(settings.period / settings.alpha, 3)),
        "periods": outcome.periods,
        "incidents": outcome.opened,
        "incidents_per_year": outcome.opened / outcome.periods * YEAR / settings.period,
        "share_firing": outcome.firing / outcome.periods,
        "planted": planted,
    }


def _labelled(alerts: list[Alert], labels: Sequence[EventLabel], reach: float) -> dict[str, Any]:
    if not labels:
        return {}
    match, names = matched(alerts, labels, reach), dict.fromkeys(label.name for label in labels)
    delays = [delay for delay in match.delays.values() if delay is not None]
    return {
        "labels": {
            "events": len(names),
            "found": len(match.delays),
            "delay_seconds": float(np.median(delays)) if delays else None,
            "unmatched_incidents": match.unmatched,
            "by_event": [
                {"name": n, "found": n in match.delays, "delay_seconds": match.delays.get(n)}
                for n in names
            ],
        }
    }
