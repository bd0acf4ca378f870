"""No sum is guessed at."""

import json

import pytest

from graphvigil import InputError
from tests.support.inputs.tables import events, saved
from tests.support.running import cli

AGES = "node,age,sex,count\na,young,f,1\na,old,f,2\na,young,m,4\nb,old,m,8\n"


@pytest.fixture
def read(tmp_path):
    return lambda text, **options: events(saved(tmp_path, text), **options)


def values(counts):
    return [count.value for count in counts]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AGES, "line 3: .* `age` .*also differ in 'sex'.* --where age=young.* --strata age"),
        ("node,state,count\nClay,IA,1\nClay,MO,2\n", "`state`.* --column node=NAME"),
        ("node,fips,count\nClay,19041,1\nClay,29047,2\nLee,19111,1\n", "`fips`"),
        ("node,Age group,count\na,0-4,1\na,All ages,1\n", "--where 'Age group=All ages'"),
        ("row,node,age,count\n1,a,5,1\n2,a,9,1\n3,b,5,1\n", "`age`"),
        ("node,count,baseline\na,1,1\na,2,1\n", "line 3: .* a second row with a baseline"),
        (",node,count\nyoung,a,1\nold,a,2\n", "--strata 1"),
        ("node,count\nTotal,3\na,1\nb,2\n", "line 2: .* --where node!=Total"),
    ],
)
def test_an_ambiguous_sum_is_refused_with_the_option_that_settles_it(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "node,count\na,1\na,2\nb,4\n",
        "node,county,count\na,Ash,1\na,Ash,2\nb,Elm,4\n",
        "n,node,count\n7,a,1\n8,a,2\n9,b,4\n",
        "ref,node,count\nR-01,a,1\nR-02,a,2\nR-03,b,4\n",
        "ReportID,node,count\n9f,a,1\n3c,a,2\n77,b,4\n",
        ",node,count\n5,a,1\n0,a,2\n9,b,4\n",
        "node,stream,age,count\na,cases,old,1\na,deaths,all,2\nb,cases,old,4\n",
    ],
)
def test_rows_that_nothing_tells_apart_add_up(read, text):
    assert values(read(text)) == [1, 2, 4]


def test_a_later_report_may_replace_a_total(read):
    text = "node,total,reported\na,1,2020-03-13\na,2,2020-03-14\n"
    assert [count.total for count in read("time," + text.replace("\na", "\n1e9,a"))] == [1, 2]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["age=old"], [2, 8]),
        (["AGE=young", "sex!=f"], [4]),
        (["age=young", "age=old", "sex=m"], [4, 8]),
    ],
)
def test_where_chooses_rows(read, where, expected):
    assert values(read(AGES, where=where)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": ["age=all"]}, "`age` is never 'all'; it is 'young', 'old'"),
        ({"where": ["sex!=f", "sex!=m"]}, "no row meets"),
        ({"where": ["agee=old"], "strata": ["age", "sex"]}, "--where: no column `agee`"),
        ({"strata": ["age", "sex", "race"]}, "--strata: no column `race`"),
    ],
)
def test_an_option_that_fits_nothing_is_refused(read, options, message):
    with pytest.raises(InputError, match=message):
        read(AGES, **options)


def test_strata_and_denominators_go_with_the_counts(read):
    counts = read(AGES.replace("count", "count,tests").replace("f,", "f,1,").replace("m,", "m,2,"),
                  strata=["age", "sex"], columns={"denominator": "tests"})  # fmt: skip
    assert [(c.stratum, c.value, c.denominator) for c in counts] == [
        ("young|f", 1, 1),
        ("old|f", 1, 2),
        ("young|m", 2, 4),
        ("old|m", 2, 8),
    ]


@pytest.mark.parametrize(("whole", "nodes"), [("all", 1), ("00+", 9)])
def test_a_stratum_that_adds_up_the_others_is_refused(read, whole, nodes):
    rows = (f"n{i},{whole},{i + 3}\nn{i},00-14,{i}\nn{i},15+,3\n" for i in range(nodes))
    text = "node,age,count\n" + "".join(rows)
    with pytest.raises(InputError, match=r"looks like a sum of the others.* --where age!="):
        read(text, strata=["age"])
    assert len(read(text, strata=["age"], where=[f"age!={whole}"])) == 2 * nodes


def test_running_totals_are_refused_until_an_option_says_what_they_are(read):
    text = "time,a,b\n" + "".join(f"2020-03-{d:02},{d},{d * d}\n" for d in range(1, 21))
    with pytest.raises(InputError, match=r"rises 38 times .* --cumulative .* --no-cumulative"):
        read(text)
    assert values(read(text, cumulative=False))[-2:] == [20, 400]
    assert values(read(text, cumulative=True))[-2:] == [1, 39]
    with pytest.raises(InputError, match="--cumulative"):
        read("time,node,cum_ill\n2020-03-01,a,1\n2020-03-02,a,2\n", columns={"count": "cum_ill"})


def test_a_periods_total_may_grow_all_day(read):
    text = "time,node,total\n" + "".join(f"{1e9 + 60 * i},a,{i}\n" for i in range(50))
    assert len(read(text)) == 50


def test_new_counts_come_from_running_totals_in_any_order(read):
    text = "time,node,count\n" + "\n".join(
        f"2020-03-0{row}"
        for row in ["3,a,12", "1,a,10", "2,a,13", "1,b,0", "2,b,NA", "3,b,5", "4,b,6", "3,c,2"]
    )
    new = {(c.node, c.time // 86400 % 7): c.value for c in read(text, cumulative=True)}
    assert [new[key] for key in sorted(new)] == [None, 3, -1, 0, None, None, 1, 2]
    with pytest.raises(InputError, match="only one time"):
        read("node,count\na,1\n", cumulative=True)


def test_the_denominators_of_running_totals_are_running_totals(read):
    text = "time,node,count,denominator\n2020-03-01,a,0,0\n2020-03-02,a,2,50\n2020-03-03,a,5,{}\n"
    assert [count.denominator for count in read(text.format(80), cumulative=True)] == [0, 50, 30]
    with pytest.raises(InputError, match="`denominator` is no running total"):
        read(text.format(50).replace("0,0", "0,50"), cumulative=True)


@pytest.mark.parametrize("mark", ["<5", "< 10", "NA", "X", "*", "", ".", "Suppressed", "\u2013"])
def test_a_suppressed_count_is_missing_and_not_zero(read, caplog, mark):
    counts = read(f"node,count\na,{mark}\nb,0\n")
    assert [(count.missing, count.value) for count in counts] == [(True, None), (False, 0)]
    assert "1 of its 2 counts are suppressed or missing" in caplog.text


def test_in_a_wide_table_only_an_empty_cell_is_no_count(read):
    counts = read("year,week,a,b,c,Notes\n2020,1,<5,,3,checked\n")
    assert [(count.node, count.value) for count in counts] == [("a", None), ("c", 3)]


@pytest.mark.parametrize("column", ["", "population", "baseline"])
def test_a_scan_expects_nothing_of_a_node_whose_count_is_suppressed(tmp_path, column):
    edges = saved(tmp_path, "source,target\na,b\nb,c\n", "e.csv")
    rows = f"node,count,{column}\na,30,{column and 20}\nb,10,{column and 20}\n"
    counts = saved(tmp_path, f"{rows}c,<5,{column and 20}\n")
    result = cli("scan", "--edges", edges, "--counts", counts, "--statistic=kulldorff",
                 "--replicates=0", "--format=json")  # fmt: skip
    best = json.loads(result.stdout)["clusters"][0]
    assert (best["nodes"], best["expected"]) == (["a"], 20)
    assert "1 of its 3 counts are suppressed" in result.stderr
