import random
import re

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.scoring.patterns.conditions import Values, holds, passes
from graphvigil.scoring.patterns.syntax import KEYWORDS
from graphvigil.scoring.patterns.templates import EDGE, NODE, TemplateError, template_from
from graphvigil.scoring.rules.contradictions import contradiction
from graphvigil.scoring.rules.plan import Limits
from graphvigil.scoring.rules.planning import plan_for
from graphvigil.scoring.rules.rule import rule_from

LOCATED = r" at (its end|(line \d+, )?column \d+): "


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("Triangle", "a-b, b-c, c-a"),
        ("star:4", "hub-1, hub-2, hub-3"),
        ("cycle:4", "(a)--(b)--(c)--(d)--(a)"),
        ("a:host-b", "(a)-(b), (a:'host')"),
        ('(a {team: "red", up: true})-b', "a-b WHERE a.team = red AND a.up = 1"),
        ("a-b-a", "a-b"),
        ("a->b", "()-[]->()"),
        ("(a)-[:X|Y]->(b)", "(a)-[p]->(b) where p.type in [Y, 'X']"),
        ("(a)-[{port: 22}]-(b)", "a-[p]-b where 22 = p.port"),
        ("a-[*..3]->b", "a-[ * 1 .. 3 ]->b"),
        ("a:x:y-b", "a:x-b, a:y"),
        ("a-b where a.x not in [1]", "a-b where not (a.x = 1)"),
        ("a-b where a.x<-1", "a-b where a . `x` < -1.0"),
        # Words that have become keywords keep the meaning that they had.
        ("not-or where not.in = or and or.x = not", "a-b where a.in = 'or' and b.x = 'not'"),
        ("1-2 where 1.5 > 3 and 2.load = b", "a-b where a.'5' > 3 and b.load = 'b'"),
    ],
)
def test_spellings_of_one_template(text, same):
    assert template_from(text) == template_from(same)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("(a:x)-b-c, a!-c where a.id starts with 'x' or a.load > 1", True),
        ("a-[p]-b", True),
        ("a-->b", False),
        ("a-[:X]-b", False),
        ("a-[]-b, a-[]-b", False),
        ("a-[*2]-b", False),
        ("a-b where a.x = b.x", False),
    ],
)
def test_what_the_simple_graph_can_settle(text, plain):
    assert template_from(text).plain == plain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("triangel", "unknown template"),
        ("clique:7", "from 2 to 6"),
        ("cycle:2", "from 3 to 6"),
        ("a-b, c-d", "column 6: .* must connect"),
        ("a-b, b!-c", "must connect"),
        ("a-b, a!-b", "both required and forbidden"),
        ("a-[:X]->b, b!<--a", "both required and forbidden"),
        ("a-a, a-b", "linked to itself"),
        ("a-b-b", "linked to itself"),
        ("a-b-", "at its end"),
        ("a<->b", "column 2: an edge points one way"),
        ("a-b\nwhere c.load > 1", "line 2, column 7: it names c"),
        ("a-b where a.load > high", "column 20: this needs a number"),
        ("a-b-c-d-e-f-g", "column 13: .*2 to 6 nodes"),
        ("a-[*]->b", "1 to 8 edges"),
        ("a-[*2..9]->b", "1 to 8 edges"),
        ("a-[*8]-b-[*8]-c-d", "16 edges at most"),
        ("a-[p]-b-[p]-c", "used twice"),
        ("a-[p]-b-p", "both a node and an edge"),
        ("a-b, a!-[*2]-b", "only a single edge"),
        ("a-[p]-b, a!-[q:X]-b where p.time < q.time", "absent edge cannot be compared"),
        ("a-b where a.id in cidr('10.0.0/8')", "not a network"),
        ("a-b where a.id < b.id", "ids are text"),
        ("a-b where a.load", "a comparison belongs here"),
        ("a-b where 1 < 2", "two constants"),
        ("a-b where upper(a.x) > 2", "column 11: the functions are abs, round"),
        ("a-[p]-b where hour(p.time + 1) > 2", r"hour\(\) takes a field"),
        ("a-[p]-b where weekday(p.time) in [0, 6]", "1 for Monday"),
        ("a-[p]-b where weekday(p.time) = Sat", "needs a number"),
        ("a-[p]-b where p.x < prev(p.x)", "reads a path"),
        ("a-[p*2]-b where p.x < prev(a.x)", "reads a path"),
        ("a-[p*3]-b where p.x < prev(prev(p.x))", "one edge"),
        ("a-b where a.id =~ [" + "x," * 16 + "y]", "column 52: .* 16 regular expressions"),
        ("a-b where a.id =~ 'a)(b'", "column 19: RE2 cannot"),
        (r"a-b where a.id =~ '(a)\1'", "RE2 cannot"),
        (r"a-b where a.id =~ '\bsvc'", "backspace"),
        pytest.param("a-b where " + "abs(" * 5000 + "a.x" + ")" * 5000 + " = 1", "nested", id="f"),
        pytest.param("a-[p*..8]-b where p.x + a.x in [" + "1," * 999 + "1]", "too long", id="wide"),
        ("a-b where sum(a.x) > 2", "belongs in `having`"),
        pytest.param("a-b where " + "not " * 5000 + "a.x = 1", "nested", id="deep"),
        pytest.param("a-b where a.x" + " + 1" * 5000 + " > 1", "nested", id="long"),
        pytest.param("a-b" + " " * 100_000 + "-c", "characters at most", id="huge"),
    ],
)
def test_a_bad_template_says_where_and_why(text, message):
    with pytest.raises(TemplateError, match=message) as caught:
        template_from(text)
    assert re.search(LOCATED, str(caught.value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": ["payor"]}, "the nearest is payer"),
        ({"having": "count(distinct payor) > 1"}, "column 16: .* the nearest is payer"),
        ({"having": "p.amount > 1"}, r"such as sum\(p.amount\)"),
        ({"having": "total(p.amount) > 1"}, "the functions are"),
        ({"having": "count >"}, "at its end"),
        ({"having": "count(distinct q) > 1"}, "a path, not one edge"),
    ],
)
def test_a_bad_group_says_why(options, message):
    with pytest.raises(TemplateError, match=message):
        rule_from(template_from("(payer)-[p]->(b)-[q*2]->(c)"), 60, **options)


WORDS = """( ) [ ] { } , : | - -- --> <-- -[ ]-> ]- !- * *2..3 . a b c p a.x p.x b.id p.time 1
-2.5 1e99 "t" ' where and or not in is null starts with contains cidr "::/0" = != < >= + / count sum
distinct % abs round lower size hour weekday prev =~ '(a+)+$' '\\' `\\d`"""
SAMPLES = [
    "( a : x ) -[ p : T *2..3 ]-> ( b { k : 1 } ) , b !- c -- a where p.x >= 1 + a.x / 2",
    "a --> b <-- c where not ( a.x in [ 1 , 't' ] or b.id in cidr ( '::/0' ) ) and a.x = c.x",
    "a -[ p *2 ]- b where abs ( p.x % 2 ) < prev ( p.x ) and hour ( p.time ) in [ 1 , 2 ]",
    "a - b where lower ( a.x ) =~ 'x.*' or size ( lower ( b.id ) ) = round ( a.x / 2 )",
]


def read_or_located(text, having=None):
    try:
        rule = rule_from(template_from(text), 60, having=having)
    except TemplateError as error:
        assert re.search(LOCATED, str(error)), error  # noqa: PT017
        return False
    contradiction(rule)
    return len(plan_for(rule, Limits()).anchors) > 0


def test_mangled_templates_give_a_plan_or_a_located_error():
    draw, read = random.Random(0), 0
    for _ in range(3000):
        words = draw.choice(
            [*SAMPLES, "count ( distinct a ) > 1 or sum ( p.x ) / count < 2"]
        ).split()
        grouped = words[0] == "count"
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(words))
            words[at : at + draw.randint(0, 2)] = draw.sample(WORDS.split(), draw.randint(0, 1))
        text = draw.choice([" ", " ", ""]).join(words)
        read += read_or_located("a-[p]->b", text) if grouped else read_or_located(text)
    assert read > 200


@given(st.text('ab-!,():{}[]*|.<>=1 "where\n', max_size=20) | st.text(max_size=20))
def test_any_text_gives_a_plan_or_a_located_error(text):
    assert read_or_located(text) in (True, False)
    assert read_or_located("a-b", text) in (True, False)


def passing(condition, *values):
    (role, _) = template_from(f"a-b where {condition}").roles
    found = holds(role, lambda _: Values.of(values), len(values))
    return [value for value, passed in zip(values, found, strict=True) if passed]


def test_text_stays_text():
    assert passing('a.v = "1.10"', "1.10", "1.1") == ["1.10"]
    assert passing('a.v != "1.1"', "1.10", "1.1", None) == ["1.10"]
    long = ["9007199254740993", "9007199254740992"]
    assert passing(f'a.v = "{long[0]}"', *long) == passing(f"a.v = {long[0]}", *long) == long[:1]
    assert passing("a.id = 1.10", "1.10", "1.1") == ["1.10"]
    assert passing("a.v = 007", "007", "7", 7.0) == ["007"]


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (r'"CORP\\admin"', r"CORP\admin"),
        (r'"CORP\admin\user"', r"CORP\admin\user"),
        (r'"C:\\"', "C:\\"),
        (r"'it\'s \"so\"'", 'it\'s "so"'),
        (r'"\t\b\n\r\f\\n"', "\t\b\n\r\f\\n"),
        (r'"\u00e9\ud83d\ude00\U0001F600\ud800"', "é😀😀\ufffd"),
        (r"`CORP\tom``s\`", "CORP\\tom`s\\"),
    ],
)
def test_strings_take_the_escapes_of_cypher(written, text):
    assert passing(f"a.v = {written}", text, written[1:-1] + "x") == [text]


@given(st.text(min_size=1) | st.text("\\\"'`nu0 .\n", min_size=1) | st.sampled_from(KEYWORDS))
def test_a_graph_keeps_any_text(text):
    graph = nx.DiGraph()
    graph.add_node(text, where=[(text, "=", text)])
    graph.add_edge(text, text + "2", type=text)
    template = template_from(graph)
    assert list(template.parts) == [text, text + "2"]
    assert template.roles[0] == {passes(NODE, text, "in", [text])}
    assert template.links[0].conditions == {passes(EDGE, "type", "in", [text])}


def test_text_that_spells_a_number_is_one_beside_a_number():
    assert passing("a.v > 10", "10.50", "9.5", "many", 11.0, None) == ["10.50", 11.0]
    assert passing('a.v > "10.50"', 10.5, 11.0) == [11.0]
    assert passing("a.v = 10.5", "10.50", 10.5, "x") == ["10.50", 10.5]
    assert passing('a.v = "10.50"', 10.5, "10.5") == [10.5]


def test_a_missing_value_fails_even_under_not():
    assert passing("not a.v > 1", 0.0, 2.0, None) == [0.0]
    assert passing("a.v is null or not a.v in [x]", "x", "y", None) == ["y", None]


def test_tests_on_text():
    assert passing("a.v starts with 10", "10-a", 1001.0, 210.0) == ["10-a", 1001.0]
    assert passing("a.v ends with 'é' and a.v contains 'af'", "cafe\u0301", "é") == ["cafe\u0301"]
    hosts = ["10.1.2.3", "010.001.002.000", "::ffff:10.0.0.1", "fd00::1", "11.0.0.1", "db", "10"]
    assert passing("a.id in [cidr('10.0.0.0/8'), cidr('fd00::/8')]", *hosts) == hosts[:4]


def test_a_node_has_each_of_its_labels():
    labels = Values.of(["Person;Admin", "Person", "Admin ; Person", "Personal", None])
    template = template_from("(a:Person)-(b:Person:Admin)-(c:Admin|Personal)")
    assert template.playable(lambda _: labels, 5).tolist() == [7, 1, 7, 4, 0]


@pytest.mark.parametrize(
    ("where", "never"),
    [
        ("a.x > 5 and a.x < 3", True),
        ("a.x = red and a.x = blue", True),
        ("a.x = red and a.x > 1", True),
        ("a.x is null and a.x != 1", True),
        ("p.type = X and p.type in [Y, Z]", True),
        ("hour(p.time) >= 22 and hour(p.time) < 6", True),
        ("hour(p.time) >= 22 and weekday(p.time) < 6", False),
        ("abs(a.x) > 5 and a.x < 3", False),
        ("a.x > 5 and a.x < 5.001", False),
        ("a.x >= 5 and 5 >= a.x and a.x != '5'", False),
        ("a.x > 5 and b.x < 3", False),
        ("a.x != red and a.x != blue", False),
        ("a.x * 2 = 7 and a.x > 3", False),
    ],
)
def test_conditions_that_exclude_each_other(where, never):
    assert bool(contradiction(rule_from(template_from(f"a-[p]->b where {where}")))) == never


def test_a_graph_keeps_its_direction_and_edge_data():
    graph = nx.MultiDiGraph()
    graph.add_node("the payer", label="person", where=[("age", "<", 18)])
    graph.add_edge("the payer", 2, type="PAYS", currency="EUR", where=[("amount", ">", 9.5)])
    graph.add_edge("the payer", 2)
    graph.add_edge(2, "the payer", label="OWES", forbidden=True)
    template = template_from(graph)
    assert (
        template
        == template_from(template.text)
        == template_from(
            "(a:person)-[p:PAYS {currency: EUR}]->(b), a-->b, b!-[:OWES]->a "
            "where a.age < 18 and p.amount > 9.5"
        )
    )
