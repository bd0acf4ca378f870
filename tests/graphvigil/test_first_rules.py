"""The rules that `init` writes."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from graphvigil.commands.first_rules import _rare_count
from graphvigil.files.config import load_settings, read_yaml
from tests.support.outside import data
from tests.support.running import cli, lines

START, DAY = 1_600_000_000, 86400


def rules_for(folder, table):
    """Run `init`, and leave only the rules in what it wrote."""
    cli("init", table, "-o", config := folder / "graphvigil.yaml")
    written = read_yaml(config)
    written["detectors"] = [d for d in written["detectors"] if "subgraph" in d]
    config.write_text(json.dumps(written))
    return config, [detector.name for detector in load_settings(config).detectors]


def fired(config, table):
    alerts = lines(cli("replay", config, table).stdout)
    return Counter(alert["detector"] for alert in alerts if alert["status"] == "firing")


def ordinary(prefix, **columns):
    """5,000 edges among 200 nodes, over five days."""
    random = np.random.default_rng(0)
    ends = {end: [f"{prefix}{n}" for n in random.integers(200, size=5000)] for end in "st"}
    times = START + np.sort(random.integers(5 * DAY, size=5000))
    values = {name: draw(random) for name, draw in columns.items()}
    return pd.DataFrame({"source": ends["s"], "target": ends["t"], "time": times, **values})


PAYMENTS = (
    ordinary("acct-", **{"Amount Paid": lambda random: random.lognormal(4, 1, 5000).round(2)}),
    [(f"in-{n}", "mule", 10) for n in range(60)]
    + [("mule", f"out-{n}", 10) for n in range(60)]
    + [(a, b, 1e6) for a, b in ("ab", "bc", "ca")],
    ["fan-in", "fan-out", "ring", "pass-through"],
)
FLOWS = (
    ordinary(
        "10.0.0.",
        src_port=lambda random: random.integers(1024, 65536, 5000),
        dst_port=lambda random: random.choice([22, 80, 443], 5000),
        bytes=lambda random: random.integers(10_000, size=5000),
    ),
    [("10.1.0.1", f"10.0.0.{n}", 1, 22, 60) for n in range(60)]
    + [("10.1.0.2", "10.0.0.1", 1, n, 60) for n in range(60)]
    + [("10.1.0.3", "10.0.0.1", 1, 443, 1e6)],
    ["host-sweep", "port-scan", "large-transfer"],
)


@pytest.mark.parametrize(("usual", "planted", "names"), [PAYMENTS, FLOWS], ids=["pay", "flows"])
def test_rules_fit_the_columns_are_calm_and_find_what_is_planted(tmp_path, usual, planted, names):
    usual.to_csv(tmp_path / "usual.csv", index=False)
    config, written = rules_for(tmp_path, tmp_path / "usual.csv")
    assert written == names
    assert max(fired(config, tmp_path / "usual.csv").values(), default=0) <= 1
    rows = [(a, b, START + n, *more) for n, (a, b, *more) in enumerate(planted)]
    pd.DataFrame(rows, columns=usual.columns).to_csv(tmp_path / "odd.csv", index=False)
    assert set(fired(config, tmp_path / "odd.csv")) == set(names)


@pytest.mark.parametrize("seed", range(20))
def test_the_threshold_of_a_count_is_the_highest_that_any_window_has(seed):
    groups, members, times = np.random.default_rng(seed).integers([3, 60, 40], size=(300, 3)).T
    counts = (
        len(set(members[(groups == group) & (times <= time) & (times >= time - 10)]))
        for group, time in zip(groups, times, strict=True)
    )
    assert _rare_count(groups, members, times, 10, 0) == max(counts)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "hundreds_of_periods"), [("amlsim", 1), ("darpa", 6)])
def test_they_fire_rarely_on_real_data(tmp_path, name, hundreds_of_periods):
    config, _ = rules_for(tmp_path, table := data(name) / "edges.csv.gz")
    assert max(fired(config, table).values(), default=0) <= hundreds_of_periods


def test_init_says_what_it_leaves_unused_and_takes_an_amount_of_any_name(tmp_path):
    payments = PAYMENTS[0][::20].rename(columns={"Amount Paid": "montant (€)"})
    payments.assign(devise=["EUR"] * 200 + ["JPY"] * 50).to_csv(path := tmp_path / "p.csv")
    said = cli("init", path, "-o", tmp_path / "a.yaml").stderr
    assert "give --column amount=NAME" in said
    assert "No detector uses the edges' 'devise', 'montant (€)'." in said
    init = "init", path, "--column=amount=Montant (€)", "-o"
    said = cli(*init, config := tmp_path / "b.yaml").stderr
    assert [d.name for d in load_settings(config).detectors][-4:] == PAYMENTS[2]
    assert "No detector uses the edges' 'devise'." in said
    assert "`devise` has 'EUR', 'JPY'" in said
    assert "currency" not in cli(*init, tmp_path / "c.yaml", "--where=devise=EUR").stderr
