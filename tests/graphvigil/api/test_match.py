import csv
import json
import re
import shlex
from datetime import timedelta

import networkx as nx
import pandas as pd
import pytest

import graphvigil
from graphvigil import InputError
from tests.support.programs.broker import ROOT
from tests.support.running import cli, write_lines

RULES = ROOT / "configs" / "rules"
PAYMENTS = "match", "--edges", RULES / "payments.csv"
RING = "--template", "(a)-[:PAYS*3..5]->(a)", "--within", "30d"
FAN_IN = "--template", "(payer)-[p]->(payee)", "--group-by", "payee", "--having", "count >= 10"


def result(*arguments):
    return json.loads(cli(*arguments, "--format=json").stdout)


def test_top_cuts_the_list_and_not_the_count():
    found = result(*PAYMENTS, *RING, "--top", "1")
    assert found["match_count"] == 2
    assert [match["nodes"] for match in found["matches"]] == [["acme", "birch", "cedar"]]


def test_groups_are_listed_with_what_made_them_meet_the_condition():
    found = result(*PAYMENTS, *FAN_IN, "--ignore", "grocer", "--all")
    (group,) = found["matches"]
    assert (found["match_count"], group["roles"]) == (1, {"payee": "mule"})
    assert (group["aggregates"], group["match_count"], len(group["edges"])) == (
        {"count": 10},
        11,
        11,
    )


def test_csv_has_a_row_for_each_edge_or_group():
    rows = list(csv.DictReader(cli(*PAYMENTS, *RING, "--format=csv").stdout.splitlines()))
    assert [row["match"] for row in rows] == list("1112222")
    assert (rows[0]["source"], rows[0]["amount"], rows[0]["role_a"]) == ("acme", "1500", "acme")
    rows = list(csv.DictReader(cli(*PAYMENTS, *FAN_IN, "--format=csv").stdout.splitlines()))
    assert [(row["payee"], row["count"]) for row in rows] == [("grocer", "10"), ("mule", "10")]


def test_a_file_of_events_is_a_history_too(tmp_path):
    ends = {"source": "a", "target": "b"}
    events = [{"op": "edge", "time": 1, **ends}, {"op": "remove_edge", "time": 2, **ends}]
    events += [{"op": "edge", "time": 3, "source": "b", "target": "c"}]
    events += [{"op": "edge", "time": 4, "source": "c", "target": "d"}]
    file = write_lines(tmp_path / "events.jsonl", events)
    (match,) = result("match", "--edges", file, "--template", "x-->y-->z")["matches"]
    assert match["roles"] == {"x": "b", "y": "c", "z": "d"}


@pytest.mark.parametrize(
    ("template", "options", "message"),
    [
        ("(a)-[:PAY]->(b)", {}, "the nearest that occurs is `PAYS`"),
        ("(a:bank)-->(b)", {}, "No node has the label `bank`"),
        ("a-->b where a.amount > 5", {}, "edges have that attribute"),
        ("a-[p]->b", {"having": "sum(p.amuont) > 5"}, "the nearest that occurs is `amount`"),
        ("a-[p]->b where p.amount > 5 and p.amount < 1", {}, "can never match"),
        ("a-b", {"max_matches": 3}, "more than 3 matches"),
    ],
)
def test_what_cannot_be_right_is_refused(template, options, message):
    with pytest.raises(InputError, match=message):
        graphvigil.match(edges=RULES / "payments.csv", template=template, **options)


def test_a_window_needs_times():
    with pytest.raises(InputError, match="need edges with a `time`"):
        graphvigil.match(nx.path_graph(3), "a-b", within="1d")


def test_check_refuses_a_slip_that_the_history_shows_and_not_a_name_that_may_yet_come(tmp_path):
    def check(template, **expected):
        rule = {"name": "r", "subgraph": {"template": template, "alert": "any-match"}}
        config = {"history": str(RULES / "payments.csv"), "detectors": [rule]}
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        return cli("check", tmp_path / "c.yaml", **expected)

    assert "is valid" in check("(a)-[:REFUNDS]->(b)").stdout
    assert "the nearest that occurs is `PAYS`" in check("(a)-[:pays]->(b)", code=2).stderr


def test_a_hub_that_cuts_a_search_short_is_named(caplog):
    found = graphvigil.match(nx.star_graph(200), "path:3", max_work=1000, top=1)
    assert found["hubs"] == ["0"]
    assert "Matches through 0 may be missing" in caplog.text


def test_graphs_keep_their_direction_their_parallel_edges_and_their_data():
    graph = nx.MultiDiGraph([(0, 1, {"label": "pay", "amount": 5}), (1, 2), (0, 2), (2, 3), (2, 3)])
    graph.nodes[0]["label"] = ["person", "admin"]
    templates = [
        (nx.DiGraph(["ab", "bc", "ca"]), 0),
        (nx.DiGraph(["ab", "bc", "ac"]), 1),
        (nx.Graph([("a", "b", {"label": "pay", "amount": 5})]), 1),
        (nx.Graph([("a", "b", {"label": "pay", "amount": 6})]), 0),
        (nx.MultiGraph(["ab", "ab"]), 1),
        ("(a:person:admin)-->(b)", 2),
    ]
    for template, count in templates:
        assert graphvigil.match(graph, template)["match_count"] == count
    with pytest.raises(InputError, match="give a DiGraph"):
        graphvigil.match(nx.Graph(graph), "a-->b")


def test_a_frame_gives_what_its_file_does():
    frame = pd.read_csv(RULES / "payments.csv", parse_dates=["time"]).sample(frac=1, random_state=0)
    found = graphvigil.match(edges=frame, template=RING[1], within=timedelta(days=30))
    assert found == result(*PAYMENTS, *RING)


def test_long_numbers_in_a_table_stay_apart(tmp_path):
    edges = tmp_path / "edges.csv"
    edges.write_text("source,target,card\na,b,9007199254740993\nb,c,9007199254740992\n")
    for where, count in [
        ("p.card = q.card", 0),
        ("q.card = 9007199254740993", 0),
        ("p.card != q.card", 1),
    ]:
        found = graphvigil.match(edges=edges, template=f"a-[p]->b-[q]->c where {where}")
        assert found["match_count"] == count


def test_the_example_rules_find_what_was_planted_and_nothing_else():
    def fired(config, file):
        alerts = map(json.loads, cli("replay", RULES / config, RULES / file).stdout.splitlines())
        found = ((a["detector"], a["evidence"]) for a in alerts if a["status"] == "firing")
        return [(name, e.get("group") or e["matches"][0]["roles"]) for name, e in found]

    assert fired("laundering.yaml", "payments.csv") == [
        *[("ring", {"a": "acme"}), ("fan-in", {"payee": "mule"}), ("fan-out", {"payer": "mule"})]
    ]
    assert dict(fired("intrusion.yaml", "flows.csv")) == {
        "pivot": {"host": "10.0.1.5"},
        "port-sweep": {"scanner": "10.0.1.5"},
    }


def test_the_tutorial_shows_what_is_printed(monkeypatch):
    monkeypatch.chdir(RULES)
    page = (ROOT / "docs" / "tutorial-rules.md").read_text()
    shown = re.findall(r"^\$ graphvigil (.*?)\n(.*?)```", page, re.M | re.S)
    assert len(shown) == 3
    for command, printed in shown:
        assert cli(*shlex.split(command)).stdout.startswith(printed)


def matched(tmp_path, rows, template, **options):
    (path := tmp_path / "edges.csv").write_text(rows.replace(" / ", "\n") + "\n")
    found = graphvigil.match(edges=path, template=template, **options)["matches"]
    return ["".join(match["nodes"]) for match in found]


@pytest.mark.parametrize("amounts", [("900", "1150%"), ("low", "high")])
def test_numbers_that_a_rule_cannot_read_are_refused(tmp_path, amounts):
    rows = "source,target,amount / a,b,{} / c,d,{}".format(*amounts)
    with pytest.raises(InputError, match=r"`amount` is '\S+' on an edge"):
        matched(tmp_path, rows, "a-[p]->b where p.amount > 1000")


def test_a_word_among_numbers_is_only_pointed_out(tmp_path, caplog):
    rows = "source,target,amount / a,b,5000 / c,d,pending"
    assert matched(tmp_path, rows, "a-[p]->b where p.amount > 1000") == ["ab"]
    assert "`amount` is 'pending' on an edge" in caplog.text


def test_null_is_not_compared(tmp_path):
    with pytest.raises(InputError, match="is null"):
        matched(tmp_path, "source,target,x / a,b,", "a-[p]->b where p.x = null")


@pytest.mark.parametrize(
    ("name", "others"), [("app_version", "1.9"), ("icd9", "1.2"), ("x", "1.10.2"), ("x", "V70.0")]
)
def test_codes_keep_their_spelling(tmp_path, name, others):
    rows = f"source,target,{name} / a,b,1.10 / c,d,1.1 / e,f,{others}"
    assert matched(tmp_path, rows, f'a-[p]->b where p.{name} = "1.10"') == ["ab"]
    assert matched(tmp_path, rows, f"a-[p]->b where p.{name} = 1.1") == ["ab", "cd"]


def test_amounts_are_equal_whatever_their_spelling(tmp_path):
    rows = "source,target,amount / a,b,1.10 / b,c,1.1"
    assert matched(tmp_path, rows, "a-[p]->b-[q]->c where p.amount = q.amount") == ["abc"]


def test_the_numbers_of_a_multigraphs_parallel_edges_are_no_keys():
    edges = nx.to_pandas_edgelist(nx.MultiDiGraph(["ab", "bc", "ca", "ca"]), edge_key="key")
    found = graphvigil.match(edges=edges.assign(time=1e9), template="a-[*3]->a", within="1d")
    assert found["match_count"] == 2


def test_keys_that_take_other_pairs_edges_away_are_pointed_out(tmp_path, caplog):
    rows = "source,target,key / a,b,web / b,c,web / c,a,web"
    assert matched(tmp_path, rows, "a-[*3]->a") == []
    assert "--column key=none" in caplog.text
    assert matched(tmp_path, rows, "a-[*3]->a", columns={"key": "none"}) == ["abc"]


def test_steps_that_all_fall_in_one_window_as_seconds_are_refused(tmp_path):
    rows = "source,target,time / " + " / ".join(f"n{n},n{n + 1},{n}" for n in range(9))
    with pytest.raises(InputError, match=r"step numbers.*--time-unit"):
        matched(tmp_path, rows, "a-->b-->c", within="7d")
    assert len(matched(tmp_path, rows, "a-->b-->c", within="7d", time_unit="d")) == 8


def test_a_type_in_two_spellings_is_pointed_out(tmp_path, caplog):
    assert matched(tmp_path, "source,target,type / a,b,wire / b,c,Wire", "a-[:wire*2]->c") == []
    assert "'Wire' and 'wire' are two" in caplog.text
