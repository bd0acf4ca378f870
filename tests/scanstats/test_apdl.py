import re

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphvigil
from graphvigil.scanstats.apdl.model import compile_model
from graphvigil.scanstats.apdl.syntax import ApdlError
from tests.support.oracles.scans import (
    ABOVE,
    KNOWN,
    LEVELS,
    NORMAL,
    POISSON,
    RAISED,
    Case,
    hypotheses,
    problems,
    program,
)

GRAPH = Case(2, 25).as_graph()
SIZE = "constrain(S is connected and |S| <= 4)"
PLAIN = program(hypotheses(POISSON, *KNOWN, RAISED), SIZE)
TEXTS = [problem.text for problem in problems(40, 12, 4)]


def scanned(text, **options):
    return graphvigil.scan(GRAPH, text, replicates=0, **options)


def nodes_of(*lines):
    return set(scanned(program("maximize poisson(S)", SIZE, *lines))["clusters"][0]["nodes"])


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("null", "x").replace("alternative", "null").replace("q", "λ"),
        re.sub(r"\bS\b", "T", PLAIN)
        .replace("C, B", "B, C")
        .replace("C(v) ~", "B(v) ~")
        .replace("* B(v)", "* C(v)"),
        program(SIZE, hypotheses(POISSON, *KNOWN), "constrain(1 < q)"),
        program(hypotheses(POISSON, 1, "(1 + 2 * q)", 1, "constrain(q ≥ 0)"), SIZE),
        program(hypotheses("C(v) follows Poisson(B(v) * 2 * {} / 2)", *KNOWN, RAISED), SIZE),
        "\r\n".join(f"{line}\u00a0 # note" for line in PLAIN.replace("    ", "\t").split("\n")),
        program(
            SIZE,
            "real q\nconstrain(q > 1)\nh = {H1, H0}",
            "for v in V:\n  if h != H0 and v ∈ S:\n    m = q * B(v)\n  else:\n    m = B(v)",
            "  C(v) ~ Poisson(m)",
        ),
    ],
    ids=lambda _: "",
)
def test_only_the_structure_counts(text):
    assert scanned(text) == scanned(None, statistic="poisson", max_size=4)


@pytest.mark.parametrize(
    "model",
    [
        (*LEVELS, "constrain(0 < o < q)"),
        ("a", "q * a", "a", RAISED),
        ("a", "(o + q)", "o", "constrain(q > 0)"),
    ],
)
def test_each_way_to_write_inside_against_outside(model):
    text = program(hypotheses(POISSON, *model), SIZE)
    assert scanned(text) == scanned(None, statistic="kulldorff", max_size=4)


def test_a_factor_below_one_scans_for_a_deficit():
    result = scanned(PLAIN.replace("q > 1", "q < 1"), explain=True)
    assert "deficit" in result["explanation"]["statistic"]
    assert all(cluster["relative_risk"] < 1 for cluster in result["clusters"])


def test_loops_and_conditions_constrain_as_sets_do():
    hot = min(nodes_of())
    for line in (
        f"for v in {{{hot}}}: constrain(v not in S)",
        f"for v in V:\n  if v in {{'{hot}'}}: constrain(not v in S)",
        f"for v in S: constrain(v not in {{{hot}}})",
        f"int k = 0\nif k < 1: constrain(|S intersect {{{hot}}}| <= k)",
        f"constrain(S subset of V minus {{{hot}}})",
    ):
        assert nodes_of(line) == nodes_of(f"constrain({hot} ∉ S)") != nodes_of()
    users = nodes_of('for v in S: constrain(label(v) == "user" or N(v) > 99)')
    assert users == nodes_of('constrain(S ⊆ {v in V: label(v) != "host"})')
    assert {GRAPH.nodes[int(node)]["label"] for node in users} == {"user"}


@pytest.mark.parametrize(
    ("text", "pointed_at", "cause"),
    [
        (PLAIN.replace("Poisson(q", "Poison(q"), "Poison", "did you mean `Poisson`"),
        (PLAIN.replace("q * B", "q B"), "B(v))", "out of place"),
        (PLAIN.replace("h == null", "h = null"), "= null:", "write `==`"),
        (PLAIN.replace("else:", "else"), "", "ends too early"),
        (PLAIN.replace("FileName", '"/etc/passwd"'), '"/etc', "opens no file"),
        (PLAIN.replace("q * B(v)", "q * q * B(v)"), "Poisson", "cannot be solved"),
        (PLAIN.replace("q * B(v)", "q + B(v)"), "Poisson", "cannot be solved"),
        (PLAIN.replace("q * B(v)", "exp(q) * B(v)"), "exp", "cannot be solved"),
        (PLAIN.replace("real q", "int q"), "Poisson", "cannot be solved"),
        (PLAIN.replace("q > 1", "q > 2 and q < 1"), "q < 1", "contradicts"),
        (PLAIN.replace("|S| <= 4", "|S| != 4"), "|S|", "cannot be solved"),
        (PLAIN.replace("|S| <= 4", "C(S) >= 4"), "C(S)", "spoil the p-values"),
        (PLAIN.replace("|S| <= 4", "S <= 4"), "4", "a set is needed"),
        (PLAIN.replace("|S| <= 4", "077 in S"), "077", "no node '077'"),
        (PLAIN.replace("Infer S", ""), "constrain", "Infer S"),
        (program(hypotheses(POISSON, *LEVELS, "constrain(q > 2 * o)")), "q > 2", "cannot be"),
        (program(hypotheses(POISSON, *LEVELS, ABOVE, "constrain(o > 1)")), "o > 1", "must be free"),
        (program(hypotheses(POISSON, 1, "q", "o", ABOVE)), "Poisson", "hold outside"),
        (program(hypotheses(NORMAL.replace("D(v)", "W(v)"), 0, "q", 0)), "Normal", "above 0"),
        (program("maximize sum(S) + lasso(S)"), "sum", "negative"),
        (program("maximize sum(S) + tippett(S)"), "sum", "one statistic"),
        (program('maximize sum(S) + column("priors")(S)'), "sum", "nearest is `prior`"),
        (program("x = " + "-" * 500 + "1"), "-", "nested too deeply"),
        (program("x = B(V)", *["x = sqrt(x) * (1 + x)"] * 99), "sqrt", "too many parts"),
    ],
    ids=lambda _: "",
)
def test_an_error_points_at_its_cause(text, pointed_at, cause):
    with pytest.raises(graphvigil.InputError, match=re.escape(cause)) as raised:
        scanned(text)
    heading, shown, caret, hint = str(raised.value).split("\n")
    assert re.match(r"the model, line \d+, column \d+: ", heading)
    assert shown[caret.index("^") :].startswith(pointed_at)
    assert hint.startswith("hint: ")


WORDS = sorted({word for text in TEXTS for word in re.findall(r"\w+|\n *|\S", text)})
WORDS += ["not", "or", "elif", "int", "**", "1e999", "0", "'", "\n  ", "sqrt", "label", "#"]


@st.composite
def damaged(draw):
    words = re.findall(r"\w+|\n *|.", draw(st.sampled_from(TEXTS)))
    for _ in range(draw(st.integers(1, 3))):
        at = len(words) - 1 - draw(st.integers(0, len(words) - 1))
        words[at : at + draw(st.integers(0, 2))] = draw(
            st.lists(st.sampled_from(WORDS), max_size=2)
        )
    return "".join(words)


@pytest.mark.slow
@settings(max_examples=10 * settings().max_examples)
@given(st.text() | st.lists(st.sampled_from(WORDS)).map(" ".join) | damaged())
def test_any_text_gives_a_program_or_a_located_error(text):
    try:
        compile_model(text)
    except ApdlError as error:
        place, message = error.place, str(error)
    else:
        try:
            message = repr(graphvigil.scan(SMALL, text + "\n", replicates=1))
        except graphvigil.InputError:
            return
        assert not re.search(r"\b(nan|inf)\b", message)
        return
    assert 1 <= place.line <= len(text.splitlines()) + 1
    assert "^\nhint: " in message


SMALL = nx.Graph(Case(1, 12).as_graph())
