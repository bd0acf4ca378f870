"""Writes this folder's files again: an invented island, its people, and four years of cases.

Given another folder and a seed, it draws the cases again there.
"""

import csv
import json
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import shapely

FOLDER = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
RATES = {"0-39": 4e-5, "40-69": 2e-4, "70+": 1.4e-3}
"""Cases for a person and year."""
FIRST, DAYS = date(2021, 1, 1), 1461
random = np.random.default_rng(3)

turns = np.linspace(0, 2 * np.pi, 70, endpoint=False)
reach = 1 + 0.16 * np.sin(3 * turns) + 0.07 * np.cos(7 * turns)
coast = shapely.Polygon(np.c_[-30 + 0.7 * reach * np.cos(turns), 45 + 0.3 * reach * np.sin(turns)])
centres = shapely.points(random.uniform(coast.bounds[:2], coast.bounds[2:], (400, 2)))
centres = centres[shapely.contains(coast, centres)][:48]
for _ in range(4):
    cells = shapely.voronoi_polygons(shapely.multipoints(centres), extend_to=coast, ordered=True)
    districts = shapely.set_precision(shapely.intersection(shapely.get_parts(cells), coast), 1e-4)
    centres = shapely.centroid(districts)
districts = districts[np.argsort(shapely.get_x(centres))]
ids = [f"D{number:02}" for number in range(1, 49)]

retired = np.arange(48) >= 43
river = shapely.intersects(districts, shapely.LineString([(-30.45, 45.1), (-30.1, 44.93)]))
shares = np.where(retired[:, None], [0.25, 0.35, 0.4], [0.5, 0.39, 0.11])
before = (random.uniform(8000, 24000, (48, 1)) * shares).round()
after = (before * random.uniform(0.95, 1.12, (48, 3))).round()

cases, random = [], np.random.default_rng(int(sys.argv[2])) if sys.argv[2:] else random
for day in range(DAYS):
    onset = FIRST + timedelta(day)
    people = before + (after - before) * np.clip((day - 182) / 1096, 0, 1)
    risk = np.where(river & (date(2023, 6, 1) <= onset < date(2023, 9, 1)), 5, 1)
    counts = random.poisson(people * list(RATES.values()) * risk[:, None] / 365.25)
    for district, age in np.argwhere(counts).repeat(counts[counts > 0], axis=0):
        reported = onset + timedelta(int(random.geometric(0.3)))
        cases.append([f"C{len(cases) + 1:04}", ids[district], list(RATES)[age], onset, reported])

features = [
    {"type": "Feature", "properties": {"district": name}, "geometry": shape.__geo_interface__}
    for name, shape in zip(ids, shapely.orient_polygons(districts), strict=True)
]
lines = ",\n".join(map(json.dumps, features))
(FOLDER / "districts.geojson").write_text(
    f'{{"type": "FeatureCollection", "features": [\n{lines}\n]}}\n'
)
censuses = [
    [name, year, age, int(number)]
    for year, numbers in ((2021, before), (2024, after))
    for name, own in zip(ids, numbers, strict=True)
    for age, number in zip(RATES, own, strict=True)
]
for file, header, rows in (
    ("cases.csv", ["case_id", "district", "age", "onset", "reported"], cases),
    ("population.csv", ["district", "year", "age", "population"], censuses),
):
    with (FOLDER / file).open("w", newline="") as table:
        csv.writer(table, lineterminator="\n").writerows([header, *rows])
print(f"{len(cases)} cases; the river runs through {', '.join(np.array(ids)[river])}")
