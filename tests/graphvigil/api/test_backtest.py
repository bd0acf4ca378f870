import json
from functools import partial
from pathlib import Path

import pytest

from graphvigil.commands.offline import backtest as command
from graphvigil.runtime.processes import Processes
from tests.support.inputs.cases import PATH, noisy
from tests.support.running import cli, write_config, write_lines


@pytest.fixture
def backtest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write_config(tmp_path, detectors=[{"name": "d", "scan": {"stream": "cases"}}])
    events = write_lines(Path("events.jsonl"), PATH + noisy(range(45), [25, 26, 35]))
    return lambda *more, **how: cli("backtest", config, events, "--recurrence=1000d", *more, **how)


def test_ramps_are_planted_beside_steps(backtest):
    (result,) = json.loads(backtest("--trials=3", "--size=5", "--nodes=2", "--format=json").stdout)[
        "results"
    ]
    kinds = [(p["shape"], p["lasting"], p["found"]) for p in result["planted"]]
    assert kinds == [("step", 1, 1), ("step", 4, 1), ("ramp", 4, 1)]
    assert result["planted"][2]["delay"] > result["planted"][1]["delay"]


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, "circles"])
def test_other_processes_give_the_same_results(backtest, monkeypatch, tmp_path, model):
    if model:
        text = Path(__file__).parents[3].joinpath("configs/circles.apdl").read_text()
        scan = {"stream": "cases", "model": {"text": text}}
        write_config(tmp_path, detectors=[{"name": "d", "scan": scan}])
        places = [
            {"op": "node", "id": n, "time": 0, "attrs": {"x": ord(n), "y": 0}} for n in "abcdefgh"
        ]
        events = Path("events.jsonl")
        events.write_text("".join(json.dumps(p) + "\n" for p in places) + events.read_text())
    printed = []
    for cores in (1, 2):
        monkeypatch.setattr(command, "cores", lambda cores=cores: cores)
        monkeypatch.setattr(command, "Processes", partial(Processes, patience=0))
        printed.append(backtest("--trials=5", "--size=0.7", "--nodes=2", "--format=json").stdout)
    assert printed[0] == printed[1]
    assert any(0 < kind["found"] < 1 for kind in json.loads(printed[0])["results"][0]["planted"])


def test_known_events_are_found_or_missed(backtest):
    Path("known.csv").write_text(
        "name,node,start,end\nfirst,c,1970-01-26,1970-01-28\nfirst,h,1970-01-25,\n"
        "quiet,a,1970-02-01,1970-02-10\nbefore,d,,1970-01-20\n"
    )
    options = "--trials=0", "--labels=known.csv"
    (result,) = json.loads(backtest(*options, "--format=json").stdout)["results"]
    labels = result["labels"]
    assert (labels["events"], labels["found"], labels["unmatched_incidents"]) == (3, 1, 1)
    assert labels["by_event"][0] == {"name": "first", "found": True, "delay_seconds": 2 * 86400}
    assert "unmatched incidents" in backtest(*options).stdout
    assert backtest(*options, "--format=csv").stdout.splitlines()[1].endswith(",3,1,172800.0,1")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("host\nc\n", "`node`"),
        ("node\n", "no rows"),
        ("node,start,end\nc,1970-02-01,1970-01-01\n", "line 2: its `end` is before"),
        ("node,start\nc,soon\n", "soon"),
    ],
)
def test_a_faulty_table_of_events_is_refused(backtest, text, cause):
    Path("known.csv").write_text(text)
    assert cause in backtest("--labels=known.csv", code=2).stderr
