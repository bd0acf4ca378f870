"""What a configuration would have made of history: its alerts, and the outbreaks it would find."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphvigil import loading
from graphvigil.files.inputs import Inputs
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.detector import ScanDetector
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.detectors.scan.trials import Outcome, Plan, backtest
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import YEAR, format_duration
from graphvigil.terminal import progress_bar

log = logging.getLogger(__name__)


class Readings(list[Reading]):
    def keep(self, reading: Reading) -> None:
        """A map that does not change is held once."""
        if (
            self
            and self[-1].linked == reading.linked
            and np.array_equal(self[-1].edges, reading.edges)
        ):
            reading = replace(reading, linked=self[-1].linked, edges=self[-1].edges)
        self.append(reading)


def backtested(
    settings: Settings, inputs: Inputs, plan: Plan, recurrences: Sequence[float]
) -> dict[str, Any]:
    """Without `recurrences`, a scan is tried at its own, at a quarter of that and at four times."""
    driver = Driver(engine := Engine(settings))
    scans, opened = engine.detectors.of(ScanDetector), Counter[str]()
    readings = {scan.name: Readings() for scan in scans}
    for scan in scans:
        scan.divert = readings[scan.name].keep
        if min(recurrences, default=np.inf) <= scan.settings.period:
            raise InputError(f"--recurrence: it must be longer than the period of {scan.name}")

    def note() -> None:
        alerts = driver.take().alerts
        opened.update(a.detector for a in alerts if a.kind != "health" and a.status == "firing")

    loading.replay(driver, inputs, note)
    years = (engine.clock.reached - driver.began) / YEAR
    results: list[dict[str, Any]] = [
        {
            "detector": d.name,
            "incidents": opened[d.name],
            "incidents_per_year": opened[d.name] / years if years > 0 else None,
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
                outcome = backtest(tried, readings[scan.name], plan, progress)
            if not outcome.periods:
                count = len(readings[scan.name])
                raise InputError(
                    f"{scan.name} was still warming up after the {count} periods given"
                )
            results.append({"detector": scan.name, **_summary(tried, plan, outcome)})
    return {"results": results}


def _summary(settings: ScanSettings, plan: Plan, outcome: Outcome) -> dict[str, Any]:
    planted = []
    for lasting in plan.lasting:
        for size, trials in outcome.found.items():
            hits = [hit for hit in trials if hit and hit[0] < lasting]
            delay, overlap = np.mean(hits, axis=0).tolist() if hits else (None, None)
            found = len(hits) / len(trials) if trials else None
            facts = {"size": size, "lasting": lasting, "trials": len(trials), "found": found}
            planted.append(facts | {"delay": delay, "overlap": overlap})
    return {
        "recurrence": format_duration(round(settings.period / settings.alpha, 3)),
        "periods": outcome.periods,
        "incidents": outcome.opened,
        "incidents_per_year": outcome.opened / outcome.periods * YEAR / settings.period,
        "share_firing": outcome.firing / outcome.periods,
        "planted": planted,
    }
