"""How many pages the attacks of a real flow log make, and how fast a long list of episodes is."""

import subprocess
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from benchmarks.common import DATA, timed
from graphvigil.files.config import load_settings
from graphvigil.files.labels import read_labels
from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.labels import matched
from tests.support.durable import NOW, Durable
from tests.support.oncall import links, rule, unlinks
from tests.support.running import COMMAND
from tests.support.web import serving

FLOWS, LABELS = DATA / "darpa/edges.csv.gz", DATA / "darpa/labels.csv"


def episodes():
    """Replays `darpa` with the configuration of `init`. An attack's incidents are those that name
    one of its hosts at its time, and a large attack has 1,000 flows or more."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "graphvigil.yaml")
        subprocess.run([*COMMAND, "init", FLOWS, "-o", config], check=True, capture_output=True)
        run = subprocess.run([*COMMAND, "replay", config, FLOWS], check=True, capture_output=True)
        labels = read_labels(LABELS, load_settings(config))
    alerts = msgspec.json.Decoder(Alert).decode_lines(run.stdout)
    alerts, joined = [alert for alert in alerts if alert.kind != "health"], {}
    for alert in alerts:
        joined |= {name: alert.episode for name, e in joined.items() if e in alert.merged_episodes}
        joined[alert.incident] = alert.episode
    found, sizes = (
        matched(alerts, labels, 300).incidents,
        pd.read_csv(LABELS).groupby("name")["flows"].max(),
    )
    for attack in sizes.index[sizes >= 1000]:
        own = [joined[incident] for incident, attacks in found.items() if attack in attacks]
        print(f"{attack}: {len(own)} incidents in {len(set(own))} episodes")
    count, ids = len(set(joined.values())), len({alert.episode for alert in alerts})
    print(f"{len(joined)} incidents in {count} episodes, {count / len(joined):.2f} times as many")
    print(f"{ids - count} more episodes were reported and then merged")


def episode_list(state="state"):
    """The API's answers over 100,000 incidents, of which half are open and a fifth are in pairs."""
    rules = [rule("x"), rule("y", severity="critical", tags="rare")]
    with tempfile.TemporaryDirectory() as name:
        state = state if "://" in state else Path(name, state)
        with Durable(state, Settings(detectors=rules)) as durable:
            for start in range(0, 90_000, 9000):
                pairs = [(f"a{n}", f"b{n}") for n in range(start, start + 9000)]
                for events in (
                    links("x", *pairs) + links("y", *pairs[:1000]),
                    unlinks(*pairs[::2]),
                ):
                    durable.feed(events)
                    durable.driver.flush(NOW, idle=True)
                    durable.commit()
            durable.checkpoint()
            print(f"{durable.store.rows('SELECT count(*) FROM register')[0][0]:,} incidents")
        with serving(Path(name), state=state, detectors=rules) as api:
            api("POST", "silences", 201, json={"tag": "rare", "duration": "1h", "reason": "Load."})
            wall, base = _seconds(api, "incidents")
            print(f"incidents: {wall:.3f} s; CPU {base:.3f} s")
            for query in ("", "open=false", "order=newest", "tag=none", "node=a7", "offset=80000"):
                wall, cpu = _seconds(api, f"episodes?{query}")
                print(f"episodes?{query}: {wall:.3f} s; CPU {cpu:.3f} s, {cpu / base:.1f} times")


def _seconds(api, path):
    spans = []
    for _ in range(7):
        with timed() as spent:
            api.get(path)
        spans.append((spent.wall, spent.cpu))
    return np.median(spans, axis=0)
