"""Simulated streams, and a quick way to run a scan over them."""

from dataclasses import replace
from itertools import pairwise

import networkx as nx
import numpy as np

from graphvigil.runtime.progress import quietly
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner
from graphvigil.stream.detectors.scan.reading import Amendment, Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import DAY, format_time

SIDE = 6
GRID = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(SIDE, SIDE)).edges)
IDS = [f"{node:02}" for node in range(SIDE**2)]
WEEKDAYS = np.array([1.4, 1.2, 1.1, 1.1, 1.0, 0.5, 0.3])


def calm(kind, periods, seed=0):
    """Counts by day and node, with no outbreak."""
    random, days = np.random.default_rng(seed), np.arange(periods)[:, None]
    level = random.lognormal(2, 1, len(IDS)) * np.ones((periods, 1))
    weekly, yearly = WEEKDAYS[days % 7], 1 + 0.7 * np.sin(days * 2 * np.pi / 365)
    rates = {
        "Poisson": level,
        "negative binomial, size 3": level * random.gamma(3, 1 / 3, level.shape),
        "negative binomial, size 0.7": level * random.gamma(0.7, 1 / 0.7, level.shape),
        "weekly": level * weekly,
        "yearly": level * yearly,
        "weekly, yearly and size 8": level * weekly * yearly * random.gamma(8, 1 / 8, level.shape),
        "mostly zeros": np.full(level.shape, 0.05),
        "0.1 cases a day": np.full(level.shape, 0.1 / len(IDS)),
    }
    return rates.keys() if kind is None else random.poisson(rates[kind]).astype(float)


KINDS = list(calm(None, 1))


def readings(counts):
    for day, row in enumerate(counts):
        yield Reading(day, {IDS[v]: float(row[v]) for v in np.flatnonzero(row)}, {}, IDS, GRID)


def in_parts(parts):
    """The readings of some streams or strata, given each one's counts by its name."""
    each = zip(*map(readings, parts.values()), strict=True)
    for whole, own in zip(readings(sum(parts.values())), each, strict=True):
        yield replace(whole, parts=dict(zip(parts, own, strict=True)))


def watch(counts, late=None, **options):
    """The alerts, the problems of all periods, and the scanner. `late` counts come two periods
    after their own."""
    settings = ScanSettings(stream="cases", **options)
    scanner, alerts, problems = Scanner.new("d", settings), [], []
    for reading in readings(counts):
        if late is not None and (day := reading.period - 2) >= 0:
            amended = [
                Amendment(day, IDS[v], counts[day, v], counts[day, v] + late[day, v])
                for v in np.flatnonzero(late[day])
            ]
            reading.amendments.extend(amended)
        raised, troubles = scanner.step(settings, reading, quietly)
        alerts, problems = alerts + raised, problems + list(troubles)
    return alerts, problems, scanner


def flows(seed, hours=40, attack=36):
    """Clients call servers. In one hour, six of them also call each other along a chain."""
    random, clients = np.random.default_rng(seed), [f"pc-{i:03}" for i in range(150)]
    servers = {pc: ["dns", *(f"srv-{s}" for s in random.choice(6, 2, False))] for pc in clients}
    busy, chain = random.lognormal(1, 0.5, len(clients)), random.choice(clients, 6, False).tolist()
    events = []
    for hour in range(hours):
        pairs = [
            (client, random.choice(servers[client]))
            for client, calls in zip(
                clients, random.poisson(busy * random.gamma(8, 1 / 8, 150)), strict=True
            )
            for _ in range(calls)
        ]
        pairs += [tuple(random.choice(clients, 2, False)) for _ in range(random.poisson(0.3))]
        pairs += list(pairwise(chain)) * 10 * (hour == attack)
        times = np.sort(1000 * DAY + 3600 * (hour + random.random(len(pairs))))
        events += [
            {"op": "edge", "time": time, "source": a, "target": b, "attrs": {"bytes": 900}}
            for time, (a, b) in zip(times, random.permutation(pairs).tolist(), strict=True)
        ]
    return events, set(chain)


PATCH = [14, 15, 20]


NAMES = {IDS[node] for node in PATCH}


def about_the_patch(counts, since, **options):
    alerts = watch(counts, **options)[0]
    return [a for a in alerts if NAMES & set(a.nodes) and a.time > format_time(since * DAY)]


def steady(periods, mean=20):
    return np.random.default_rng(0).poisson(mean, (periods, len(IDS))).astype(float)
